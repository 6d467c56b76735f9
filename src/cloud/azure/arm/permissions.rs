//! Asks Azure what this identity may do, so that a missing role shows before the first eviction.

use lastcall_core::balancer::{ArmError, Scope, ids};

use super::actions::{JOIN, LIST, READ, READ_PERMISSIONS, WRITE};
use super::client::Client;
use super::reply::{self, Grant};

impl Grant {
    fn allows(&self, action: &str) -> bool {
        let any = |patterns: &[String]| patterns.iter().any(|pattern| covers(pattern, action));
        any(&self.actions) && !any(&self.not_actions)
    }
}

/// Whether `pattern` covers `action`. `*` stands for any text, and case is ignored.
fn covers(pattern: &str, action: &str) -> bool {
    let pattern = pattern.to_lowercase();
    let action = action.to_lowercase();
    let mut parts = pattern.split('*');
    let Some(rest) = action.strip_prefix(parts.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = parts.next_back() else {
        return rest.is_empty();
    };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

impl Client {
    /// One sentence for each needed action that no role grants. Deny assignments do not show here.
    pub async fn missing_rights(&self, scope: &Scope) -> Result<Vec<String>, ArmError> {
        let (path, needed) = match scope {
            Scope::Group(group) => (Some(group.path()), &[LIST, READ, WRITE][..]),
            Scope::VirtualNetwork(id) => (ids::network_path(id, "virtualNetworks"), &[JOIN][..]),
        };
        let Some(path) = path else {
            return Ok(Vec::new());
        };
        self.missing_actions(&path, needed).await
    }

    /// As `missing_rights`, for these actions on the resource at `path`.
    pub async fn missing_actions(
        &self,
        path: &str,
        needed: &[&str],
    ) -> Result<Vec<String>, ArmError> {
        let list = format!("{path}/providers/Microsoft.Authorization/permissions");
        let url = self.url(&list, "2022-04-01");
        let grants = match self.list("permissions", url, reply::grants).await {
            Err(error) if error.code == "AuthorizationFailed" => {
                return Ok(vec![format!(
                    "the Azure identity has no role on {path}, or one that lacks {READ_PERMISSIONS}; assign it lastcall's role there"
                )]);
            }
            grants => grants?,
        };
        let missing = needed
            .iter()
            .filter(|action| !grants.iter().any(|g| g.allows(action)));
        let sentence = |action| {
            format!("the Azure identity lacks {action}; assign it a role with that on {path}")
        };
        Ok(missing.map(sentence).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_and_exceptions_are_honoured() {
        let grant = |action: &str, except: &str| Grant {
            actions: vec![action.into()],
            not_actions: vec![except.into()],
        };
        for pattern in ["*", "microsoft.network/*", "*/loadBalancers/*/write", WRITE] {
            assert!(grant(pattern, "").allows(WRITE), "{pattern}");
        }
        for pattern in [
            "*/read",
            "Microsoft.Network/loadBalancers",
            "Microsoft.Compute/*",
        ] {
            assert!(!grant(pattern, "").allows(WRITE), "{pattern}");
        }
        assert!(!grant("*", "Microsoft.Network/*/write").allows(WRITE));
    }
}

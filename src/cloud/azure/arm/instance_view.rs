//! Reads what Microsoft.Compute says about a VM. Whatever is unclear counts as "not off". No I/O.

use lastcall_core::balancer::{ArmError, ArmErrorKind};
use lastcall_core::fence::{Power, Vm};
use lastcall_core::text::clip;
use serde_json::Value;

use super::json::{field, json};

/// Reads a VM that was asked for with `$expand=instanceView`.
pub fn vm(body: &[u8]) -> Result<Vm, ArmError> {
    let body: Value = json(body)?;
    let get = |path: &[&str]| {
        let properties = field(&body, "properties")?;
        path.iter().try_fold(properties, |v, key| field(v, key))
    };
    let id = get(&["vmId"]).and_then(Value::as_str);
    let id = id.ok_or_else(|| unreadable("it has no vmId"))?;
    let statuses = get(&["instanceView", "statuses"]).and_then(Value::as_array);
    let statuses = |kind: &str| -> Vec<(String, &Value)> {
        let all = statuses.into_iter().flatten().filter_map(|status| {
            let code = field(status, "code")?.as_str()?.to_lowercase();
            let state = code.strip_prefix(kind)?.split('/').nth(1)?;
            Some((state.to_owned(), status))
        });
        all.collect()
    };
    let only = |kind| <[_; 1]>::try_from(statuses(kind)).ok().map(|[one]| one);

    // A hibernated VM shows as deallocated, so one that can hibernate is never taken to be off so.
    let can_hibernate = get(&["additionalCapabilities", "hibernationEnabled"]);
    let can_hibernate = can_hibernate.is_some_and(|value| !value.is_null() && *value != false);
    let power = match only("powerstate").unwrap_or(("".into(), &body)).0.as_str() {
        "running" => Power::Running,
        _ if !statuses("hibernationstate").is_empty() => Power::Hibernated,
        "deallocated" if can_hibernate => Power::Hibernated,
        "deallocated" => Power::Deallocated,
        "stopped" => Power::Stopped,
        _ => Power::Unsettled,
    };
    // A VM that has no host stays off if its last operation failed, or if it is being deleted.
    let is_at_rest = |state: &str| {
        let is_final = |word: &str| state.eq_ignore_ascii_case(word);
        is_final("succeeded")
            || (power == Power::Deallocated && (is_final("failed") || is_final("deleting")))
    };
    let operation = only("provisioningstate");
    let in_model = get(&["provisioningState"]).and_then(Value::as_str);
    let in_view = operation.as_ref().map(|(state, _)| state.as_str());
    let time = operation.as_ref().and_then(|(_, s)| field(s, "time"));
    Ok(Vm {
        id: clip(id, 64).to_lowercase(),
        power,
        busy: !(in_view.is_some_and(is_at_rest) && in_model.is_none_or(is_at_rest)),
        changed: time.and_then(|time| time.as_str()?.parse().ok()),
    })
}

/// Whether this is the 404 that Azure gives for a VM, and not for its subscription, group or scale set.
pub fn names_a_missing_vm(error: &ArmError) -> bool {
    error.kind == ArmErrorKind::NotFound
        && matches!(error.code.as_str(), "NotFound" | "ResourceNotFound")
}

/// Checks that a body is a scale set or a list, and not a gateway's page.
pub fn parent(body: &[u8]) -> Result<(), ArmError> {
    let body: Value = json(body)?;
    let is_scale_set = field(&body, "properties").is_some_and(Value::is_object);
    let is_list = field(&body, "value").is_some_and(Value::is_array);
    (is_scale_set || is_list)
        .then_some(())
        .ok_or_else(|| unreadable("it is neither a scale set nor a list"))
}

fn unreadable(why: &str) -> ArmError {
    ArmError::new(
        ArmErrorKind::Unavailable,
        format!("unreadable reply: {why}"),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::error_reply::from_reply;
    use super::*;

    /// `codes` are the statuses, and `extra` is added to the VM's properties.
    fn is_off(codes: &str, extra: Value) -> bool {
        let statuses: Vec<_> = codes.split(' ').map(|code| json!({"code": code})).collect();
        let mut properties = extra;
        properties["vmId"] = "1".into();
        properties["instanceView"] = json!({"statuses": statuses});
        let vm = vm(json!({"properties": properties}).to_string().as_bytes()).unwrap();
        matches!(vm.power, Power::Stopped | Power::Deallocated) && !vm.busy
    }

    #[test]
    fn only_a_vm_at_rest_is_off() {
        let deallocated = "ProvisioningState/succeeded PowerState/deallocated";
        for codes in [
            deallocated,
            "provisioningstate/Succeeded POWERSTATE/Stopped",
            "ProvisioningState/deleting PowerState/deallocated",
            "ProvisioningState/failed/AllocationFailed PowerState/deallocated",
        ] {
            assert!(is_off(codes, json!({})), "{codes}");
        }
        for codes in [
            "",
            "ProvisioningState/succeeded",
            "PowerState/deallocated",
            "ProvisioningState/succeeded PowerState/running",
            "ProvisioningState/succeeded PowerState/deallocating",
            "ProvisioningState/succeeded PowerState/stopping",
            "ProvisioningState/updating PowerState/stopped",
            "ProvisioningState/updating PowerState/deallocated",
            "ProvisioningState/deleting PowerState/stopped",
            "ProvisioningState/failed/InternalError PowerState/stopped",
            "ProvisioningState/succeeded PowerState/stopped PowerState/running",
            "ProvisioningState/succeeded PowerState/deallocated HibernationState/Hibernated",
        ] {
            assert!(!is_off(codes, json!({})), "{codes}");
        }
        for extra in [
            json!({"provisioningState": "Updating"}),
            json!({"additionalCapabilities": {"hibernationEnabled": true}}),
        ] {
            assert!(!is_off(deallocated, extra));
        }
        for body in ["", "{}", "[]", r#"{"properties": {"vmId": 1}}"#, "<html>"] {
            assert!(vm(body.as_bytes()).is_err(), "{body}");
        }
    }

    #[test]
    fn only_two_404s_are_about_the_vm() {
        let is_missing = |status, code: &str| {
            let body = json!({"error": {"code": code}}).to_string();
            names_a_missing_vm(&from_reply(status, None, body.as_bytes()))
        };
        assert!(is_missing(404, "NotFound") && is_missing(404, "ResourceNotFound"));
        for code in [
            "",
            "SubscriptionNotFound",
            "ResourceGroupNotFound",
            "ParentResourceNotFound",
            "InvalidResourceType",
        ] {
            assert!(!is_missing(404, code), "{code}");
        }
        assert!(!is_missing(403, "NotFound"));
    }
}

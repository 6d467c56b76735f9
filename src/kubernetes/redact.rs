//! Describes kube's errors about kubeconfigs and credentials without quoting a credential.
//!
//! kube's own messages include the kubeconfig's lines, a credential plugin's output, a proxy's URL
//! with its password, and any token or key that was written where a file's name belongs.

use std::error::Error;

use kube::client::{AuthError, RustlsTlsError};
use kube::config::{KubeconfigError, LoadDataError};
use lastcall_core::text::causes;
use lastcall_core::yaml_error;

/// `error` and its causes on one line, safe to print or log.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut chain = std::iter::successors(Some(error), |&error| error.source());
    chain.find_map(redacted).unwrap_or_else(|| causes(error))
}

/// A safe message, if `error` is of a type whose own message may hold a credential.
fn redacted(error: &(dyn Error + 'static)) -> Option<String> {
    if let Some(error) = error.downcast_ref() {
        return Some(about_kubeconfig(error));
    }
    if let Some(error) = error.downcast_ref() {
        return Some(about_auth(error));
    }
    match error.downcast_ref()? {
        kube::Error::ProxyProtocolUnsupported { .. } | kube::Error::ProxyProtocolDisabled { .. } => {
            Some("the proxy's URL must start with http:// or https://; check `proxy-url` and HTTPS_PROXY".into())
        }
        kube::Error::Service(cause) => Some(describe(&**cause)),
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            Some("the client certificate or key is not valid PEM".into())
        }
        _ => None,
    }
}

fn about_kubeconfig(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::Parse(error) => format!(
            "line {} is not valid in a kubeconfig: {}",
            yaml_error::line(error),
            yaml_error::cause(error)
        ),
        KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
        KubeconfigError::LoadCertificateAuthority(error) => {
            about_data("certificate-authority", error)
        }
        KubeconfigError::LoadClientCertificate(error) => about_data("client-certificate", error),
        KubeconfigError::LoadClientKey(error) => about_data("client-key", error),
        KubeconfigError::ParseCertificates(_) => {
            "the certificate authority is not valid PEM".into()
        }
        // The other messages hold at most the name of a context or a cluster.
        other => other.to_string(),
    }
}

fn about_data(key: &str, error: &LoadDataError) -> String {
    match error {
        LoadDataError::DecodeBase64(_) => format!("`{key}-data` is not valid base64"),
        LoadDataError::ReadFile(cause, _) => format!(
            "cannot read the file that `{key}` names: {cause}; the data itself goes in `{key}-data`"
        ),
        LoadDataError::NoBase64DataOrFile => format!("`{key}` and `{key}-data` are both missing"),
    }
}

fn about_auth(error: &AuthError) -> String {
    const SEE_WHY: &str = "run `kubectl get nodes` with this kubeconfig to see why";
    match error {
        AuthError::AuthExecRun { out, .. } => {
            format!("the credential plugin failed ({}); {SEE_WHY}", out.status)
        }
        AuthError::AuthExecParse(_) | AuthError::MalformedTokenExpirationDate(_) => {
            format!("the credential plugin printed no valid ExecCredential; {SEE_WHY}")
        }
        AuthError::AuthExec(_) | AuthError::ParseTokenKey(_) => {
            format!("the user's `auth-provider` gave no token; {SEE_WHY}")
        }
        AuthError::ReadTokenFile(cause, _) => format!(
            "cannot read the file that `tokenFile` names, or the service account's token: {cause}"
        ),
        // The other messages are fixed texts, or errors of the operating system.
        other => other.to_string(),
    }
}

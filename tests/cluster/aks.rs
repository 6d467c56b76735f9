//! Clusters with the admission rules of AKS, which are written here from Microsoft's descriptions.

mod automatic;
mod safeguards;

use lab::Api;
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_lastcall");

/// Makes a ValidatingAdmissionPolicy that refuses what breaks any of `rules`.
async fn enforce(api: &Api, name: &str, constraints: Value, rules: &[&str]) {
    let version = "admissionregistration.k8s.io/v1";
    let validations = rules.iter().map(|rule| json!({"expression": rule}));
    let spec = json!({"matchConstraints": constraints, "validations": Vec::from_iter(validations)});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (plural, kind, spec) in [
        (
            "validatingadmissionpolicies",
            "ValidatingAdmissionPolicy",
            spec,
        ),
        (
            "validatingadmissionpolicybindings",
            "ValidatingAdmissionPolicyBinding",
            binding,
        ),
    ] {
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        api.post(&format!("/apis/{version}/{plural}"), &object)
            .await;
    }
}

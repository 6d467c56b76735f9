//! AKS Automatic refuses wildcard and reserved tolerations everywhere, and host access outside the
//! namespaces that its Safeguards exclude.

use lab::{Cluster, Controllers, Process, secs, until};
use serde_json::json;

use super::enforce;
use crate::install::CHART;

const TOLERATIONS: &str = "object.spec.template.spec.?tolerations.orValue([])\
    .all(t, !(t.?key.orValue('') in ['', 'CriticalAddonsOnly']))";
const NO_HOST_ACCESS: [&str; 2] = [
    "!object.spec.template.spec.?hostNetwork.orValue(false)",
    "object.spec.template.spec.?volumes.orValue([]).all(v, !has(v.hostPath))",
];

#[tokio::test]
async fn the_values_file_and_the_exclusion_are_both_needed_and_suffice() {
    let cluster = Cluster::start(Controllers::None).await;
    let rules = json!([{
        "apiGroups": ["apps", "batch"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"],
        "resources": ["daemonsets", "deployments", "jobs"],
    }]);
    let excluded =
        json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["lastcall"]});
    let baseline =
        json!({"resourceRules": rules, "namespaceSelector": {"matchExpressions": [excluded]}});
    enforce(
        &cluster,
        "system-pool",
        json!({"resourceRules": rules}),
        &[TOLERATIONS],
    )
    .await;
    enforce(&cluster, "baseline", baseline, &NO_HOST_ACCESS).await;

    // `helm template` renders the uninstall hook too, which `helm install` would not create.
    let refusal = async |namespace: &str, values: &[&str]| {
        let template = [
            "template",
            "lastcall",
            CHART,
            "-n",
            namespace,
            "--set",
            "spareRoom.replicas=1",
        ];
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, cluster.helm(&[&template, values].concat()).await).unwrap();
        let create = [
            "create",
            "--dry-run=server",
            "-f",
            file.path().to_str().unwrap(),
        ];
        let kubectl = Process::spawn("kubectl", &mut cluster.tool("kubectl", &create));
        (!kubectl.wait(secs(60)).await.success()).then(|| kubectl.output())
    };
    let file = format!("{CHART}/../values-aks-automatic.yaml");
    for (namespace, values, policy) in [
        ("lastcall", &[][..], "'system-pool'"),
        ("other", &["-f", &file], "'baseline'"),
    ] {
        cluster.namespace(namespace).await;
        until(&format!("{policy} to refuse"), secs(60), async || {
            refusal(namespace, values)
                .await
                .is_some_and(|why| why.contains(policy))
        })
        .await;
    }
    assert_eq!(refusal("lastcall", &["-f", &file]).await, None);
}

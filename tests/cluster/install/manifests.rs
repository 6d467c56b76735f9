//! The plain manifests, and the chart's values.

use std::process::Command;

use lab::api::JSON;
use lab::{Cluster, Controllers, Process, secs};
use serde_json::{Value, json};

use super::CHART;

#[tokio::test]
async fn one_apply_installs_pods_that_their_pod_security_levels_admit() {
    let cluster = Cluster::start(Controllers::None).await;
    cluster
        .kubectl(&["apply", "-k", &format!("{CHART}/..")])
        .await;
    let admits = async |path: &str| {
        let owner = cluster
            .get(&format!("/apis/apps/v1/namespaces/lastcall/{path}"))
            .await;
        let pod = json!({"metadata": {"name": "trial"}, "spec": owner["spec"]["template"]["spec"]});
        let pods = "/api/v1/namespaces/lastcall/pods?dryRun=All";
        match cluster.request("POST", pods, JSON, &pod).await {
            (201, _) => true,
            (403, reply) if reply.to_string().contains("PodSecurity") => false,
            other => panic!("{other:?}"),
        }
    };
    assert!(admits("daemonsets/lastcall-agent").await);

    let level =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.patch("/api/v1/namespaces/lastcall", level).await;
    lab::until("the level to be enforced", secs(20), async || {
        !admits("daemonsets/lastcall-agent").await
    })
    .await;
    assert!(admits("deployments/lastcall-controller").await);
}

async fn render(values: &str) -> Result<Vec<Value>, String> {
    let mut helm = Command::new("helm");
    helm.args(["template", "lastcall", CHART, "--set", values]);
    let helm = Process::spawn("helm", &mut helm);
    if helm.wait(secs(60)).await.success() {
        Ok(serde_saphyr::from_multiple(&helm.stdout()).unwrap())
    } else {
        Err(helm.stderr())
    }
}

#[tokio::test]
async fn mistaken_values_are_refused_by_name() {
    for (values, words) in [
        ("agent.prot=1", "prot"),
        ("config.margni=2s", "margni"),
        ("config.events.freeze.action=panic", "action"),
        (
            "controller.workloadIdentity.clientId=my-identity",
            "clientId",
        ),
        (
            "controller.enabled=false,config.loadBalancer.mode=adminState",
            "needs the controller",
        ),
    ] {
        let error = render(values).await.unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn without_a_controller_no_ack_is_waited_for() {
    let objects = render("controller.enabled=false").await.unwrap();
    assert!(
        objects
            .iter()
            .all(|o| o["metadata"]["name"] != "lastcall-controller")
    );
    let config = objects
        .iter()
        .find_map(|o| o["data"]["config.yaml"].as_str());
    let config = lastcall_core::config::Config::parse(config.unwrap().as_bytes(), "the chart");
    let settings = config.unwrap().base();
    assert_eq!(
        (settings.ack.required, settings.shutdown_delay),
        (false, Some(secs(90)))
    );
}

#[tokio::test]
async fn only_what_talks_to_azure_gets_the_workload_identity() {
    let id = lab::arm::CLIENT;
    let objects = render(&format!("controller.workloadIdentity.clientId={id}"))
        .await
        .unwrap();
    let names = |test: &dyn Fn(&Value) -> bool| -> Vec<_> {
        let chosen = objects.iter().filter(|object| test(object));
        chosen
            .map(|object| object["metadata"]["name"].clone())
            .collect()
    };
    let accounts =
        names(&|o| o["metadata"]["annotations"]["azure.workload.identity/client-id"] == id);
    assert_eq!(accounts, ["lastcall-controller"]);
    let pods = names(&|o| {
        o["spec"]["template"]["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    });
    assert_eq!(pods, ["lastcall-controller", "lastcall-uninstall"]);
}

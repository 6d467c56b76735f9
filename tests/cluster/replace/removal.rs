//! The controller loses its rights, or is removed altogether.

use lab::estate::NAMESPACE;
use lab::{Estate, Lastcall, marks};
use serde_json::{Value, json};

use super::{
    BINARY, NOTICE, SOON, Story, assert_moved_with_one_copy, evicting_after, patient, settled, web,
};

const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lastcall-controller";

/// The three stories share a control plane, and each needs the controller to itself.
#[tokio::test]
async fn missing_rights_a_restore_and_an_uninstall_leave_no_released_pod() {
    let estate = Estate::without_controller(BINARY, json!({})).await;
    without_the_rights_it_says_so_once_and_carries_on(&estate).await;

    estate.start_controller().await;
    let config = evicting_after(80);
    let story = async |name| Story::with(&estate, name, &config, [web()]).await;
    let (restored, starting, ready) =
        tokio::join!(story("restored"), story("starting"), story("ready"));
    let notices = tokio::join!(
        restored.until_held(),
        starting.until_held(),
        ready.until_held()
    );
    estate.kill_controller();
    ready.spare.stall_starts(false);
    ready.site.wait_ready("web", 2).await;
    for story in [&restored, &starting, &ready] {
        story.doomed.kill_agent();
    }

    let restore = estate.command(&["restore", &restored.doomed.name]);
    restore.spawn().succeed(SOON).await;
    restored.assert_put_back(&notices.0).await;
    assert_eq!(starting.site.pods("web").len(), 2);

    uninstall_hook(&estate).await.spawn().succeed(SOON).await;
    starting.assert_put_back(&notices.1).await;
    settled(&ready.site, "web", 1).await;
    assert!(ready.site.impact("web", notices.2.at).dark.is_zero());
    for node in estate.list("/api/v1/nodes").await {
        assert!(
            marks::is_unmarked(&node) && marks::holds(&node).is_null(),
            "{node}"
        );
    }
}

/// The controller has the role of release 0.1, as after an upgrade of only the image.
async fn without_the_rights_it_says_so_once_and_carries_on(estate: &Estate) {
    let rules = estate.get(ROLE).await["rules"].take();
    let released = ["nodes", "events", "services", "endpointslices"];
    let is_old = |rule: &&Value| released.iter().any(|name| rule["resources"][0] == *name);
    let old: Vec<_> = rules.as_array().unwrap().iter().filter(is_old).collect();
    estate.patch(ROLE, json!({"rules": old})).await;
    let controller = estate.start_controller().await;

    let drain = async |name| {
        let story = Story::with(estate, name, &patient(), [web()]).await;
        let notice = story.doomed.preempt(NOTICE);
        let progress = story.doomed.drained().await;
        assert_eq!(progress["outcome"], "clean", "{progress}");
        assert_moved_with_one_copy(&story.site, "web", notice.at).await;
        story.doomed.kill_agent();
    };
    tokio::join!(drain("no-rights"), drain("no-rights-either"));
    let output = controller.output();
    let complaints = output
        .lines()
        .filter(|line| line.contains("upgrade the chart"));
    assert_eq!(complaints.count(), 1, "{output}");
    estate.patch(ROLE, json!({"rules": rules})).await;
}

/// The hook's own command line, with its own rights.
async fn uninstall_hook(estate: &Estate) -> Lastcall {
    let file = tempfile::NamedTempFile::new().unwrap();
    let hooks = estate
        .helm(&["get", "hooks", "lastcall", "-n", NAMESPACE])
        .await;
    std::fs::write(&file, hooks).unwrap();
    (estate.kubectl(&["create", "-f", file.path().to_str().unwrap()])).await;
    let job = "/apis/batch/v1/namespaces/lastcall/jobs/lastcall-uninstall";
    let pod = estate.get(job).await["spec"]["template"]["spec"].take();
    let args = pod["containers"][0]["args"].as_array().unwrap();
    let args: Vec<_> = args.iter().map(|arg| arg.as_str().unwrap()).collect();
    let account = pod["serviceAccountName"].as_str().unwrap();
    let token = estate.token(NAMESPACE, account, None).await;
    (estate
        .command(&args)
        .kubeconfig(estate.kubeconfig_for_token(&token)))
    .config("{}")
}

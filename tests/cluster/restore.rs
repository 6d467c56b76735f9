//! `lastcall restore`, for an emergency.

use lab::marks::{self, DRAINING};
use lab::objects::Node;
use lab::{ApiProxy, Cluster, Controllers, Lastcall, secs};
use serde_json::{Value, json};

fn marked(node: Node, added: Value) -> Node {
    let notice = json!({
        "v": 1, "id": "1", "source": "imds", "reason": "reboot", "deadline": "2130-01-01T00:00:00Z",
        "added": added, "progress": {"outcome": "clean"},
    });
    let taints =
        json!([{"key": DRAINING, "effect": "NoSchedule"}, {"key": "gpu", "effect": "NoSchedule"}]);
    node.annotation("lastcall/notice", &notice.to_string())
        .label(DRAINING, "reboot")
        .set(json!({"spec": {"unschedulable": true, "taints": taints}}))
}

async fn restore(kubeconfig: &std::path::Path, args: &[&str], status: i32) -> String {
    let restore = Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), &["restore"]);
    let restore = restore.args(args).kubeconfig(kubeconfig).spawn();
    assert_eq!(restore.wait(secs(60)).await.code(), Some(status));
    restore.output()
}

#[tokio::test]
async fn it_removes_what_lastcall_added_and_names_what_stays() {
    let cluster = Cluster::start(Controllers::None).await;
    let proxy = ApiProxy::start(&cluster);
    let all = json!({"labels": {DRAINING: "reboot"}, "cordon": true, "taint": true});
    for node in [
        marked(Node::new("one"), all.clone()),
        marked(Node::new("refused"), all.clone()),
        marked(
            Node::new("cordoned"),
            json!({"labels": {DRAINING: "reboot"}, "tasks": ["db.service"]}),
        ),
        marked(Node::new("torn"), all).annotation("lastcall/notice", "{\"v\""),
        Node::new("manual").label(DRAINING, "by-hand"),
    ] {
        cluster.create(node).await;
    }
    let get = async |name| cluster.get(&format!("/api/v1/nodes/{name}")).await;

    proxy.fail("PATCH", "/nodes/one", 409, 3);
    let said = restore(&proxy.kubeconfig(), &["node/one"], 0).await;
    let warning = "one: warning: its notice was real (reboot, at 2130-01-01T00:00:00Z), and pods that come now may go down with it";
    assert_eq!(said.lines().collect::<Vec<_>>(), ["one: restored", warning]);
    let one = get("one").await;
    assert!(marks::is_unmarked(&one));
    assert_eq!(
        one["spec"]["taints"],
        json!([{"key": "gpu", "effect": "NoSchedule"}])
    );
    assert!(marks::is_cordoned(&get("refused").await));

    // A refused write is sent once more, without its labels and taints.
    proxy.fail("PATCH", "/nodes/refused", 403, 2);
    let said = restore(&proxy.kubeconfig(), &["--all"], 1).await;
    for text in [
        "refused: not restored",
        "kubectl uncordon cordoned",
        "kubectl uncordon torn",
        "db.service",
        "kubectl label node manual",
    ] {
        assert!(said.contains(text), "no {text:?} in {said}");
    }
    for name in ["cordoned", "torn"] {
        let node = get(name).await;
        assert!(marks::notice(&node).is_null() && marks::label(&node).is_none());
        assert!(marks::is_cordoned(&node));
    }
    assert_eq!(marks::label(&get("manual").await), Some("by-hand"));

    // The cluster's time says whether a deadline has passed, and this machine's does not.
    proxy.set_clock_ahead(jiff::SignedDuration::from_hours(24 * 365 * 200));
    cluster.create(marked(Node::new("past"), json!({}))).await;
    let said = restore(&proxy.kubeconfig(), &["past"], 0).await;
    assert!(
        said.contains("past: restored") && !said.contains("warning"),
        "{said}"
    );

    // As with kubectl, a listed file that does not exist is passed over.
    let files = format!("/nonexistent:{}", cluster.kubeconfig().display());
    let said = restore(files.as_ref(), &["typo"], 2).await;
    assert!(said.contains("not found"), "{said}");
    restore(&cluster.kubeconfig(), &[], 2).await;
}

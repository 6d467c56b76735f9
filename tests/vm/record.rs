//! Before and after an eviction: the plan foretells the drain, and the record outlives the node.

use std::sync::{Arc, Mutex};

use lab::http::{Server, reply};
use lab::imds::Event;
use lab::stage::{NODE, Stage};
use lab::{Lastcall, eventually, marks, secs};
use serde_json::{Value, json};

#[tokio::test]
async fn the_drain_follows_the_plan_and_is_on_record_after_the_node_has_gone() {
    let received = Arc::<Mutex<Vec<Value>>>::default();
    let inbox = received.clone();
    let hook = Server::start("127.0.0.1", None, move |request| {
        inbox
            .lock()
            .unwrap()
            .push(serde_json::from_slice(request.body()).unwrap());
        std::future::ready(Some(reply(200, "")))
    });
    let config =
        json!({"margin": "4s", "webhooks": [{"url": format!("http://{}/", hook.address())}]});
    let stage = Stage::start(crate::lastcall(), config).await;
    // A pod that never finishes in each phase makes the drain as slow as the plan assumes.
    let (workloads, never) = (&stage.workloads, secs(600));
    stage
        .run([
            workloads.pod("quick", secs(1)).grace(10),
            workloads.pod("low", never),
            workloads.pod("high", never).priority(1000),
            workloads
                .pod("critical", never)
                .priority_class("system-cluster-critical"),
        ])
        .await;

    let plan = Lastcall::new(
        crate::lastcall(),
        &["plan", NODE, "--notice", "40s", "-o", "json"],
    );
    let plan = plan.kubeconfig(stage.cluster.kubeconfig()).spawn();
    let plan: Value = serde_json::from_str(&plan.succeed(secs(60)).await).unwrap();
    assert_eq!(
        plan["nodes"][0]["usableSeconds"], 36.0,
        "the installed margin: {plan}"
    );

    stage.imds.announce(Event::new("Preempt", secs(40)));
    let items = eventually("every pod to be asked", secs(60), async || {
        let items = marks::notice(&stage.node().await)["progress"]["items"].clone();
        let items = items.as_array()?.clone();
        items
            .iter()
            .all(|item| item["by"] == "request")
            .then_some(items)
    })
    .await;
    stage.vm.kill();
    stage.cluster.delete(&format!("/api/v1/nodes/{NODE}")).await;

    let planned = plan["nodes"][0]["items"].as_array().unwrap();
    assert_eq!((planned.len(), items.len()), (4, 4));
    for (planned, done) in planned.iter().zip(&items) {
        println!("planned {planned}\n   done {done}");
        assert_eq!(
            (&planned["name"], &planned["phase"]),
            (&done["name"], &done["phase"])
        );
        // The poll and the whole seconds of `NotBefore` take up to 2 s of the notice.
        let near = |a: &Value, b: f64| (a.as_f64().unwrap() - b).abs() <= 3.0;
        assert!(near(
            &planned["latestStartSeconds"],
            done["askedMs"].as_f64().unwrap() / 1e3
        ));
        assert!(near(
            &planned["graceSeconds"],
            done["grace"].as_f64().unwrap()
        ));
    }

    let end = eventually("the last webhook", secs(30), async || {
        received
            .lock()
            .unwrap()
            .iter()
            .find(|body| body["stage"] == "end")
            .cloned()
    })
    .await;
    assert_eq!(
        (&end["outcome"], &end["cutoff"]),
        (&json!("unknown"), &json!("node-deleted"))
    );
    let ending = |pod: &str| {
        let mut items = end["items"].as_array().unwrap().iter();
        items.find(|item| item["name"] == pod).unwrap()["ending"].clone()
    };
    assert_eq!(ending("default/quick"), "clean");
    assert_ne!(ending("default/low"), "clean");
    assert!(workloads.report("quick").clean_exit.is_some());
    let controller = stage.controller.as_ref().unwrap();
    controller.wait_for_log("node-deleted", secs(10)).await;
}

//! One node with two pods, and the drain that every port has to pass.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lab::estate::{Machine, Site, Workload};
use lab::{Estate, marks, secs, stays};
use serde_json::json;

pub const SOON: Duration = secs(90);

pub struct Story {
    pub estate: Estate,
    pub site: Site,
    pub node: Arc<Machine>,
}

impl Story {
    /// The controller is not started, so that a test can see the agent wait for its ack.
    pub async fn new(values: serde_json::Value) -> Self {
        let estate = Estate::without_controller(env!("CARGO_BIN_EXE_lastcall"), values).await;
        let site = estate.site("shop").await;
        let node = site.spare().await;
        let pod = |name| Workload::deployment(name, 1).needs(secs(2)).no_service();
        site.run([pod("low"), pod("high").priority(1000)]).await;
        Self { estate, site, node }
    }

    /// A kubeconfig with the agent's own token, which needs no other file.
    pub async fn kubeconfig(&self) -> PathBuf {
        let path = self.estate.kubeconfig_for_token(self.node.agent_token());
        let view = [
            "--kubeconfig",
            path.to_str().unwrap(),
            "config",
            "view",
            "--flatten",
            "--raw",
        ];
        std::fs::write(&path, self.estate.kubectl(&view).await).unwrap();
        path
    }

    /// Follows a drain that has been set off, and gives the moment before which it could not have ended.
    pub async fn drains_in_order_and_waits_for_the_ack(&self, reason: &str) -> Instant {
        let node = self.node.wait_until("the mark", marks::is_cordoned).await;
        assert_eq!(marks::label(&node), Some(reason));
        let has_ended = |name| {
            self.site
                .stops(name)
                .first()
                .is_some_and(|stop| stop.ended.is_some())
        };
        lab::until("both pods to end", SOON, async || {
            has_ended("low") && has_ended("high")
        })
        .await;
        let (low, high) = (
            self.site.stops("low").remove(0),
            self.site.stops("high").remove(0),
        );
        assert!(
            low.ended.unwrap() <= high.asked,
            "the pods were stopped out of order"
        );
        stays("the drain to wait for its ack", secs(2), async || {
            marks::notice(&self.node.get().await)["progress"]["outcome"].is_null()
        })
        .await;
        let before_the_ack = Instant::now();
        self.estate.start_controller().await;
        before_the_ack
    }

    /// Announces a Preempt, follows its drain, and cancels it.
    pub async fn is_drained_and_restored(&self) {
        let event = self.node.preempt(secs(300));
        self.drains_in_order_and_waits_for_the_ack("spot-eviction")
            .await;
        let progress = self.node.drained().await;
        assert_eq!(
            (&progress["outcome"], &progress["ack"]),
            (&json!("clean"), &json!("skipped")),
            "{progress}"
        );
        self.node.cancel(&event);
        self.node
            .wait_until("the restore", marks::is_unmarked)
            .await;
    }
}

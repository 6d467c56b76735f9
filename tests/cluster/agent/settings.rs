//! Settings per node group, and changes to them while the agent runs.

use std::path::PathBuf;

use lab::imds::Event;
use lab::lastcall::Running;
use lab::{Lastcall, Signal, marks, secs, until};
use serde_json::json;
use tempfile::TempDir;

use super::rig::*;

/// The margin in force shows in the grace that a pod gets: 1000 s of notice, less the margin.
async fn margin_of_a_drain(rig: &Rig, pod: &str) -> u64 {
    rig.node.run([rig.node.pod(pod).grace(3600)]).await;
    let event = rig.preempt(1000);
    let grace = rig.asked(pod).await.grace;
    rig.outcome().await;
    rig.imds.remove(&event.id);
    rig.restored().await;
    (1001 - grace) / 100 * 100
}

const GROUPS: &str = "ack: {required: false}
margin: 100s
nodeGroups:
  - {name: web, matchLabels: {pool: web}, margin: 200s}
  - {name: batch, matchLabels: {pool: batch}, margin: 300s}";

#[tokio::test]
async fn two_node_groups_drain_differently_and_a_tag_overrides_its_group() {
    let margin = async |pool, tags: &[(&str, &str)]| {
        let rig = Rig::with_node(|node| node.label("pool", pool)).await;
        rig.imds.set_tags(tags);
        let _agent = rig.agent(GROUPS).await;
        rig.imds.wait_polls(1).await;
        margin_of_a_drain(&rig, "a").await
    };
    let tagged = margin("batch", &[("lastcall.margin", "400s")]);
    let margins = tokio::join!(margin("web", &[]), margin("batch", &[]), tagged);
    assert_eq!(margins, (200, 300, 400));
}

#[tokio::test]
async fn an_event_that_is_there_at_the_start_is_drained_by_the_groups_settings() {
    let rig = Rig::with_node(|node| node.label("pool", "web")).await;
    rig.node.run([rig.node.pod("a").grace(3600)]).await;
    rig.preempt(1000);
    rig.proxy.set_latency(lab::millis(1200));
    let _agent = rig.command(GROUPS).spawn();
    let grace = rig.asked("a").await.grace;
    assert!((700..=801).contains(&grace), "{grace}");
}

#[tokio::test]
async fn a_changed_label_or_tag_takes_effect_and_a_bad_tag_keeps_its_last_good_value() {
    let rig = Rig::new().await;
    let agent = rig.agent(GROUPS).await;
    rig.patch(json!({"metadata": {"labels": {"pool": "web"}}}))
        .await;
    status_where(&agent, "the group", |status| status["nodeGroup"] == "web").await;
    assert_eq!(margin_of_a_drain(&rig, "a").await, 200);

    let changes = lines_with(&agent, "new settings");
    rig.imds.set_tags(&[("lastcall.margin", "400s")]);
    agent.signal(Signal::HUP);
    changed(&agent, changes + 1).await;
    let commands = r#"[{"name": "x", "commands": [{"run": ["/bin/false"]}]}]"#;
    rig.imds
        .set_tags(&[("lastcall.margin", "soon"), ("lastcall.phases", commands)]);
    agent.signal(Signal::HUP);
    for tag in ["a tag: lastcall.margin", "a tag: lastcall.phases"] {
        agent.wait_for_log(tag, SOON).await;
    }
    assert_eq!(margin_of_a_drain(&rig, "b").await, 400);
}

async fn changed(agent: &Running, times: usize) {
    let seen = async || lines_with(agent, "new settings") >= times;
    until("the new settings", SOON, seen).await;
}

/// A config file that changes as a mounted ConfigMap does, by the swap of a link.
struct Mounted(TempDir);

impl Mounted {
    fn path(&self) -> PathBuf {
        self.0.path().join("config.yaml")
    }

    fn write(&self, config: &str) {
        let (file, link) = (
            format!("{:x}", fastrand::u64(..)),
            self.0.path().join("new"),
        );
        std::fs::write(self.0.path().join(&file), format!("{NO_ACK}{config}")).unwrap();
        std::os::unix::fs::symlink(file, &link).unwrap();
        std::fs::rename(link, self.path()).unwrap();
    }

    async fn agent(rig: &Rig, config: &str) -> (Self, Running) {
        let file = Self(TempDir::new().unwrap());
        file.write(config);
        let command = Lastcall::new(BINARY, &["agent", "--node", &rig.node.name]);
        let command = command.env("LASTCALL_CONFIG", file.path()).imds(&rig.imds);
        (
            file,
            command.kubeconfig(rig.cluster.kubeconfig()).start().await,
        )
    }
}

#[tokio::test]
async fn a_changed_file_takes_effect_and_a_bad_or_missing_one_keeps_the_last_good() {
    let rig = Rig::new().await;
    let (file, agent) = Mounted::agent(&rig, "margin: 100s").await;
    file.write("margin: 200s");
    changed(&agent, 1).await;
    file.write("margn: 300s");
    agent
        .wait_for_log("the last good settings stay", SOON)
        .await;
    std::fs::remove_file(file.path()).unwrap();
    let missing = |s: &serde_json::Value| s["faults"].to_string().contains("No such file");
    status_where(&agent, "the missing file", missing).await;
    assert_eq!(margin_of_a_drain(&rig, "a").await, 200);
}

#[tokio::test]
async fn a_change_waits_for_the_drain_under_way() {
    let rig = Rig::new().await;
    let low = rig.node.pod("low").grace(300).needs(AGES);
    rig.node
        .run([low, rig.node.pod("high").priority(1000)])
        .await;
    let (file, agent) = Mounted::agent(&rig, "").await;
    let event = rig.preempt(1000);
    rig.asked("low").await;
    file.write("margin: 200s\nskip: app=high");
    changed(&agent, 1).await;
    rig.finish("low").await;
    rig.ended("high").await;
    rig.imds.remove(&event.id);
    rig.restored().await;
    assert_eq!(margin_of_a_drain(&rig, "a").await, 200);
}

#[tokio::test]
async fn a_freeze_is_drained_only_for_chosen_pods_and_above_its_min_duration() {
    let rig = Rig::new().await;
    rig.node
        .run([rig.node.pod("touchy"), rig.node.pod("calm")])
        .await;
    let freeze = "{action: drain, selector: app=touchy, minDuration: 10s}";
    let _agent = rig
        .agent(&format!("{NO_ACK}events: {{freeze: {freeze}}}"))
        .await;
    let lasting = |s| Event::new("Freeze", secs(200)).set(json!({"DurationInSeconds": s}));
    rig.imds.announce(lasting(5));
    rig.settle().await;
    rig.assert_untouched().await;

    rig.imds.announce(lasting(30));
    rig.ends_clean().await;
    assert!(rig.was_asked("touchy") && !rig.was_asked("calm"));
    assert_eq!(marks::label(&rig.node.get().await), Some("freeze"));
    rig.preempt(100);
    rig.ended("calm").await;
}

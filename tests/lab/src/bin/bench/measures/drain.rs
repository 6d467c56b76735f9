//! One Spot eviction of a node under traffic, recorded for its picture.

use std::time::Instant;

use lab::{marks, secs, traffic};
use tokio::time::sleep_until;

use crate::figures::Figures;
use crate::node::{Level, RealNode, Tool};
use crate::timeline::{Lane, Timeline};

const WEB: &str = "web";
/// Name, level, and the seconds needed after SIGTERM.
const PODS: [(&str, Level, u64); 5] = [
    ("worker", Level::Normal, 2),
    ("batch", Level::Normal, 13),
    (WEB, Level::Normal, 3),
    ("database", Level::High, 6),
    ("dns", Level::Critical, 1),
];

pub async fn run(node: &mut RealNode) -> Figures {
    let traffic = node.traffic().await;
    let stage = &node.stage;
    let pods = PODS.map(|(name, level, needs)| match name {
        WEB => traffic::web(stage, secs(needs)),
        _ => level.give(stage.workloads.pod(name, secs(needs))),
    });
    stage.run(pods).await;
    let since = traffic.wait_steady().await;
    let notice = node.give_notice(Tool::Lastcall, secs(30)).await;
    sleep_until(notice.deadline.into()).await;
    stage.vm.pause();

    let seconds = |at: Instant| (at - notice.at).as_secs_f64();
    let lanes = PODS.map(|(name, level, _)| {
        let report = stage.workloads.report(name);
        Lane {
            name: name.into(),
            phase: level.name().into(),
            sigterm: seconds(report.sigterm.expect("a SIGTERM")),
            exit: report.clean_exit.map(seconds),
        }
    });
    let (marked, _) = stage
        .node_when(notice.at, marks::is_cordoned)
        .expect("a mark");
    let (acked, acked_node) = stage.node_when(notice.at, marks::is_acked).expect("an ack");
    assert_eq!(marks::ack(&acked_node)["result"], "down");
    let timeline = Timeline {
        marked: seconds(marked),
        acked: seconds(acked),
        deadline: seconds(notice.deadline),
        lanes: lanes.into(),
        requests: traffic.count_to_the_end(since).await.to_string(),
    };
    stage.vm.resume();
    node.reset(Some(notice)).await;
    Figures {
        timeline: Some(timeline),
        ..Figures::default()
    }
}

//! From an event's appearance in IMDS until the API server has stored the mark.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use lab::imds::{Endpoint, Event};
use lab::{Controllers, millis, secs};
use tokio::time::sleep;

use crate::figures::{Figures, Row, Samples, Unit};
use crate::rig::{Agent, Rig, Site};

/// Side by side, since each sample takes a few polls.
const AGENTS: usize = 20;
const EVENTS_PER_REPEAT: usize = 3;

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let rig = Rig::start(binary, Controllers::None).await;
    let _lease = rig.hold_lease();
    let one_agent = async |number: usize| {
        // Spreads their polls over the second.
        sleep(millis((1000 * number / AGENTS) as u64)).await;
        let site = rig.site().await;
        (rig.agent(&site).await, site)
    };
    let agents = join_all((0..AGENTS).map(one_agent)).await;
    let events = agents.iter().map(async |(agent, site)| {
        let mut times = Vec::new();
        for _ in 0..repeats * EVENTS_PER_REPEAT {
            times.push(sample(&rig, agent, site).await);
        }
        times
    });
    let [mut whole, mut after_poll] = [Unit::Millis; 2].map(Samples::new);
    for (from_event, from_poll) in join_all(events).await.concat() {
        whole.add_time(from_event);
        after_poll.add_time(from_poll);
    }
    let p99 = |samples: &Samples| samples.show(samples.percentile(99));
    Figures {
        rows: vec![Row {
            measure: "Event in IMDS to Node marked".into(),
            lastcall: format!("p99 {}; median {whole}", p99(&whole)),
            peers: String::new(),
            target: "One poll (1 s) plus 50 ms, at p99".into(),
            met: whole.percentile(99) <= 1050.0,
        }],
        notes: vec![format!(
            "mark: {} events. From the poll that saw each: p99 {}, median {after_poll}",
            whole.count(),
            p99(&after_poll),
        )],
        ..Figures::default()
    }
}

async fn sample(rig: &Rig, agent: &Agent, site: &Site) -> (Duration, Duration) {
    sleep(Duration::from_micros(fastrand::u64(..1_000_000))).await;
    let event = agent.imds.announce(Event::new("Preempt", secs(30)));
    // Nothing can come of it before the next poll.
    agent.imds.wait_polls(1).await;
    let marked = rig.marked(site, event.at).await;
    let polled = agent
        .imds
        .requests()
        .into_iter()
        .find(|poll| poll.endpoint == Some(Endpoint::Events) && poll.at >= event.at);
    agent.imds.remove(&event.id);
    agent.imds.wait_polls(1).await;
    site.wait_restored().await;
    (marked - event.at, marked - polled.unwrap().at)
}

//! Polls Azure's Scheduled Events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lastcall_core::config::{EventAction, Settings};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use super::FAILURES_TO_REPORT;
use crate::agent::health::Dependency;
use crate::agent::inbox::{Inbox, Message};
use crate::agent::metrics::Metrics;
use crate::cloud::azure::event_version::VersionChoice;
use crate::cloud::azure::imds::{EventVersion, Imds};

const EVERY: Duration = Duration::from_secs(1);
/// One request at a time may wait out the two minutes that switching the feature on can take.
const LONG_TIMEOUT: Duration = Duration::from_secs(130);
/// The other requests give up soon, so that few are ever open.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

/// Sends a request every second, whether or not the last one has been answered.
pub async fn poll_events(
    imds: Imds,
    settings: watch::Receiver<Arc<Settings>>,
    inbox: Inbox,
    metrics: Metrics,
) {
    let mut reporter = inbox.health_reporter("Scheduled Events", Dependency::Imds);
    let mut ticks = interval(EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut open = FuturesUnordered::new();
    // Requests are numbered from 1, in the order in which they are sent.
    let mut sent = 0_u64;
    let mut newest_good = 0;
    let mut long_request = None;
    let mut failures = 0;
    let mut versions = VersionChoice::default();
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                sent += 1;
                let is_long = *long_request.get_or_insert(sent) == sent;
                let limit = if is_long { LONG_TIMEOUT } else { SHORT_TIMEOUT };
                let imds = &imds;
                let number = sent;
                let wants_advisories = settings.borrow().events.rebalance.action != EventAction::Ignore;
                let version = versions.pick(Instant::now(), wants_advisories);
                open.push(async move { (number, version, imds.events_in(version, limit).await) });
            }
            Some((number, version, reply)) = open.next() => {
                long_request.take_if(|long| *long == number);
                metrics.polled(reply.as_ref().map_or_else(|error| error.kind(), |_| "ok"));
                match reply {
                    // A slow reply may be from before the event that a later one has shown.
                    _ if number < newest_good => {}
                    Ok(events) => {
                        newest_good = number;
                        failures = 0;
                        reporter.report(Ok(()));
                        inbox.send(Message::Events(events));
                    }
                    Err(error) if version == EventVersion::WithAdvisories => {
                        if versions.on_error(Instant::now(), &error) {
                            tracing::warn!("this VM's Scheduled Events show no advisories: {error}");
                        }
                        ticks.reset_immediately();
                    }
                    Err(error) => {
                        failures = FAILURES_TO_REPORT.min(failures + 1);
                        if failures == FAILURES_TO_REPORT || newest_good == 0 {
                            reporter.report(Err(error.to_string()));
                        }
                    }
                }
            }
        }
    }
}

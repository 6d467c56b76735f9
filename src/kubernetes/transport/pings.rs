//! Finds out when a connection has died in silence, as behind a NAT that has forgotten it.
//!
//! A late pong alone proves nothing, since the API server is slowest when many nodes go at once, and
//! closing the connection would cancel every eviction on it. So the connection stays in use, and is
//! given up only if the server answers on a new one while this one still says nothing.

use std::pin::pin;
use std::time::Duration;

use h2::Ping;
use lastcall_core::text::span;
use tokio::time::{Instant, sleep, timeout};

use super::connection::{Connection, Pinger};

/// The time between pings while only watches are open. It also keeps a NAT's entry fresh.
const WHILE_IDLE: Duration = Duration::from_secs(15);
/// The time between pings while a request waits for its reply.
const WHILE_AWAITED: Duration = Duration::from_millis(250);
/// A pong is overdue once it has taken twice as long as the last one, within these bounds.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
const MOST_PATIENCE: Duration = Duration::from_secs(2);
/// A connection that has been silent for this long is closed even if no new one can be opened.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const REPLACE_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Pings until the connection should be closed. `replace` opens a new one, and says if that worked.
pub async fn until_dead_or_unused<F: Future<Output = bool>>(
    connection: &Connection,
    mut pinger: Pinger,
    replace: impl Fn() -> F,
) {
    loop {
        sleep(WHILE_AWAITED).await;
        if !connection.is_awaited() {
            let is_idle = timeout(WHILE_IDLE, connection.sent.notified())
                .await
                .is_err();
            if is_idle && connection.is_unused() {
                return;
            }
        }
        if !answers(connection, &mut pinger, &replace).await {
            return;
        }
    }
}

async fn answers<F: Future<Output = bool>>(
    connection: &Connection,
    pinger: &mut Pinger,
    replace: impl Fn() -> F,
) -> bool {
    let sent = Instant::now();
    let patience = (pinger.round_trip * 2).clamp(LEAST_PATIENCE, MOST_PATIENCE);
    let mut pong = pin!(pinger.pings.ping(Ping::opaque()));
    loop {
        let is_superseded = async {
            sleep(patience).await;
            while !replace().await {
                sleep(REPLACE_AGAIN_AFTER).await;
            }
        };
        tokio::select! {
            biased;
            pong = &mut pong => {
                pinger.round_trip = sent.elapsed();
                return pong.is_ok();
            }
            // On a slow link the pong can queue behind a long reply.
            () = connection.heard.notified() => {}
            _ = timeout(GIVE_UP_AFTER, is_superseded) => {
                let silence = span(sent.elapsed());
                tracing::warn!("closing a connection to the API server that has answered no ping for {silence}");
                return false;
            }
        }
    }
}

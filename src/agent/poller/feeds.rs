//! Follows each feed of AWS or Google Cloud by itself, so that one that fails hides no other.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use lastcall_core::agent::Input;
use tokio::time::{Instant, sleep_until};

use super::{FAILURES_TO_REPORT, Poller};
use crate::agent::health::Dependency;
use crate::agent::inbox::HealthReporter;
use crate::cloud::metadata::ImdsError;
use crate::cloud::{Cursor, Source};

/// Google answers 503 during maintenance, and asks for a retry after this long.
const RETRY: Duration = Duration::from_secs(1);

/// The metadata service is working while none of its feeds has an error.
struct Errors {
    by_path: BTreeMap<&'static str, String>,
    reporter: HealthReporter,
}

impl Errors {
    fn set(&mut self, path: &'static str, error: Option<&ImdsError>) {
        match error {
            Some(error) => self.by_path.insert(path, format!("{path}: {error}")),
            None => self.by_path.remove(path),
        };
        let any = self.by_path.values().next_back().cloned();
        self.reporter.report(any.map_or(Ok(()), Err));
    }
}

pub async fn follow_all(poller: &Poller, source: &Source) {
    let errors = Mutex::new(Errors {
        by_path: BTreeMap::new(),
        reporter: poller
            .inbox
            .health_reporter("the cloud's notices", Dependency::Imds),
    });
    let cursors = source.cursors(poller.has_node).into_iter();
    join_all(cursors.map(|cursor| follow(poller, cursor, &errors))).await;
}

async fn follow(poller: &Poller, mut cursor: Cursor<'_>, errors: &Mutex<Errors>) {
    let path = cursor.path();
    let report = |error: Option<&ImdsError>| {
        if let Ok(mut errors) = errors.lock() {
            errors.set(path, error);
        }
    };
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let read = async {
            let reply = cursor.fetch().await?;
            let settings = poller.settings.borrow().clone();
            cursor.read(reply, &settings).await
        };
        let result = read.await;
        poller
            .metrics
            .polled(result.as_ref().map_or_else(ImdsError::kind, |_| "ok"));
        let pause = match result {
            Ok(warnings) => {
                failures = 0;
                report(None);
                poller.inbox.input(Input::Warnings(warnings));
                cursor.interval()
            }
            Err(error) => {
                failures = FAILURES_TO_REPORT.min(failures + 1);
                if failures == FAILURES_TO_REPORT {
                    report(Some(&error));
                }
                match error {
                    ImdsError::Status(429, _) => cursor.interval().max(RETRY) * (1 + failures),
                    _ if failures == FAILURES_TO_REPORT => cursor.interval().max(RETRY),
                    _ => RETRY,
                }
            }
        };
        sleep_until(began + pause).await;
    }
}

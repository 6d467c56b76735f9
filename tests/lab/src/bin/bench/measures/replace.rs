//! The two delays that lastcall adds to replacing a pod first.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use lab::api::is_ready;
use lab::estate::{Change, Workload};
use lab::{Estate, marks, secs};
use serde_json::json;

use crate::figures::{Figures, Row, Samples, Unit};

/// The wait for kube-proxy that `docs/replace-first.md` states.
const ENDPOINT_SETTLES: Duration = secs(1);

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let estate = Estate::start(binary, json!({})).await;
    let [mut created, mut evicted] = [Unit::Millis; 2].map(Samples::new);
    for repeat in 0..repeats {
        let site = estate.site(&format!("site-{repeat}")).await;
        let (doomed, _spare) = tokio::join!(site.spare(), site.spare());
        let web = Workload::deployment("web", 1).starts(secs(2));
        tokio::join!(site.run([web.prefer(&doomed)]), doomed.start_agent());

        let marked = Arc::new(OnceLock::new());
        let (seen, own) = (marked.clone(), format!("metadata.name={}", doomed.name));
        let path = format!("/api/v1/nodes?fieldSelector={own}");
        let _watch = estate.watch(&path, move |_, node| {
            if marks::is_cordoned(&node) {
                seen.get_or_init(Instant::now);
            }
        });
        doomed.imds.wait_polls(1).await;
        doomed.preempt(secs(30));
        doomed.drained().await;

        let history = site.history("web");
        let is_new = |change: &Change| change.uid() != history[0].uid();
        let first = |wanted: &dyn Fn(&Change) -> bool| {
            history.iter().find(|change| wanted(change)).unwrap().at
        };
        let ready = first(&|change| is_new(change) && is_ready(&change.object));
        let stopping = first(&|change| change.object["metadata"]["deletionTimestamp"].is_string());
        assert!(stopping >= ready + ENDPOINT_SETTLES, "the pod was not held");
        created.add_time(first(&is_new) - *marked.get().unwrap());
        evicted.add_time(stopping - ready - ENDPOINT_SETTLES);
    }
    let eviction = "Replacement Ready to the old pod's eviction, less the 1 s wait for kube-proxy";
    Figures {
        rows: vec![
            Row::at_most("Mark to the replacement being created", &created, 200.0),
            Row::at_most(eviction, &evicted, 200.0),
        ],
        ..Figures::default()
    }
}

//! Prints one record as what happened when.

use jiff::Timestamp;
use lastcall_core::history::Entry;
use lastcall_core::protocol::{Fence, ItemRecord, Source};
use lastcall_core::record::{Impact, Item};
use lastcall_core::text::{printable, table};
use lastcall_core::topology::count;

use super::render::{millis, reason};

/// When, to what, and what happened. What has no time comes last.
type Step = (Option<u64>, String, String);

pub fn text(entry: &Entry) -> String {
    let pool = entry.pool.as_ref().map(|pool| format!(" in pool {pool}"));
    let (node, pool, id) = (&entry.node, pool.unwrap_or_default(), &entry.id);
    let heading = format!(
        "{node}{pool}: {} at {:.0}, id {id}",
        reason(entry),
        entry.time()
    );

    let mut steps = drain_steps(entry);
    steps.extend(entry.items.iter().flat_map(item_steps));
    steps.extend(entry.fence.iter().flat_map(|it| fence_steps(entry, it)));
    steps.extend(entry.impact.iter().flat_map(impact_steps));
    steps.sort_by_key(|(at, ..)| at.unwrap_or(u64::MAX));
    let mut rows = vec![["AT", "WHAT", "EVENT"].map(String::from).to_vec()];
    rows.extend(steps.into_iter().map(|(at, what, event)| {
        let at = at.map_or("-".into(), |_| format!("+{}", millis(at)));
        vec![at, what, event]
    }));

    let mut notes: Vec<_> = entry
        .problems
        .iter()
        .map(|it| format!("Problem: {it}"))
        .collect();
    if entry.omitted > 0 {
        notes.push(format!(
            "The record leaves out {}.",
            count(entry.omitted, "more item")
        ));
    }
    match &entry.impact {
        None => notes.push("The impact has not been measured.".into()),
        Some(impact) if impact.partial => {
            notes.push("The impact was measured only in part.".into())
        }
        Some(_) => {}
    }
    let notes: String = notes
        .iter()
        .map(|note| printable(note).into_owned() + "\n")
        .collect();
    format!("{}\n\n{}{notes}", printable(&heading), table(&rows))
}

fn drain_steps(entry: &Entry) -> Vec<Step> {
    if entry.source == Source::Fence {
        return Vec::new();
    }
    let step = |at, event| (at, "node".to_owned(), event);
    let outcome = entry.outcome.as_deref().unwrap_or("unknown");
    let cutoff = entry.cutoff.as_ref().map(|cutoff| format!(" ({cutoff})"));
    let mut steps = vec![
        step(Some(0), "notice".into()),
        step(
            entry.finished_ms,
            format!("drain over: {outcome}{}", cutoff.unwrap_or_default()),
        ),
        step(entry.notice_ms, "deadline".into()),
    ];
    steps
        .extend((entry.ack.iter()).map(|ack| step(ack.latency_ms, format!("ack: {}", ack.result))));
    steps
}

fn item_steps(item: &ItemRecord) -> Vec<Step> {
    let what = format!("{} {}", item.kind, item.name);
    let grace = item
        .grace
        .map(|seconds| format!(", with {seconds}s of grace"));
    let asked = format!(
        "first asked to stop in phase {}{}",
        item.phase,
        grace.unwrap_or_default()
    );
    let note = item.note.as_ref().map(|note| format!(": {note}"));
    let ended = Item::from(item.clone()).verdict + &note.unwrap_or_default();
    let asked = item.asked_ms.map(|at| (Some(at), what.clone(), asked));
    asked
        .into_iter()
        .chain([(item.ended_ms, what, ended)])
        .collect()
}

fn fence_steps(entry: &Entry, fence: &Fence) -> Vec<Step> {
    let at = |time: Timestamp| Some(time.duration_since(entry.time()).as_millis().max(0) as u64);
    let proof = format!("fenced: the VM is proven {}", fence.state);
    let mut steps = vec![
        (at(fence.went), "node".into(), "last heartbeat".into()),
        (at(fence.proven), "node".into(), proof),
    ];
    for pod in &fence.pods {
        let what = format!("pod {}/{}", pod.namespace, pod.name);
        let removed = fence.cleared.and_then(at);
        steps.push((removed, what.clone(), "removed by the fence".into()));
        // A pod's Ready condition is stamped in whole seconds.
        let back = pod.back.map(|back| at(back).max(removed));
        steps.extend(back.map(|back| (back, what, "Ready elsewhere".into())));
    }
    steps
}

fn impact_steps(impact: &Impact) -> Vec<Step> {
    let services = impact.dark_services().map(|service| {
        let over = if service.still_dark { "over " } else { "" };
        let event = format!(
            "no ready endpoint for {over}{}",
            millis(Some(service.dark_ms))
        );
        (
            service.dark_from_ms,
            format!("Service {}", service.name),
            event,
        )
    });
    let workloads = impact.workloads.iter().map(|workload| {
        let event = workload
            .whole_ms
            .map_or("not seen whole again", |_| "whole again");
        (
            workload.whole_ms,
            format!("{} {}", workload.kind, workload.name),
            event.into(),
        )
    });
    services.chain(workloads).collect()
}

//! How many pods exit cleanly, and in order, over mixed workloads.

use lab::secs;

use crate::figures::{Figures, Panel, Row, Samples, Unit};
use crate::node::Level::{self, Critical, High, Normal};
use crate::node::{Fate, RealNode, Tool};

/// Each pod's level, and the seconds that it needs after SIGTERM.
const WORKLOADS: [(&str, [(Level, u64); 4]); 3] = [
    (
        "quick",
        [(Normal, 1), (Normal, 2), (High, 2), (Critical, 1)],
    ),
    (
        "slow batch",
        [(Normal, 2), (Normal, 15), (High, 3), (Critical, 1)],
    ),
    (
        "stuck job",
        [(Normal, 8), (Normal, 60), (High, 12), (Critical, 1)],
    ),
];
const TOOLS: [Tool; 3] = [Tool::Lastcall, Tool::Kubelet, Tool::Kubectl];

/// For each repeat, the sum over the workloads.
struct Score {
    clean: Samples,
    in_order: Samples,
}

pub async fn run(node: &mut RealNode, notice: u64, repeats: usize) -> Figures {
    let mut figures = Figures::default();
    // The kubelet's turn is first, since a change to it or from it takes time.
    let kubelet = score(node, Tool::Kubelet, notice, repeats, &mut figures.notes).await;
    let kubectl = score(node, Tool::Kubectl, notice, repeats, &mut figures.notes).await;
    let lastcall = score(node, Tool::Lastcall, notice, repeats, &mut figures.notes).await;
    let all = [&lastcall, &kubelet, &kubectl];
    let clean = all.map(|score| &score.clean);
    let in_order = all.map(|score| &score.in_order);
    let pods: usize = WORKLOADS.iter().map(|(_, pods)| pods.len()).sum();
    for (what, counts) in [("cleanly", clean), ("cleanly and in order", in_order)] {
        let title = format!("Of {pods} pods, exited {what}, on {notice} s of notice");
        figures.rows.push(Row {
            measure: title.clone(),
            lastcall: counts[0].to_string(),
            peers: format!("kubelet: {}. `kubectl drain`: {}", counts[1], counts[2]),
            target: "No fewer than either peer".into(),
            met: counts
                .iter()
                .all(|peer| counts[0].median() >= peer.median()),
        });
        let bars = TOOLS.iter().zip(counts);
        let bars = bars
            .map(|(tool, n)| (tool.name().into(), n.clone()))
            .collect();
        figures.panels.push(Panel { title, bars });
    }
    figures
}

async fn score(
    node: &mut RealNode,
    tool: Tool,
    notice: u64,
    repeats: usize,
    notes: &mut Vec<String>,
) -> Score {
    let [mut clean, mut in_order] = [Unit::Count; 2].map(Samples::new);
    for _ in 0..repeats {
        let (mut all_clean, mut all_in_order) = (0, 0);
        for (name, pods) in &WORKLOADS {
            let fates = node.trial(tool, secs(notice), pods).await;
            let clean = fates.iter().filter(|fate| fate.exit.is_some()).count();
            let in_order = fates.iter().filter(|f| is_in_order(f, &fates)).count();
            (all_clean, all_in_order) = (all_clean + clean, all_in_order + in_order);
            let spans: Vec<_> = fates.iter().map(Fate::to_string).collect();
            let note = format!(
                "outcomes: {}, {notice} s, {name}: {clean} clean, {in_order} in order ({})",
                tool.name(),
                spans.join(", ")
            );
            eprintln!("    {note}");
            notes.push(note);
        }
        clean.add(all_clean as f64);
        in_order.add(all_in_order as f64);
    }
    Score { clean, in_order }
}

/// It exited cleanly before any pod of a higher level, on which it may depend, got SIGTERM.
fn is_in_order(pod: &Fate, all: &[Fate]) -> bool {
    let mut above = all
        .iter()
        .filter(|other| other.level > pod.level)
        .filter_map(|o| o.sigterm);
    pod.exit
        .is_some_and(|exit| above.all(|sigterm| sigterm >= exit))
}

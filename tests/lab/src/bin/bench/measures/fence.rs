//! From the loss of a VM, with a disk still mounted, until the StatefulSet's pod is Ready elsewhere.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use lab::secs;
use lab::vm_loss::{AzureEstate, Loss};

use crate::figures::{Figures, Row, Samples, Unit};

const LOSSES: [(Loss, &str); 3] = [
    (Loss::Delete, "a Spot eviction with `Delete`"),
    (Loss::Deallocate, "a Spot eviction with `Deallocate`"),
    (Loss::HostFailure, "a host failure"),
];
/// The period of the real cloud provider's checks.
const PERIOD: Duration = secs(5);

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    // The runs without lastcall are minutes of waiting, so they all go side by side, beside the rest.
    let (fenced, plain) = tokio::join!(with_fencing(binary, repeats), without_lastcall(repeats));
    let rows = LOSSES.iter().zip(fenced).zip(plain);
    let row = |(((_, name), [since_loss, since_proof]), plain): (
        (&(Loss, &str), [Samples; 2]),
        Samples,
    )| Row {
        measure: format!("StatefulSet pod Ready elsewhere, after {name}"),
        lastcall: format!("{since_loss}, of which {since_proof} after the proof"),
        peers: format!("{plain} without lastcall"),
        target: "5 s after the proof".into(),
        met: since_proof.max() <= 5.0,
    };
    Figures {
        rows: rows.map(row).collect(),
        notes: vec![
            "fence: the stand-in cloud says at once that a VM is off, and moves a disk in no time"
                .into(),
        ],
        ..Figures::default()
    }
}

/// For each loss, the times since the loss and since the proof.
async fn with_fencing(binary: &Path, repeats: usize) -> Vec<[Samples; 2]> {
    let azure = AzureEstate::with_fencing(binary).await;
    let mut all = vec![[Unit::Seconds; 2].map(Samples::new); LOSSES.len()];
    for repeat in 0..repeats {
        for (index, (loss, _)) in LOSSES.iter().enumerate() {
            let story = azure.story(&format!("run-{repeat}-{index}"), PERIOD).await;
            tokio::time::sleep(offset(repeat, repeats)).await;
            let went = azure.lose(&story, *loss).await;
            let back = story.back(secs(600)).await;
            all[index][0].add_time(back - went);
            all[index][1].add_time(back - story.fences.proven().await);
        }
    }
    all
}

async fn without_lastcall(repeats: usize) -> Vec<Samples> {
    let azure = AzureEstate::without_lastcall().await;
    let once = async |name: String, loss: Loss, delay: Duration| {
        let story = azure.story(&name, PERIOD).await;
        tokio::time::sleep(delay).await;
        let went = azure.lose(&story, loss).await;
        story.back(secs(900)).await - went
    };
    let measure = async |(index, (loss, _)): (usize, &(Loss, &str))| {
        let run = |n| once(format!("plain-{index}-{n}"), *loss, offset(n, repeats));
        let mut samples = Samples::new(Unit::Seconds);
        for time in join_all((0..repeats).map(run)).await {
            samples.add_time(time);
        }
        samples
    };
    join_all(LOSSES.iter().enumerate().map(measure)).await
}

/// A VM goes at any point between two heartbeats.
fn offset(repeat: usize, repeats: usize) -> Duration {
    secs(10).mul_f64(repeat as f64 / repeats as f64)
}

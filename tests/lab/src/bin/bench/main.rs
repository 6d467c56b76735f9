//! Measures lastcall beside its peers. `scripts/bench` runs this. See `docs/performance.md`.

mod audit;
mod chart;
mod figures;
mod large;
mod measures;
mod node;
mod pods;
mod profile;
mod rig;
mod svg;
mod timeline;
mod usage;

use std::fs;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::figures::Figures;
use crate::measures::{Binaries, Measure};
use crate::node::RealNode;

#[derive(Parser)]
#[command(
    bin_name = "scripts/bench",
    override_usage = "scripts/bench [--repeats N] [--saved] [MEASURE...]",
    about = "Measures lastcall beside its peers"
)]
struct Args {
    /// What to measure [default: everything]
    measures: Vec<Measure>,
    /// How often to repeat each measure [default: each has its own]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=50))]
    repeats: Option<u16>,
    /// Measure nothing; print and draw the figures that earlier runs saved
    #[arg(long)]
    saved: bool,
    #[command(flatten)]
    binaries: Binaries,
    #[arg(long, env = "BENCH_OUTPUT", hide = true)]
    output: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    fs::create_dir_all(&args.output).expect("make the output directory");
    let chosen = |measure: &&Measure| args.measures.is_empty() || args.measures.contains(measure);
    let measures: Vec<_> = Measure::value_variants().iter().filter(chosen).collect();
    let mut node = None;
    let groups = measures.chunk_by(|a, b| a.mostly_waits() && b.mostly_waits());
    for group in groups.filter(|_| !args.saved) {
        if let [alone] = group {
            take(&args, alone, &mut node).await;
        } else {
            join_all(
                group
                    .iter()
                    .map(async |it| take(&args, it, &mut None).await),
            )
            .await;
        }
    }
    report(&args.output, &measures);
    let measured = |measure: &&Measure| file(&args.output, measure).exists();
    ExitCode::from(u8::from(!measures.iter().all(measured)))
}

/// Takes one measure, and saves its figures.
async fn take(args: &Args, measure: &Measure, node: &mut Option<RealNode>) {
    let (began, file) = (Instant::now(), file(&args.output, measure));
    let repeats = args.repeats.map_or(measure.repeats(), usize::from);
    eprintln!("==> Measuring {} (repeats: {repeats})", measure.name());
    // So that an old figure cannot pass for this run's.
    let _ = fs::remove_file(&file);
    let run = AssertUnwindSafe(measure.run(&args.binaries, repeats, node));
    match run.catch_unwind().await {
        Ok(figures) => {
            fs::write(file, serde_json::to_vec_pretty(&figures).unwrap()).unwrap();
            eprint!("{}", figures::table(&figures.rows));
        }
        Err(_) => *node = None,
    }
    eprintln!(
        "    {} took {} s",
        measure.name(),
        began.elapsed().as_secs()
    );
}

fn file(output: &Path, measure: &Measure) -> PathBuf {
    output.join(measure.name()).with_extension("json")
}

fn report(output: &Path, measures: &[&Measure]) {
    let mut all = Figures::default();
    for measure in measures {
        match fs::read(file(output, measure)) {
            Ok(saved) => all.extend(serde_json::from_slice(&saved).expect("saved figures")),
            Err(_) => all.notes.push(format!("{}: NOT MEASURED", measure.name())),
        }
    }
    println!("\n{}", figures::table(&all.rows));
    println!(
        "Each figure is a median, with its range. A comparison is judged by medians, and a bound by the worst sample unless it names a percentile.\n"
    );
    for note in &all.notes {
        println!("- {note}");
    }
    let chart = (!all.panels.is_empty()).then(|| chart::draw(&all.panels));
    let drain = all.timeline.as_ref().map(timeline::draw);
    for (name, picture) in [("performance.svg", chart), ("drain-timeline.svg", drain)] {
        if let Some(picture) = picture {
            fs::write(output.join(name), picture).unwrap();
            eprintln!("==> Drew {}", output.join(name).display());
        }
    }
}

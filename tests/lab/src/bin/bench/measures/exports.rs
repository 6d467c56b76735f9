//! `plan` and `check` on saved exports of a large cluster.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::figures::{Figures, Row, Samples, Unit};
use crate::large::{self, App, Large, SIZES};

/// Its Nodes, Services and EndpointSlices come to about 57 MiB of YAML.
const CHECKED: Large = Large { nodes: 3700 };

struct Cost {
    cpu: Samples,
    peak: Samples,
}

pub fn run(binary: &Path, repeats: usize) -> Figures {
    let dir = TempDir::new().unwrap();
    let mut figures = Figures::default();
    let mut measure = |files: [PathBuf; 2], args: &[&str]| {
        let mut costs = [(); 2].map(|()| Cost {
            cpu: Samples::new(Unit::Seconds),
            peak: Samples::new(Unit::Mebibytes),
        });
        for _ in 0..repeats {
            for (file, cost) in files.iter().zip(&mut costs) {
                time(binary, args, file, cost);
            }
        }
        for (file, Cost { cpu, peak }) in files.iter().zip(&costs) {
            let name = file.file_name().unwrap().display();
            let mib = file.metadata().unwrap().len() >> 20;
            let note = format!(
                "exports: {} on {name}, {mib} MiB: {cpu} of CPU time, peak {peak}",
                args[0]
            );
            figures.notes.push(note);
        }
        costs.map(|cost| cost.cpu)
    };
    let [small, large] = measure(SIZES.map(|size| with_pods(dir.path(), size)), &["plan"]);
    let check = ["check", "--without", "zone=westeurope-1", "-o", "json"];
    let [json, yaml] = measure(as_kubectl_saves(dir.path()), &check);
    let row = |measure: &str, ours: &Samples, other: (&str, &Samples), most: f64| {
        let ratio = ours.median() / other.1.median();
        Row {
            measure: measure.into(),
            lastcall: format!("{ours}: {ratio:.1} times"),
            peers: format!("{}: {}", other.0, other.1),
            target: format!("{most} times"),
            met: ratio <= most,
        }
    };
    figures.rows = vec![
        row(
            "CPU time of `plan` for all of 5,000 nodes",
            &large,
            ("500 nodes", &small),
            12.0,
        ),
        row(
            "CPU time of `check` on a YAML export",
            &yaml,
            ("The same in JSON", &json),
            3.0,
        ),
    ];
    figures
}

fn topology(size: Large) -> impl Iterator<Item = Value> {
    let services = size.apps().map(App::service);
    let nodes = (0..size.nodes).map(large::node);
    nodes.chain(services).chain(size.apps().map(App::slice))
}

fn with_pods(dir: &Path, size: Large) -> PathBuf {
    let path = dir.join(format!("{}-nodes.json", size.nodes));
    let mut file = BufWriter::new(File::create(&path).unwrap());
    for object in topology(size).chain(size.workloads()) {
        writeln!(file, "{object}").unwrap();
    }
    path
}

/// One List as JSON that is indented by four, and as YAML in block style.
fn as_kubectl_saves(dir: &Path) -> [PathBuf; 2] {
    let items = Vec::from_iter(topology(CHECKED));
    let list = json!({"apiVersion": "v1", "items": items, "kind": "List"});
    let [json, yaml] = ["export.json", "export.yaml"].map(|name| dir.join(name));
    let file = BufWriter::new(File::create(&json).unwrap());
    let indent = PrettyFormatter::with_indent(b"    ");
    list.serialize(&mut serde_json::Serializer::with_formatter(file, indent))
        .unwrap();
    std::fs::write(&yaml, serde_saphyr::to_string(&list).unwrap()).unwrap();
    [json, yaml]
}

fn time(binary: &Path, args: &[&str], file: &Path, cost: &mut Cost) {
    let mut command = Command::new("/usr/bin/time");
    command
        .args(["-f", "%U %S %M"])
        .arg(binary)
        .args(args)
        .arg("-f")
        .arg(file);
    let output = command.env_clear().stdout(Stdio::null()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    // A finding makes `check` exit with 1.
    assert!(matches!(output.status.code(), Some(0 | 1)), "{stderr}");
    let figures = stderr.lines().last().unwrap().split(' ');
    let figures = Vec::from_iter(figures.map(|text| text.parse::<f64>().unwrap()));
    cost.cpu.add(figures[0] + figures[1]);
    cost.peak.add(figures[2] / 1024.0);
}

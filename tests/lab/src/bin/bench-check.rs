//! Measures `lastcall check` and the controller's advice at two sizes. Run by `scripts/bench-check`.

use std::fs::{self, File};
use std::process::Stdio;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use lab::objects::Node;
use lab::{Cluster, Controllers, Lastcall, marks, secs, until};
use serde_json::{Value, json};

const SIZES: [usize; 2] = [500, 5000];
const SERVICES_PER_NODE: usize = 2;

fn zone(node: usize) -> String {
    format!("westeurope-{}", node % 3 + 1)
}

/// With labels and images, which are most of a real Node's size.
fn node(index: usize) -> Value {
    let cpu = json!({"cpu": (["3860m", "7820m", "15740m"][index / 3 % 3])});
    let image =
        |n| json!({"names": [format!("registry.example/app-{n}@sha256:{n:064}")], "sizeBytes": n});
    let status = json!({"capacity": cpu, "allocatable": cpu, "images": (1..=20).map(image).collect::<Value>()});
    let priority = if index.is_multiple_of(2) {
        "spot"
    } else {
        "regular"
    };
    let node = Node::new(&format!("node-{index}"))
        .set(json!({"status": status}))
        .label("topology.kubernetes.io/region", "westeurope")
        .label("topology.kubernetes.io/zone", &zone(index))
        .label("kubernetes.azure.com/scalesetpriority", priority);
    (0..20)
        .fold(node, |node, n| {
            node.label(&format!("example.com/label-{n}"), "value")
        })
        .0
}

/// A third of the Services have each kind of routing, with 1 to 19 endpoints.
fn service(index: usize, nodes: usize) -> [Value; 2] {
    let name = format!("service-{index}");
    let mode = index.is_multiple_of(3).then_some("Auto");
    let annotations = mode.map(|mode| json!({"service.kubernetes.io/topology-mode": mode}));
    let distribution = (index % 3 == 1).then_some("PreferClose");
    let endpoint = |n: usize| {
        let node = (index * 7 + n * 31) % nodes;
        json!({
            "addresses": [format!("10.9.0.{}", n + 1)],
            "conditions": {"ready": true, "serving": true, "terminating": false},
            "nodeName": format!("node-{node}"),
            "zone": zone(node),
            "hints": {"forZones": [{"name": zone(node)}]},
            "targetRef": {"kind": "Pod", "namespace": "default", "name": format!("{name}-{n}")},
        })
    };
    [
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": "default", "name": name, "annotations": annotations},
            "spec": {"clusterIP": "None", "ports": [{"port": 80}], "trafficDistribution": distribution},
        }),
        json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"namespace": "default", "name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "endpoints": (0..=index % 19).map(endpoint).collect::<Value>(),
        }),
    ]
}

fn measure(cluster: &Cluster, binary: &str, nodes: usize, source: &str, args: &[&str]) {
    let timed = [
        "-f",
        "%e %U %S %M",
        binary,
        "check",
        "--without",
        "zone=westeurope-1",
        "-o",
        "json",
    ];
    let output = cluster
        .tool("/usr/bin/time", &timed)
        .args(args)
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let report: Value = serde_json::from_slice(&output.stdout).expect(&stderr);
    assert_eq!(report["services"], nodes * SERVICES_PER_NODE);
    let figures = stderr
        .lines()
        .last()
        .unwrap()
        .split(' ')
        .map(|n| n.parse().unwrap());
    let [wall, user, system, kib]: [f64; 4] = figures.collect::<Vec<_>>().try_into().unwrap();
    let (cpu, mib) = (user + system, kib / 1024.0);
    println!("{nodes} Nodes, {source}: {wall:.2} s, {cpu:.2} s of CPU, {mib:.0} MiB");
}

async fn measure_controller(cluster: &Cluster, binary: &str, nodes: usize) {
    let controller = Lastcall::new(binary, &["controller", "--namespace", "default"]);
    let controller = controller
        .env("POD_NAME", "bench")
        .kubeconfig(cluster.kubeconfig())
        .start()
        .await;
    until("the controller to count findings", secs(300), async || {
        let (_, metrics) = controller.get("/metrics").await.unwrap_or_default();
        metrics.contains("rule=\"one-node\",status=\"unknown\"} 0") && metrics.contains("_leader 1")
    })
    .await;
    // Each mark starts the rules, so the later ones are acked while those run.
    let mut slowest = secs(0);
    for index in nodes - 10..nodes {
        let path = format!("/api/v1/nodes/node-{index}");
        cluster
            .patch(
                &path,
                json!({"metadata": {"labels": {marks::DRAINING: "reboot"}}}),
            )
            .await;
        let start = Instant::now();
        until("an ack", secs(60), async || {
            !marks::ack(&cluster.get(&path).await).is_null()
        })
        .await;
        slowest = slowest.max(start.elapsed());
    }
    let status = fs::read_to_string(format!("/proc/{}/status", controller.pid())).unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    let mib = peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024;
    println!(
        "{nodes} Nodes, controller: slowest of 10 acks {} ms, {mib} MiB",
        slowest.as_millis()
    );
}

#[tokio::main]
async fn main() {
    let binary = std::env::args().nth(1).expect("the path of lastcall");
    let cluster = Cluster::start(Controllers::None).await;
    let mut made = 0;
    for nodes in SIZES {
        let services = made * SERVICES_PER_NODE..nodes * SERVICES_PER_NODE;
        let objects = (made..nodes)
            .map(node)
            .chain(services.flat_map(|n| service(n, nodes)));
        stream::iter(objects.map(|object| cluster.create(object)))
            .buffer_unordered(16)
            .count()
            .await;
        made = nodes;
        measure(&cluster, &binary, nodes, "live", &[]);
        for format in ["json", "yaml"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let get = ["get", "nodes,services,endpointslices", "-A", "-o", format];
            let sink = Stdio::from(File::create(&file).unwrap());
            assert!(
                cluster
                    .tool("kubectl", &get)
                    .stdout(sink)
                    .status()
                    .unwrap()
                    .success()
            );
            let mib = fs::metadata(&file).unwrap().len() >> 20;
            let source = format!("{mib} MiB of {format}");
            measure(
                &cluster,
                &binary,
                nodes,
                &source,
                &["-f", file.path().to_str().unwrap()],
            );
        }
        measure_controller(&cluster, &binary, nodes).await;
    }
}

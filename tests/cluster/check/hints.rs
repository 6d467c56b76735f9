//! The hint prediction against the real EndpointSlice controller.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use lab::objects::Pod;
use lab::{Cluster, Controllers, eventually, secs};
use serde_json::{Value, json};

use super::{items, lastcall, node};

/// How many clusters are generated, unless `HINT_CLUSTERS` asks for more.
const CLUSTERS: u64 = 25;
const SERVICES: usize = 8;
const NAMESPACE: &str = "hints";
const PODS: &str = "/api/v1/namespaces/hints/pods";
const SERVICES_PATH: &str = "/api/v1/namespaces/hints/services";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/hints/endpointslices";

/// Whether each Service has hints, by its name.
type Hinted = BTreeMap<String, bool>;

struct Generated {
    nodes: Vec<Value>,
    pods: Vec<GeneratedPod>,
    /// A Service selects the pods that have its name as a label.
    services: Vec<String>,
    victim: String,
}

struct GeneratedPod {
    node: String,
    ready: bool,
    services: Vec<String>,
}

fn generate(seed: u64) -> Generated {
    let mut random = fastrand::Rng::with_seed(seed);
    let zones = random.choice([1, 2, 2, 2, 2, 3, 3, 3, 3, 4]).unwrap();
    // Equal nodes put many Services exactly on the edge of the rule.
    let sizes = if random.bool() {
        &["4"][..]
    } else {
        &["2", "4", "4", "1900m", "3860m", "7820m"]
    };
    let mut nodes = Vec::new();
    let mut hosts = Vec::new();
    for index in 0..random.usize(zones.max(2)..=8) {
        let name = format!("n{seed}-{index}");
        let zone = Some(format!("z{}", index % zones)).filter(|_| random.u8(..40) > 0);
        let cpu = random.choice(sizes).filter(|_| random.u8(..60) > 0);
        let ready = random.u8(..12) > 0;
        let mut node = node(&name, zone.as_deref(), cpu.unwrap_or(&"0"), ready);
        node = match random.u8(..24) {
            0 => node.label("node-role.kubernetes.io/control-plane", ""),
            1 => node.label("node-role.kubernetes.io/master", ""),
            2 => node.label("node-role.kubernetes.io/etcd", "true"),
            3 => node.set(json!({"spec": {"unschedulable": true}})),
            _ => node,
        };
        nodes.push(node.0);
        hosts.push((name, ready));
    }
    let services: Vec<_> = (0..SERVICES).map(|n| format!("s{seed}-{n}")).collect();
    let mut pods = Vec::new();
    for _ in 0..random.usize(6..=18) {
        let (node, node_ready) = random.choice(&hosts).unwrap().clone();
        // The later a Service, the more of the pods it has.
        let chosen = (0..SERVICES).filter(|n| random.usize(..=SERVICES) <= n + 1);
        let services = chosen.map(|n| services[n].clone()).collect();
        let ready = node_ready && random.u8(..10) > 0;
        pods.push(GeneratedPod {
            node,
            ready,
            services,
        });
    }
    let victim = random.choice(hosts).unwrap().0;
    Generated {
        nodes,
        pods,
        services,
        victim,
    }
}

async fn create(cluster: &Cluster, generated: &Generated) {
    join_all(
        generated
            .nodes
            .iter()
            .map(|node| cluster.create(node.clone())),
    )
    .await;
    join_all(generated.pods.iter().enumerate().map(async |(index, pod)| {
        let name = format!("{}-{index}", pod.node);
        let object = Pod::new(NAMESPACE, &name).on(&pod.node);
        cluster.create(pod.services.iter().fold(object, |pod, name| pod.label(name, "in"))).await;
        let ip = format!("10.9.0.{}", index + 1);
        let conditions = json!([{"type": "Ready", "status": if pod.ready { "True" } else { "False" }}]);
        let status = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions});
        cluster.patch(&format!("{PODS}/{name}/status"), json!({"status": status})).await;
    }))
    .await;
    join_all(generated.services.iter().enumerate().map(|(index, name)| {
        let annotations = match index % 3 {
            0 => json!({"service.kubernetes.io/topology-aware-hints": "auto"}),
            _ => json!({"service.kubernetes.io/topology-mode": "Auto"}),
        };
        cluster.create(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": NAMESPACE, "name": name, "annotations": annotations},
            "spec": {"selector": {name: "in"}, "ports": [{"port": 80}]},
        }))
    }))
    .await;
}

/// What the controller manager settles on. The prediction plays no part in when that is read.
///
/// A Service's labels are copied to its slices, so a new label shows that a sync has happened
/// since. Two syncs in a row must agree, as the controller learns of Nodes by another path.
async fn observe(cluster: &Cluster, generated: &Generated) -> Hinted {
    let mut last = None;
    for _ in 0..10 {
        let round = fastrand::u64(..).to_string();
        join_all(generated.services.iter().map(async |name| {
            let patch = json!({"metadata": {"labels": {"round": round}}});
            cluster
                .patch(&format!("{SERVICES_PATH}/{name}"), patch)
                .await;
        }))
        .await;
        let hinted = eventually("the slices to be synced", secs(60), async || {
            let slices = cluster.list(SLICES).await;
            let each =
                |name: &String| Some((name.clone(), has_hints(&slices, generated, name, &round)?));
            generated
                .services
                .iter()
                .map(each)
                .collect::<Option<Hinted>>()
        })
        .await;
        if last.replace(hinted.clone()) == Some(hinted.clone()) {
            return hinted;
        }
    }
    panic!("the hints never settled");
}

/// Returns `None` until the Service's slices are from this round, and hold the pods that there are.
fn has_hints(
    slices: &[Value],
    generated: &Generated,
    service: &String,
    round: &str,
) -> Option<bool> {
    let label = |slice: &Value, key: &str| slice["metadata"]["labels"][key].clone();
    let own = |slice: &&Value| label(slice, "kubernetes.io/service-name") == **service;
    let slices: Vec<_> = slices.iter().filter(own).collect();
    let endpoints: Vec<_> = slices
        .iter()
        .flat_map(|slice| items(&slice["endpoints"]))
        .collect();
    let ready: Vec<_> = endpoints
        .iter()
        .filter(|e| e["conditions"]["ready"] == true)
        .collect();
    let pods = || {
        generated
            .pods
            .iter()
            .filter(|pod| pod.services.contains(service))
    };
    let synced = !slices.is_empty()
        && slices.iter().all(|slice| label(slice, "round") == round)
        && (endpoints.len(), ready.len())
            == (pods().count(), pods().filter(|pod| pod.ready).count());
    synced.then(|| !ready.is_empty() && ready.iter().all(|e| e["hints"]["forZones"].is_array()))
}

fn predicted(report: &Value, when: &str) -> Hinted {
    let each = |hints: &Value| {
        (
            hints["service"]["name"].as_str().unwrap().into(),
            hints[when] == true,
        )
    };
    items(&report["hints"]).iter().map(each).collect()
}

#[tokio::test]
async fn predicted_hints_are_those_of_the_controller_manager() {
    let clusters = std::env::var("HINT_CLUSTERS").map_or(CLUSTERS, |n| n.parse().unwrap());
    let cluster = Cluster::start(Controllers::Passive).await;
    cluster.namespace(NAMESPACE).await;
    let kubeconfig = cluster.kubeconfig();
    let mut outcomes = BTreeMap::<_, usize>::new();
    for seed in 0..clusters {
        let mut generated = generate(seed);
        let victim = generated.victim.clone();
        create(&cluster, &generated).await;
        let before = observe(&cluster, &generated).await;
        let (_, report) =
            lastcall(&kubeconfig, &["check", &format!("--without=node={victim}")]).await;
        assert_eq!(predicted(&report, "now"), before, "seed {seed}: {report:#}");

        let on_victim = format!("fieldSelector=spec.nodeName={victim}");
        cluster
            .delete(&format!("{PODS}?gracePeriodSeconds=0&{on_victim}"))
            .await;
        cluster.delete(&format!("/api/v1/nodes/{victim}")).await;
        generated.pods.retain(|pod| pod.node != victim);
        let after = observe(&cluster, &generated).await;
        assert_eq!(
            predicted(&report, "after"),
            after,
            "seed {seed} without {victim}: {report:#}"
        );

        for outcome in before.into_values().zip(after.into_values()) {
            *outcomes.entry(outcome).or_default() += 1;
        }
        for all in [
            SERVICES_PATH,
            &format!("{PODS}?gracePeriodSeconds=0"),
            "/api/v1/nodes",
            SLICES,
        ] {
            cluster.delete(all).await;
        }
    }
    println!("{clusters} clusters agree. Services by (hints before, hints after): {outcomes:?}");
    assert_eq!(outcomes.len(), 4, "the clusters lack a kind of outcome");
}

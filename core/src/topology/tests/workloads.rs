//! Tests of the rules about workloads, and of waivers.

use std::sync::Arc;

use super::*;
use crate::protocol::Taint;
use crate::topology::FailureAction::{Count, Fail as FailJob, Ignore};
use crate::topology::FailureMatch::*;
use crate::topology::Rule::*;
use crate::topology::Status::*;

/// Pods from `KIND/NAME NODE CORES`, on nodes that offer their cores.
fn workloads(cluster: &Cluster, pods: &str) -> Workloads {
    let cpu = |millis| Resources::from([("cpu".into(), millis)]);
    let capacity = |node: &Node| Capacity {
        allocatable: cpu(node.cpu_millis),
        labels: [("name".into(), node.name.clone())].into(),
        ..Capacity::default()
    };
    let pod = |(index, spec): (usize, &str)| {
        let words: Vec<_> = spec.split_whitespace().collect();
        let workload = words[0].split_once('/').map(|(kind, name)| WorkloadRef {
            namespace: "shop".into(),
            name: name.into(),
            kind: kind.into(),
        });
        PlacedPod {
            namespace: "shop".into(),
            name: format!("p{index}"),
            node: words[1].into(),
            workload,
            needs: Arc::new(Needs {
                requests: cpu(words[2].parse::<u64>().unwrap() * 1000),
                ..Needs::default()
            }),
            waived: Vec::new(),
        }
    };
    let nodes = cluster.nodes.iter();
    Workloads {
        capacity: nodes.map(|n| (n.name.clone(), capacity(n))).collect(),
        pods: pods.split(',').enumerate().map(pod).collect(),
        jobs: Vec::new(),
    }
}

fn found(cluster: &Cluster, workloads: &Workloads, question: &str, rule: Rule) -> String {
    let report = check_all(cluster, workloads, &without(question));
    let findings = report.findings.iter().filter(|f| f.rule == rule);
    let shown = findings.map(|f| format!("{} {}", f.status.as_str(), f.subject().unwrap()));
    shown.collect::<Vec<_>>().join(", ")
}

#[test]
fn pods_fit_elsewhere_only_where_there_is_room_for_all_of_them() {
    let cluster = cluster("a x -, b x -, c y -");
    for (pods, question, expected) in [
        ("D/w a 4, D/w b 2, D/w c 0", "", ""),
        ("D/w a 3, D/w b 2, D/w c 2", "", "warn a"),
        ("D/w a 2, D/w a 2, bare b 2, bare c 2", "", ""),
        ("D/w a 2, D/w a 2, bare b 2, bare c 3", "", "warn a"),
        ("D/w a 1, D/w a 3, bare b 1, bare c 3", "", ""),
        ("D/w a 3, D/w b 3", "zone=x", "fail b"),
        ("D/w a 2, D/w b 2", "zone=x", ""),
        ("bare a 4, bare b 4, bare c 4", "node=a", ""),
    ] {
        let found = found(&cluster, &workloads(&cluster, pods), question, FitElsewhere);
        assert_eq!(found, expected, "{pods} without {question}");
    }
}

#[test]
fn room_counts_only_on_a_node_that_admits_the_pod() {
    let cluster = cluster("a x -, b x -");
    let fits = |change: &dyn Fn(&mut Needs, &mut Capacity)| {
        let mut workloads = workloads(&cluster, "D/w a 1, D/w b 1");
        let mut needs = (*workloads.pods[0].needs).clone();
        change(&mut needs, workloads.capacity.get_mut("b").unwrap());
        let needs = Arc::new(needs);
        (workloads.pods.iter_mut()).for_each(|pod| pod.needs = needs.clone());
        found(&cluster, &workloads, "node=a", FitElsewhere)
            .find("fail")
            .is_none()
    };
    let taint = |effect: &str| Taint {
        key: "gpu".into(),
        effect: effect.into(),
        ..Taint::default()
    };
    let named = |name: &str| format!("name={name}").parse().unwrap();
    assert!(fits(
        &|_, node| node.taints = vec![taint("PreferNoSchedule")]
    ));
    assert!(!fits(&|_, node| node.taints = vec![taint("NoSchedule")]));
    assert!(fits(&|pod, node| {
        node.taints = vec![taint("NoSchedule")];
        pod.tolerations = vec![Toleration::default()];
    }));
    assert!(!fits(&|_, node| node.unschedulable = true));
    assert!(!fits(&|pod, _| pod.node_selector = named("a")));
    assert!(!fits(&|pod, _| pod.affinity = vec![named("a")]));
    assert!(fits(&|pod, _| pod.affinity = vec![named("a"), named("b")]));
    assert!(!fits(&|pod, _| pod.one_per_node = true));
    assert!(!fits(&|pod, _| pod.requests.extend([("gpu".into(), 1)])));
}

/// With pods of one size, packing is exact, so the rule must agree with plain counting.
#[test]
fn equal_pods_fit_exactly_when_the_other_nodes_have_as_many_free_places() {
    let mut random = fastrand::Rng::with_seed(1);
    let cluster = cluster("n0 x -, n1 x -, n2 x -, n3 x -");
    for _ in 0..200 {
        let on = [
            random.usize(1..=4),
            random.usize(..=4),
            4,
            random.usize(..=4),
        ];
        let pods = (0..4).flat_map(|node| vec![format!("D/w n{node} 1"); on[node]]);
        let workloads = workloads(&cluster, &pods.collect::<Vec<_>>().join(","));
        let found = found(&cluster, &workloads, "", FitElsewhere);
        assert_eq!(found.is_empty(), on.iter().sum::<usize>() <= 12, "{on:?}");
    }
}

#[test]
fn a_majority_on_one_node_or_on_spot_is_a_warning() {
    let cluster = cluster("a x -, b x -, s x - spot, t x - spot");
    for (kind, nodes, on_one_node, on_spot) in [
        ("Deployment", "a b", false, false),
        ("Deployment", "s", false, false),
        ("Deployment", "a a b", true, false),
        ("Deployment", "a a b b", false, false),
        ("Deployment", "a s t", false, false),
        ("Deployment", "s t", false, true),
        ("StatefulSet", "a s t", false, true),
        ("StatefulSet", "a b s", false, false),
        ("Job", "s s", false, false),
    ] {
        let pods: Vec<_> = nodes
            .split(' ')
            .map(|n| format!("{kind}/w {n} 0"))
            .collect();
        let workloads = workloads(&cluster, &pods.join(","));
        let warns = |rule| found(&cluster, &workloads, "", rule) == "warn shop/w";
        let found = (warns(MajorityNode), warns(MajoritySpot));
        assert_eq!(found, (on_one_node, on_spot), "{kind} on {nodes}");
    }
}

#[test]
fn the_first_rule_of_a_failure_policy_that_matches_an_eviction_decides() {
    let cluster = cluster("a x -");
    for (retries_left, policy, says) in [
        (6, vec![], Some("7 evictions would fail the Job")),
        (0, vec![], Some("one eviction")),
        (0, vec![(Ignore, DisruptionTarget)], None),
        (0, vec![(Ignore, ExitCodeIn(vec![137, 143]))], None),
        (
            1,
            vec![(Ignore, ExitCodeIn(vec![143]))],
            Some("2 evictions"),
        ),
        (1, vec![(Count, DisruptionTarget)], Some("2 evictions")),
        (
            0,
            vec![(FailJob, OtherCondition), (Ignore, DisruptionTarget)],
            None,
        ),
        (
            6,
            vec![
                (FailJob, ExitCodeNotIn(vec![1])),
                (Ignore, DisruptionTarget),
            ],
            Some("one"),
        ),
    ] {
        let mut workloads = workloads(&cluster, "Job/w a 0");
        let rule = |(action, on)| FailureRule { action, on };
        workloads.jobs = vec![Job {
            workload: workloads.pods[0].workload.clone().unwrap(),
            retries_left,
            failure_policy: policy.into_iter().map(rule).collect(),
            waived: Vec::new(),
        }];
        let report = check_all(&cluster, &workloads, &[]);
        let finding = report.findings.iter().find(|f| f.rule == JobEviction);
        assert_eq!(finding.is_some(), says.is_some(), "{workloads:?}");
        assert!(finding.is_none_or(|f| f.message.starts_with(says.unwrap())));
    }
}

#[test]
fn a_waiver_sets_aside_only_what_it_names() {
    let cluster = cluster("a x -, b y -");
    let mut workloads = workloads(&cluster, "D/w a 0, D/w a 0");
    for (waiver, covers) in [
        ("majority-node", true),
        (" Majority-Node=Shop/W", true),
        ("majority-node=shop/*", true),
        ("majority-node=shop/web", false),
        ("majority-node=bank/*", false),
        ("majority-spot", false),
    ] {
        let mut report = check_all(&cluster, &workloads, &[]);
        assert_eq!(report.waive(&waiver.parse().unwrap()), covers, "{waiver}");
        assert_eq!(
            report.status(MajorityNode),
            if covers { Pass } else { Warn }
        );
    }

    workloads.pods[1].waived = vec!["majority-nod".into()];
    let report = check_all(&cluster, &workloads, &[]);
    let finding = report.findings.last().unwrap();
    assert!(finding.message.contains("is it `majority-node`?"));
    workloads.pods[1].waived.push("MAJORITY-NODE".into());
    let report = check_all(&cluster, &workloads, &[]);
    assert_eq!(
        (report.status(MajorityNode), report.waived.len()),
        (Pass, 1)
    );
}

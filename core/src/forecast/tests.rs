//! Forecasts for a preemption of the node `here`, in a cluster that also has the node `there`.

use super::*;
use crate::replace::eligibility::Refusal;
use crate::selector::Labels;
use crate::time::Moment;
use crate::workloads::{
    Budget, Change, Lifecycle, Owner, Ownership, Quota, ServiceSpec, Strategy, TEMPLATE_HASH,
    Traits, Workload, WorkloadId, WorkloadPod,
};

struct Cluster {
    objects: Objects,
    nodes: Vec<Node>,
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

impl Cluster {
    fn new() -> Self {
        let node = |name: &str| Node {
            name: name.into(),
            ready: true,
            ..Node::default()
        };
        Self {
            objects: Objects {
                deployments: Some(Vec::new()),
                ..Objects::default()
            },
            nodes: vec![node("here"), node("there")],
        }
    }

    /// Adds a workload with a Service, and a Ready pod `APP-N` on each of these nodes.
    fn add(mut self, kind: &str, app: &str, nodes: &[&str]) -> Self {
        let labels = Labels::from([("app".to_owned(), app.to_owned())]);
        for (number, node) in nodes.iter().enumerate() {
            let mut pod = WorkloadPod {
                uid: format!("{app}-{number}").into(),
                name: format!("{app}-{number}").into(),
                node: (*node).into(),
                lifecycle: Lifecycle::Ready,
                traits: Traits {
                    namespace: "shop".into(),
                    labels: labels.clone(),
                    usage: vec![("pods".into(), 1000)].into(),
                    ownership: Ownership::Controlled(
                        Owner {
                            kind: kind.into(),
                            name: format!("{app}-hash"),
                            uid: app.into(),
                        }
                        .into(),
                    ),
                    ..Traits::default()
                }
                .into(),
                ..WorkloadPod::default()
            };
            pod.labels.insert(TEMPLATE_HASH.into(), "hash".into());
            self.objects.pods.push(PodFacts {
                pod,
                ..PodFacts::default()
            });
        }
        self.objects
            .services
            .apply_service(Change::Applied(ServiceSpec {
                namespace: "shop".into(),
                name: app.into(),
                selector: Some(labels.clone().into()),
                ..ServiceSpec::default()
            }));
        self.objects.deployments.as_mut().unwrap().push(Workload {
            id: WorkloadId {
                namespace: "shop".into(),
                name: app.into(),
                ..WorkloadId::default()
            },
            selector: labels.into(),
            replicas: nodes.len() as u32,
            ..Workload::default()
        });
        self
    }

    fn deployment(self, app: &str, nodes: &[&str]) -> Self {
        self.add("ReplicaSet", app, nodes)
    }

    fn budget(mut self, app: &str, healthy: u32, desired: u32) -> Self {
        self.objects.budgets.push(BudgetState {
            namespace: "shop".into(),
            budget: Budget {
                name: format!("budget-{}", self.objects.budgets.len()),
                selector: Some(format!("app={app}").parse().unwrap()),
                allowed: healthy.saturating_sub(desired),
            },
            current_healthy: healthy,
            desired_healthy: desired,
            always_allows_unready: false,
        });
        self
    }

    fn forecast(&self, notice: u64) -> Forecast {
        let all = self.objects.pods.iter().map(|facts| &facts.pod);
        let for_agent = |pod: &WorkloadPod| Pod {
            uid: pod.uid.as_str().into(),
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            labels: pod.labels.clone(),
            grace: secs(30),
            ready: pod.is_ready(),
            owner: pod.owner().map(|owner| owner.uid.clone()),
            of_deployment: pod.owner().is_some_and(|owner| owner.kind == "ReplicaSet"),
            ..Pod::default()
        };
        let pods: Vec<_> = all
            .filter(|pod| &*pod.node == "here")
            .map(for_agent)
            .collect();
        let question = Question {
            node: &self.nodes[0],
            pods: &pods,
            settings: Arc::default(),
            reason: Reason::SpotEviction,
            notice: secs(notice),
        };
        let now = Now {
            mono: Moment(1 << 32),
            wall: "2026-01-01T00:00:00Z".parse().unwrap(),
        };
        let mut forecaster = Forecaster::new(&self.objects, &self.nodes);
        forecaster.forecast(now, &question).unwrap()
    }
}

fn dark(forecast: &Forecast) -> Vec<&str> {
    forecast.dark.iter().map(|it| it.name.as_str()).collect()
}

fn stop(forecast: &Forecast, pod: &str) -> (u64, Option<u64>) {
    let row = forecast.report.pod_rows()[pod];
    (row.stopped_after.unwrap().as_secs(), row.record.grace)
}

#[test]
fn a_last_pod_is_replaced_first_unless_the_controller_would_refuse() {
    let mut cluster = Cluster::new()
        .deployment("recreated", &["here"])
        .deployment("alone", &["here"])
        .deployment("beyond-quota", &["here"])
        .deployment("spread", &["here", "there"]);
    cluster.objects.deployments.as_mut().unwrap()[0].strategy = Strategy::Recreate;
    let room_for_one = Quota {
        name: "pods".into(),
        room: vec![("pods".into(), 1000)],
        ..Quota::default()
    };
    cluster.objects.quotas.push(("shop".into(), room_for_one));
    let forecast = cluster.forecast(30);
    let expected = [
        Verdict::Released(Need::Gap),
        Verdict::Refused(Refusal::FullQuota("pods".into())),
        Verdict::Refused(Refusal::Recreate),
        Verdict::NotNeeded,
    ];
    assert_eq!(
        Vec::from_iter(forecast.replacements.values().cloned()),
        expected
    );
    assert_eq!(dark(&forecast), ["beyond-quota", "recreated"]);
    assert_eq!(stop(&forecast, "shop/alone-0"), (13, Some(14)));
    assert_eq!(stop(&forecast, "shop/spread-0").0, 1);
}

#[test]
fn a_replacement_needs_time_and_a_node() {
    let mut cluster = Cluster::new().deployment("web", &["here"]);
    cluster.objects.pods[0].ready_after = Some(secs(20));
    assert_eq!(dark(&cluster.forecast(30)), ["web"]);
    assert!(cluster.forecast(120).dark.is_empty());
    cluster.nodes[1].unschedulable = true;
    assert_eq!(cluster.forecast(120).dark[0].cause, Cause::NoOtherNode);
}

#[test]
fn a_pod_on_a_dead_node_keeps_no_service_up() {
    let mut cluster = Cluster::new().add("StatefulSet", "db", &["here", "there"]);
    assert!(cluster.forecast(30).dark.is_empty());
    cluster.nodes[1].ready = false;
    assert_eq!(dark(&cluster.forecast(30)), ["db"]);
}

#[test]
fn without_deployments_nothing_is_claimed_of_their_pods() {
    let mut cluster = Cluster::new().deployment("web", &["here"]);
    cluster.objects.deployments = None;
    let forecast = cluster.forecast(30);
    assert_eq!(forecast.replacements["shop/web-0"], Verdict::Unknown);
    assert!(forecast.dark.is_empty());
}

#[test]
fn a_budget_relents_for_a_replacement_and_is_otherwise_overridden() {
    let cluster = Cluster::new()
        .deployment("web", &["here"])
        .budget("web", 1, 1)
        .add("StatefulSet", "one", &["here"])
        .budget("one", 1, 1)
        .add("StatefulSet", "pair", &["here", "here"])
        .budget("pair", 2, 1);
    let in_time = |forecast: &Forecast| {
        let all = forecast.refusals.iter();
        Vec::from_iter(all.map(|(pod, it)| format!("{pod} {}", it.relents_in_time)))
    };
    let short = cluster.forecast(30);
    assert_eq!(
        in_time(&short),
        ["shop/one-0 false", "shop/pair-1 false", "shop/web-0 true"]
    );
    assert_eq!(stop(&short, "shop/one-0"), (7, Some(21)));
    assert_eq!(stop(&short, "shop/pair-1"), (13, Some(14)));
    let certain = Vec::from_iter(short.dark.iter().map(|it| it.cause.is_certain()));
    assert_eq!(
        (dark(&short), certain),
        (vec!["one", "pair"], vec![true, false])
    );

    let long = cluster.forecast(600);
    assert_eq!(
        in_time(&long),
        ["shop/one-0 false", "shop/pair-1 true", "shop/web-0 true"]
    );
    assert_eq!(dark(&long), ["one"]);
}

#[test]
fn only_the_evictions_that_the_api_server_would_refuse_are_refused() {
    let refused = |healthy, desired, always_allows_unready, budgets| {
        let mut cluster = Cluster::new().add("StatefulSet", "db", &["here"; 3]);
        for _ in 0..budgets {
            cluster = cluster.budget("db", healthy, desired);
        }
        cluster.objects.budgets[0].always_allows_unready = always_allows_unready;
        cluster.objects.pods[1].pod.lifecycle = Lifecycle::Failing;
        cluster.objects.pods[2].pod.lifecycle = Lifecycle::Starting;
        cluster.objects.pods[2].is_pending = true;
        Vec::from_iter(cluster.forecast(30).refusals.into_keys())
    };
    assert_eq!(refused(1, 1, false, 1), ["shop/db-0"]);
    assert_eq!(refused(1, 2, false, 1), ["shop/db-0", "shop/db-1"]);
    assert_eq!(refused(1, 2, true, 1), ["shop/db-0"]);
    assert_eq!(refused(9, 1, true, 2), ["shop/db-0", "shop/db-1"]);
}

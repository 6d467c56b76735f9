//! The replacer's state, and the pass that applies every rule.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::advice::{self, NodeAdvice};
use super::answers::Answers;
use super::case::Case;
use super::cleanup::{self, Drain};
use super::fleet::Fleet;
use super::messages::{Output, PodChange, PodWrite, Reply, Request};
use super::pacing::Pacer;
use super::pod_writes::PodWrites;
use super::problems::Problems;
use super::sweep::Sweep;
use super::{notify, release, survey, undecided};
use crate::protocol::{Holds, Node};
use crate::reconciler::{Observation, PodRef, PodStep, Ticket};
use crate::time::{Alarm, Moment, Now};
use crate::workloads::{Cache, Change, Failure, Known, PodQueries, Query, ServiceIndex, Uid};

/// The agent waits 1.2 s for the first answer, so a slow list delays that answer by this much at most.
const FIRST_ANSWER_BY: Duration = Duration::from_millis(300);
/// With time to pace, the agent waits 5 s, and a partial answer would let a whole workload go at once.
const PACED_ANSWER_BY: Duration = Duration::from_secs(4);
/// A released pod is put back if its workload cannot be read within this time, since that is always safe.
const CLEANUP_PATIENCE: Duration = Duration::from_secs(3);
/// A node is watched for this long after a write that may still land.
const LATE_WRITES: Duration = Duration::from_secs(10);
/// Passes are spaced by this much for each pod, so that a large wave cannot starve the acks.
const PAUSE_FOR_EACH_POD: Duration = Duration::from_micros(40);

/// Replaces the pods of draining nodes. Only the leader calls `reconcile`.
#[derive(Default)]
pub struct Replacer {
    cache: Cache,
    services: ServiceIndex,
    pod_queries: PodQueries,
    /// The queries that the replacer needs, and those that it keeps open for the impact's measurement.
    own_queries: BTreeSet<Query>,
    shared_queries: BTreeSet<Query>,
    /// The nodes whose pods are watched, by name.
    visits: BTreeMap<String, Visit>,
    writes: PodWrites,
    answers: Answers,
    pacer: Pacer,
    sweep: Sweep,
    problems: Problems,
    due: Option<Moment>,
    paused_until: Moment,
}

struct Visit {
    since: Moment,
    /// The pods that have had an Event which says why they are not replaced first, by UID.
    explained: BTreeSet<Uid>,
    held: usize,
}

impl Replacer {
    /// When `reconcile` should next be called.
    pub fn due(&self) -> Option<Moment> {
        self.due.map(|due| due.max(self.paused_until))
    }

    /// Puts off the next pass.
    pub fn rest_until(&mut self, moment: Moment) {
        self.paused_until = self.paused_until.max(moment);
    }

    pub fn held_pods(&self) -> usize {
        self.visits.values().map(|visit| visit.held).sum()
    }

    /// The caller then reports each Node with `node_changed`.
    pub fn start_leading(&mut self, now: Moment) {
        self.sweep = Sweep::after_election(now);
        self.due = Some(now);
    }

    pub fn stop_leading(&mut self, out: &mut Vec<Output>) {
        self.visits.clear();
        self.writes.clear_queue();
        self.answers.clear_queue();
        self.pacer = Pacer::default();
        self.pod_queries = PodQueries::default();
        self.due = None;
        self.watch(BTreeSet::new(), out);
    }

    /// There is no Node if it was deleted.
    pub fn node_changed(&mut self, now: Moment, node: Option<&Node>) {
        if let Some(node) = node.filter(|node| has_offer(node) || !node.holds.is_absent()) {
            self.visit(now, node.name.clone());
        }
        self.look_again(now);
    }

    fn visit(&mut self, now: Moment, node: String) {
        self.visits.entry(node).or_insert_with(|| Visit {
            since: now,
            explained: BTreeSet::new(),
            held: 0,
        });
    }

    fn look_again(&mut self, now: Moment) {
        if !self.visits.is_empty() {
            self.due = Some(now);
        }
    }

    /// Takes a reply, and returns the Node if it has one.
    pub fn receive(&mut self, now: Moment, reply: Reply, out: &mut Vec<Output>) -> Option<Node> {
        self.look_again(now);
        match reply {
            Reply::Service(change) => self.services.apply_service(change),
            Reply::Slice(change) => self.services.apply_slice(now, change),
            Reply::Watched(query, change) => {
                let activity = || format!("read {}", query.resource());
                match &change {
                    Change::Failed(failure) => self.problems.note(activity(), Some(failure), out),
                    // A role that may list but not watch fails after every list.
                    Change::Listed(_) => {}
                    _ => self.problems.note(activity(), None, out),
                }
                self.cache.apply(&query, change);
            }
            Reply::Swept(ticket, result) => {
                self.sweep.finish(now, ticket, result.is_ok());
                self.problems
                    .note("read pods".into(), result.as_ref().err(), out);
                for node in result.unwrap_or_default() {
                    self.visit(now, node);
                }
                self.due = Some(now);
            }
            Reply::Answered(ticket, result) => {
                self.answers.finish(now, ticket);
                let activity = "write lastcall/holds".into();
                self.problems.note(activity, result.as_ref().err(), out);
                return result.ok().map(|node| *node);
            }
            Reply::Written(ticket, result) => {
                let write = self.writes.finish(now, ticket, result.as_ref().err())?;
                self.written(now, write, result.as_ref().err(), out);
                self.cache.update_pod(*result.ok()??);
            }
        }
        None
    }

    fn written(
        &mut self,
        now: Moment,
        write: PodWrite,
        failure: Option<&Failure>,
        out: &mut Vec<Output>,
    ) {
        let (activity, step) = match write.change {
            PodChange::Release { .. } => ("patch pods", Some(PodStep::Released)),
            PodChange::PutBack(_) => ("patch pods", Some(PodStep::PutBack)),
            PodChange::Notify(_) => ("patch pods", None),
            PodChange::Delete => ("delete pods", Some(PodStep::Removed)),
        };
        self.problems.note(activity.into(), failure, out);
        match (failure, step) {
            (None, Some(step)) => out.push(observe(write.pod, step)),
            (Some(Failure::Other(_)), _) => self.writes.distrust_until(now + LATE_WRITES),
            _ => {}
        }
    }

    pub fn reconcile(
        &mut self,
        now: Now,
        fleet: &Fleet,
        tickets: &mut Ticket,
        out: &mut Vec<Output>,
    ) {
        let mut alarm = Alarm::new(now.mono);
        self.sweep.poll(&mut alarm, tickets, out);
        let survey = survey::take(
            self.visits.keys(),
            fleet,
            &self.cache,
            &self.services,
            &mut self.pod_queries,
        );
        let cases = &survey.cases;

        let releases = release::choose(cases, fleet, &self.cache, now.wall);
        for (case, refusal) in releases.refused {
            let visit = self.visits.get_mut(&*case.pod.node);
            if visit.is_some_and(|visit| visit.explained.insert(case.pod.uid.clone())) {
                let step = PodStep::NotReplaced(refusal.to_string());
                out.push(observe(case.pod.into(), step));
            }
        }
        let releasing = releases.chosen.iter().map(|case| case.pod.uid.as_str());
        let releasing = releasing
            .filter(|uid| self.writes.is_hopeful(uid))
            .collect();
        let mut advice =
            advice::by_node(cases, &releasing, &mut self.pacer, fleet, now, &mut alarm);

        // A pod that is told after its eviction never sees it, so notifications go first.
        let notifications = cases.iter().filter_map(notify::write);
        let released = cases.iter().filter(|case| case.pod.is_released());
        let endings = Vec::from_iter(released.filter_map(|case| {
            let since = self.visits.get(&*case.pod.node).map(|visit| visit.since);
            end_release(case, since.unwrap_or_default(), now, &mut alarm)
        }));
        let releases = releases.chosen.into_iter().filter_map(release::write);
        let writes = notifications.chain(releases).chain(endings);
        self.writes.queue(writes, &mut alarm);

        self.answers.clear_queue();
        let unfinished: BTreeSet<_> = cases.iter().map(|case| case.pod.node.as_str()).collect();
        let mut has_ended_a_visit = false;
        self.visits.retain(|name, visit| {
            let pods = self.cache.pods(&Query::PodsOnNode(name.into())).map(drop);
            let node = fleet.node(name);
            let is_done = !node.is_some_and(has_offer)
                && !pods.is_awaited()
                && !unfinished.contains(name.as_str())
                && self.writes.are_settled(&mut alarm);
            let advice = advice.remove(name.as_str()).unwrap_or_default();
            visit.held = advice.pods.values().filter(|it| it.hold.is_some()).count();
            let is_over = match node {
                None => is_done,
                Some(node) if is_done => self.answers.reconcile(node, None, &mut alarm),
                Some(node) => {
                    if let Some(holds) = answer(node, advice, pods, visit.since, &mut alarm) {
                        self.answers.reconcile(node, Some(holds), &mut alarm);
                    }
                    false
                }
            };
            if is_over {
                self.answers.forget(name);
                has_ended_a_visit = true;
            }
            !is_over
        });

        self.paused_until = now.mono + PAUSE_FOR_EACH_POD * cases.len() as u32;
        self.due = alarm.wake();
        if has_ended_a_visit {
            // One more pass closes that node's watches.
            self.due = Some(now.mono + Duration::from_millis(1));
        }
        let queries = survey.queries;
        self.send_queued(tickets, out);
        self.watch(queries, out);
    }

    /// Sends what the latest pass left waiting, as replies make room. The leader calls this between passes.
    pub fn send_queued(&mut self, tickets: &mut Ticket, out: &mut Vec<Output>) {
        self.writes.send_queued(tickets, out);
        self.answers.send_queued(tickets, out);
    }

    /// What the watches have delivered, and the choice of pod watches, for the impact's measurement to share.
    pub fn known(&mut self) -> (&Cache, &ServiceIndex, &mut PodQueries) {
        (&self.cache, &self.services, &mut self.pod_queries)
    }

    /// Keeps these queries open too, in place of those of the last call.
    pub fn also_watch(&mut self, queries: BTreeSet<Query>, out: &mut Vec<Output>) {
        self.shared_queries = queries;
        self.watch(self.own_queries.clone(), out);
    }

    fn watch(&mut self, own: BTreeSet<Query>, out: &mut Vec<Output>) {
        let queries = &own | &self.shared_queries;
        self.own_queries = own;
        if self.cache.keep_open(&queries) {
            out.push(Output::Request(Request::Watch(queries)));
        }
    }
}

fn has_offer(node: &Node) -> bool {
    node.notice.get().is_some_and(|it| it.pods.is_some())
}

fn observe(pod: PodRef, step: PodStep) -> Output {
    Output::Observe(Observation::Pod { pod, step })
}

/// The answer to the node's offer, unless it is worth waiting for a better one.
fn answer(
    node: &Node,
    mut advice: NodeAdvice,
    pods: Known<()>,
    since: Moment,
    alarm: &mut Alarm,
) -> Option<Holds> {
    let notice = node.notice.get().filter(|_| has_offer(node))?;
    let standing = node.holds.get().filter(|holds| holds.id == notice.id);
    let has_answer = standing.is_some_and(|holds| !undecided::is_in(holds));
    undecided::lift(&mut advice.pods);
    let is_reading = pods.is_awaited() || advice.is_partial;
    if is_reading && !has_answer && !alarm.reached(since + undecided::LONGEST) {
        undecided::hold(&mut advice.pods, notice.pods.as_ref()?);
    }
    let patience = notice
        .pace_until
        .map_or(FIRST_ANSWER_BY, |_| PACED_ANSWER_BY);
    let can_answer = match pods {
        Known::NotYet => !has_answer && alarm.reached(since + patience),
        // The agent need not wait for a controller that cannot help.
        Known::Forbidden => !has_answer,
        Known::Yes(()) => has_answer || !advice.is_partial || alarm.reached(since + patience),
    };
    can_answer.then(|| Holds {
        id: notice.id.clone(),
        pods: advice.pods,
    })
}

fn end_release(case: &Case, since: Moment, now: Now, alarm: &mut Alarm) -> Option<PodWrite> {
    let drain = Drain::of(case.pod, case.node, now, alarm);
    if case.knowledge.is_awaited() && !alarm.reached(since + CLEANUP_PATIENCE) {
        return None;
    }
    let workload = case.workload.filter(|_| case.is_complete());
    let is_replaced =
        workload.is_some_and(|it| cleanup::is_replaced(case.pod, &case.siblings, it.replicas));
    cleanup::write(case.pod, drain, is_replaced)
}

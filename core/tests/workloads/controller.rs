//! The controller's process: its watches, and how its requests are carried out.

use std::collections::{BTreeMap, BTreeSet};

use lastcall_core::config::LoadBalancer;
use lastcall_core::controller::{Action, ControllerState, Input, Patch, Patched, Role};
use lastcall_core::replace::{PodChange, PodWrite, Reply, Request};
use lastcall_core::selector::Selector;
use lastcall_core::time::Moment;
use lastcall_core::workloads::{Change, Failure, Object, Query, WorkloadPod};

use crate::pods::Pod;
use crate::world::{NAMESPACE, World, node_name, trace};

const TIMEOUT: u64 = 3000;

pub struct Controller {
    state: ControllerState,
    /// A number that tells this process from the earlier ones, whose replies are lost.
    epoch: u64,
    pub queries: BTreeSet<Query>,
    alarm: Option<u64>,
    /// Each watch delivers in order, but at its own pace. The permanent watches have no query.
    busy_until: BTreeMap<Option<Query>, u64>,
}

fn is_about(query: &Query, object: &Object) -> bool {
    match (query, object) {
        (Query::PodsOnNode(node), Object::Pod(pod)) => pod.node == *node,
        (Query::Pods { selector, .. }, Object::Pod(pod)) => {
            selector.parse::<Selector>().unwrap().matches(&pod.labels)
        }
        (Query::Deployments(_), Object::Workload(_))
        | (Query::Budgets(_), Object::Budget(_))
        | (Query::Quotas(_), Object::Quota(_)) => true,
        _ => false,
    }
}

/// The object as the query's watch delivers it.
fn view(query: &Query, object: &Object) -> Object {
    match (query, object.clone()) {
        (Query::Pods { .. }, Object::Pod(pod)) => Object::Pod(pod.into_relative()),
        (_, object) => object,
    }
}

impl World {
    pub fn start_controller(&mut self) {
        let epoch = self.next_number();
        self.controller = Some(Controller {
            state: ControllerState::new(Role::Cluster, LoadBalancer::default(), epoch),
            epoch,
            queries: BTreeSet::new(),
            alarm: None,
            busy_until: BTreeMap::new(),
        });
        let nodes = self
            .machines
            .iter()
            .filter_map(|it| it.node.clone())
            .collect();
        let services = self.deployments.iter().map(|it| it.service()).collect();
        let slices = (0..self.deployments.len())
            .map(|it| self.slice(it))
            .collect();
        for input in [
            Input::Nodes(nodes),
            Input::Replace(Reply::Service(Change::Listed(services))),
            Input::Replace(Reply::Slice(Change::Listed(slices))),
            Input::LeadUntil(Moment(u64::MAX)),
        ] {
            self.watch_controller(None, input);
        }
    }

    pub fn watch_controller(&mut self, query: Option<Query>, input: Input) {
        let soonest = self.now + self.latency();
        if let Some(controller) = &mut self.controller {
            let busy_until = controller.busy_until.entry(query).or_default();
            *busy_until = soonest.max(*busy_until);
            let (epoch, arrival) = (controller.epoch, *busy_until);
            self.at(arrival, move |world| world.tell_controller(epoch, input));
        }
    }

    /// Reports a pod's change or removal, and what follows from it for endpoints, budget and quota.
    pub fn publish_pod(&mut self, pod: &Pod) {
        let object = Object::Pod(self.for_controller(pod));
        if self.pods.contains_key(&pod.uid) {
            self.publish(object, Change::Applied);
        } else {
            self.publish(object, Change::Deleted);
        }
        let slice = Change::Applied(self.slice(pod.deployment));
        self.watch_controller(None, Input::Replace(Reply::Slice(slice)));
        if let Some(budget) = self.budget(pod.deployment) {
            self.publish(Object::Budget(budget.into()), Change::Applied);
        }
        if let Some(quota) = self.quota_status() {
            self.publish(Object::Quota(quota.into()), Change::Applied);
        }
    }

    pub fn publish_deployment(&mut self, deployment: usize) {
        let workload = self.deployments[deployment].as_workload();
        self.publish(Object::Workload(workload.into()), Change::Applied);
    }

    fn publish(&mut self, object: Object, change: fn(Object) -> Change<Object>) {
        let open = self.controller.iter().flat_map(|it| &it.queries);
        for query in Vec::from_iter(open.filter(|query| is_about(query, &object)).cloned()) {
            let reply = Reply::Watched(query.clone(), change(view(&query, &object)));
            self.watch_controller(Some(query), Input::Replace(reply));
        }
    }

    fn open_watches(&mut self, queries: BTreeSet<Query>) {
        let old = std::mem::replace(
            &mut self.controller.as_mut().unwrap().queries,
            queries.clone(),
        );
        let deployments = 0..self.deployments.len();
        let mut all = Vec::new();
        all.extend(
            self.pods
                .values()
                .map(|pod| Object::Pod(self.for_controller(pod))),
        );
        all.extend(
            self.deployments
                .iter()
                .map(|it| Object::Workload(it.as_workload().into())),
        );
        all.extend(deployments.filter_map(|it| Some(Object::Budget(self.budget(it)?.into()))));
        all.extend(self.quota_status().map(|quota| Object::Quota(quota.into())));
        for query in queries.difference(&old) {
            let list = all
                .iter()
                .filter(|it| is_about(query, it))
                .map(|it| view(query, it))
                .collect();
            let reply = Reply::Watched(query.clone(), Change::Listed(list));
            self.watch_controller(Some(query.clone()), Input::Replace(reply));
        }
    }

    fn process(&mut self, epoch: u64) -> Option<&mut Controller> {
        self.controller.as_mut().filter(|it| it.epoch == epoch)
    }

    fn tell_controller(&mut self, epoch: u64, input: Input) {
        let now = self.clock();
        if let Some(controller) = self.process(epoch) {
            controller.state.handle(now, input);
            self.poll_controller(epoch);
        }
    }

    fn poll_controller(&mut self, epoch: u64) {
        let now = self.clock();
        let controller = self.process(epoch).unwrap();
        let actions = controller.state.poll(now);
        let wake = controller.state.wake_at().map(|wake| wake.0);
        if let Some(wake) = wake.filter(|wake| controller.alarm.is_none_or(|alarm| *wake < alarm)) {
            controller.alarm = Some(wake);
            self.at(wake, move |world| {
                let controller = world.process(epoch);
                if controller.is_some_and(|it| it.alarm.take_if(|at| *at == wake).is_some()) {
                    world.poll_controller(epoch);
                }
            });
        }
        for action in actions {
            trace!(self, "controller > {action:?}");
            let is_write = matches!(action, Action::Replace(Request::Write(..)));
            self.perform(epoch, action);
            if is_write && self.is_unlucky() {
                return self.kill_controller();
            }
        }
    }

    fn perform(&mut self, epoch: u64, action: Action) {
        match action {
            Action::Replace(Request::Watch(queries)) => self.open_watches(queries),
            Action::Replace(Request::Sweep(ticket)) => {
                let serve = |world: &mut Self| {
                    let released = world.pods.values().filter(|pod| pod.released_for.is_some());
                    Ok(released
                        .filter_map(|pod| pod.machine.map(node_name))
                        .collect())
                };
                self.request(epoch, serve, move |nodes| {
                    Input::Replace(Reply::Swept(ticket, nodes))
                });
            }
            Action::Replace(Request::Write(ticket, write)) => {
                let sent = self.now;
                let serve = move |world: &mut Self| world.write_pod(*write, sent);
                self.request(epoch, serve, move |pod| {
                    Input::Replace(Reply::Written(ticket, pod))
                });
            }
            Action::Replace(Request::Answer {
                ticket,
                node,
                holds,
            }) => {
                let serve = move |world: &mut Self| {
                    let written =
                        world.change_node(machine_of(&node.name), |it| it.holds = holds.into());
                    written.map(Box::new).ok_or(Failure::Conflict)
                };
                self.request(epoch, serve, move |node| {
                    Input::Replace(Reply::Answered(ticket, node))
                });
            }
            Action::Patch {
                ticket,
                node,
                patch: Patch::Ack { ack, .. },
            } => {
                let machine = machine_of(&node);
                let serve = move |world: &mut Self| {
                    let written = world.change_node(machine, |node| node.ack = ack.into());
                    written.ok_or(Failure::Conflict)
                };
                self.request(epoch, serve, move |result| Input::Patched {
                    ticket,
                    node,
                    result: result.map_or(Patched::Failed("no answer".into()), Patched::Written),
                });
            }
            _ => {}
        }
    }

    /// An unlucky request times out. It may still be carried out, even after its timeout.
    fn request<T: 'static>(
        &mut self,
        epoch: u64,
        serve: impl FnOnce(&mut Self) -> Result<T, Failure> + 'static,
        into_input: impl FnOnce(Result<T, Failure>) -> Input + 'static,
    ) {
        if !self.is_unlucky() {
            return self.within(30, move |world| {
                let reply = into_input(serve(world));
                world.within(30, move |world| world.tell_controller(epoch, reply));
            });
        }
        if self.rng.bool() {
            self.within(TIMEOUT + 1500, move |world| drop(serve(world)));
        }
        let reply = into_input(Err(Failure::Other("timed out".into())));
        self.at(self.now + TIMEOUT, move |world| {
            world.tell_controller(epoch, reply)
        });
    }

    fn write_pod(
        &mut self,
        write: PodWrite,
        sent: u64,
    ) -> Result<Option<Box<WorkloadPod>>, Failure> {
        assert_eq!(write.pod.namespace, NAMESPACE);
        let uid = &write.pod.uid;
        let is_unchanged = |pod: &&Pod| write.resource_version == pod.version.to_string();
        let pod = self
            .pods
            .get(uid)
            .filter(is_unchanged)
            .ok_or(Failure::Conflict)?
            .clone();
        self.check_write(&pod, &write.change, self.now > sent + TIMEOUT);
        match write.change {
            PodChange::Release { notice, .. } => {
                self.change_pod(uid, |pod| pod.released_for = Some(notice))
            }
            PodChange::PutBack(_) => self.change_pod(uid, |pod| pod.released_for = None),
            PodChange::Notify(_) => panic!("no pod has asked to be notified"),
            PodChange::Delete => {
                self.delete_pod(uid);
                return Ok(None);
            }
        }
        Ok(Some(self.for_controller(&self.pods[uid]).into()))
    }
}

fn machine_of(node: &str) -> usize {
    node.trim_start_matches("node-").parse().unwrap()
}

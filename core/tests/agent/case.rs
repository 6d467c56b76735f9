//! What happens to one node. All times are milliseconds from the start of the case.

use std::time::Duration;

use jiff::Timestamp;
use lastcall_core::agent::{Input, Mode};
use lastcall_core::config::{Config, Settings};
use lastcall_core::pod::{Answer, Pod};
use lastcall_core::protocol::{AckResult, Node, Reason};
use lastcall_core::time::{Moment, Now};
use lastcall_core::warning::{Shutdown, Timing, Warning, Warnings};

pub const NEVER: u64 = u64::MAX / 4;
pub const HIGH: i32 = 1000;
pub const CRITICAL: i32 = 2_000_000_000;
const UPTIME: u64 = 3_600_000;

pub fn clock(ms: u64) -> Now {
    Now {
        mono: Moment(UPTIME + ms),
        wall: Timestamp::from_millisecond(1_800_000_000_000 + ms as i64).unwrap(),
    }
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub pod: Pod,
    /// From SIGTERM to its exit. The kubelet kills it when its grace is over.
    pub needs: u64,
    pub refused_until: u64,
    /// Its evictions get no answer.
    pub hangs: bool,
    /// Its evictions get this answer, and have no effect.
    pub lie: Option<Answer>,
    /// Its eviction puts a new pod of the same owner on this node.
    pub comes_back: bool,
}

pub fn pod(name: &str, priority: i32, grace_seconds: u64, needs: u64) -> Workload {
    let pod = Pod {
        uid: name.into(),
        namespace: "shop".into(),
        name: name.into(),
        workload: name.into(),
        priority,
        grace: Duration::from_secs(grace_seconds),
        ..Pod::default()
    };
    Workload {
        pod,
        needs,
        refused_until: 0,
        hangs: false,
        lie: None,
        comes_back: false,
    }
}

impl Workload {
    pub fn label(mut self, key: &str) -> Self {
        self.pod.labels.insert(key.into(), "yes".into());
        self
    }

    pub fn serving(self) -> Self {
        self.label("serving")
    }

    pub fn with_volume(mut self) -> Self {
        self.pod.claims.push(self.pod.name.clone());
        self
    }

    pub fn refused_until(mut self, ms: u64) -> Self {
        self.refused_until = ms;
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

/// An event of this type, for this VM alone.
pub fn event(kind: &str, not_before: u64) -> Warning {
    let reason = Reason::from_event_type(kind).unwrap_or(Reason::Unknown);
    let timing = Timing::At(clock(not_before).wall);
    let mut warning = Warning::new(format!("{kind}-id"), reason, timing);
    warning.can_approve = true;
    warning.wording.kind = kind.into();
    warning
}

pub fn started(kind: &str) -> Warning {
    let mut warning = event(kind, 0);
    warning.timing = Timing::Started;
    warning.wording.status = "Started".into();
    let restarts = matches!(warning.reason, Reason::Reboot | Reason::Redeploy);
    warning.lingers_for = restarts.then_some(Duration::from_mins(15));
    warning
}

#[derive(Clone, Debug)]
pub enum Cue {
    Input(Input),
    /// Another writer changes the Node.
    Edit(fn(&mut Node)),
    Schedule(Workload),
    ListPods,
    /// The kubelet writes its own view of each pod's `Ready`.
    KubeletSync,
    /// A list that was read before anything happened arrives.
    StaleList,
    /// A new agent, which hears of the Node and the pods after this long.
    Restart(u64),
    Reboot,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub settings: Settings,
    pub mode: Mode,
    pub node: Node,
    pub pods: Vec<Workload>,
    /// How long after a new notice the controller answers.
    pub ack: (u64, AckResult),
    pub latency: u64,
    /// From a pod's end until its volume is no longer in use.
    pub unmount: u64,
    pub task_time: u64,
    /// Every write to the Node is refused.
    pub read_only_node: bool,
    /// Every write to a pod's readiness is refused.
    pub read_only_pods: bool,
    /// Claims can be looked up.
    pub readable_claims: bool,
    /// A world slower than any real one, in which not even a kill ends a pod.
    pub immortal: bool,
    pub cues: Vec<(u64, Cue)>,
}

impl Case {
    pub fn new(config: &str, pods: impl IntoIterator<Item = Workload>) -> Self {
        Self {
            settings: Config::parse(config.as_bytes(), "case").unwrap().base(),
            mode: Mode::Live,
            node: Node {
                name: "node".into(),
                uid: "node-uid".into(),
                resource_version: "1".into(),
                ..Node::default()
            },
            pods: pods.into_iter().collect(),
            ack: (0, AckResult::Down),
            latency: 0,
            unmount: 0,
            task_time: 1000,
            read_only_node: false,
            read_only_pods: false,
            readable_claims: false,
            immortal: false,
            cues: Vec::new(),
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn at(self, ms: u64, cue: Cue) -> Self {
        self.with(|case| case.cues.push((ms, cue)))
    }

    pub fn input(self, ms: u64, input: Input) -> Self {
        self.at(ms, Cue::Input(input))
    }

    /// One good reply from IMDS.
    pub fn imds(self, ms: u64, events: impl IntoIterator<Item = Warning>) -> Self {
        let reply = Warnings {
            list: events.into_iter().collect(),
            ..Warnings::default()
        };
        self.input(ms, Input::Warnings(reply))
    }

    pub fn preempt(self, deadline: u64) -> Self {
        self.imds(0, [event("Preempt", deadline)])
    }

    pub fn shutdown(self, ms: u64, deadline: u64) -> Self {
        self.input(ms, Input::Shutdown(Shutdown::Pending(clock(deadline).mono)))
    }

    pub fn no_shutdown(self, ms: u64) -> Self {
        self.input(ms, Input::Shutdown(Shutdown::NotPending))
    }

    pub fn ack_after(self, ms: u64) -> Self {
        self.with(|case| case.ack.0 = ms)
    }
}

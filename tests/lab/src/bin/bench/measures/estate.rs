//! What the users of a mixed estate lose when a Spot node goes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lab::estate::{Impact, Machine, Site, Workload};
use lab::{Estate, Process, millis, secs};
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use crate::figures::{Figures, Panel, Row, Samples, Unit};

const NOTICE: Duration = secs(30);
const SECOND_NOTICE_AFTER: Duration = secs(3);
/// Each tool's notice comes this long after the last one's, so that their bursts of requests do not meet.
const STAGGER: Duration = secs(15);
/// A workload that is not whole by this time counts as whole then.
const WATCHED: Duration = secs(60);
const WHOLE_LATER_BY: f64 = 1.5;
const DARKER_BY: f64 = 1.0;

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
enum Tool {
    Lastcall,
    Kubectl,
    /// The agent of another release, from `BENCH_BASELINE`.
    Baseline(PathBuf),
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// All of its pods are on the node that gets the notice.
    Doomed,
    /// It has one pod on that node, and one on each of two others.
    Spread,
    /// As `Doomed`, and its replacements go to a node whose own notice comes a little later.
    DoomedTwice,
}

struct Case {
    title: &'static str,
    workload: Workload,
    place: Place,
    /// It is a Deployment that may be released, and that starts within 12 s.
    is_promised: bool,
}

fn cases() -> Vec<Case> {
    let timed =
        |workload: Workload, starts, needs| workload.starts(secs(starts)).needs(secs(needs));
    let app = |name, replicas| timed(Workload::deployment(name, replicas), 8, 1);
    let budgeted = |name| app(name, 2).budget(json!({"minAvailable": 1}));
    let dns = budgeted("dns").priority_class("system-cluster-critical");
    let ingress = app("ingress", 1).local().priority(1000).needs(secs(5));
    let recreate = app("recreate", 1).spec(json!({"strategy": {"type": "Recreate"}}));
    let db = timed(Workload::stateful_set("db", 1), 8, 3).disk();
    let job = timed(Workload::job("job", 1), 0, 20);
    use Place::{Doomed, DoomedTwice, Spread};
    [
        ("One replica", app("sole", 1), Doomed, true),
        (
            "One replica that starts in 12 s",
            app("slow", 1).starts(secs(12)),
            Doomed,
            true,
        ),
        ("Two replicas on the node", app("pair", 2), Doomed, true),
        (
            "Two on the node, `minAvailable: 1`",
            budgeted("budgeted"),
            Doomed,
            true,
        ),
        ("The same, at critical priority", dns, Doomed, true),
        (
            "The budgeted pair, and a second notice",
            budgeted("twice"),
            DoomedTwice,
            true,
        ),
        ("An ingress behind a `Local` Service", ingress, Doomed, true),
        (
            "Three replicas on three nodes",
            app("spread", 3).spread(),
            Spread,
            true,
        ),
        ("One replica with `Recreate`", recreate, Doomed, false),
        ("A StatefulSet of one, with a disk", db, Doomed, false),
        ("A Job that needs 20 s to stop", job, Doomed, false),
    ]
    .map(|(title, workload, place, is_promised)| Case {
        title,
        workload,
        place,
        is_promised,
    })
    .into()
}

pub async fn run(binary: &Path, repeats: usize) -> Figures {
    let baseline = std::env::var_os("BENCH_BASELINE").map(|path| Tool::Baseline(path.into()));
    let tools: Vec<_> = [Tool::Lastcall, Tool::Kubectl]
        .into_iter()
        .chain(baseline)
        .collect();
    let cases = cases();
    let mut runs = Runs::default();
    for _ in 0..repeats {
        let estate = Estate::start(binary, json!({})).await;
        let trials =
            (tools.iter().enumerate()).map(|(n, tool)| Trial::new(&estate, n, tool, &cases));
        let trials = futures_util::future::join_all(trials).await;
        let impacts = trials.iter().zip(0..).map(async |(trial, n)| {
            sleep(secs(1) + STAGGER * n).await;
            trial.run(&cases).await
        });
        for (tool, impacts) in tools
            .iter()
            .zip(futures_util::future::join_all(impacts).await)
        {
            runs.0.entry(tool.clone()).or_default().push(impacts);
        }
    }
    runs.figures(&cases)
}

/// One tool's copy of the estate.
struct Trial {
    tool: Tool,
    site: Site,
    doomed: Arc<Machine>,
    second: Arc<Machine>,
}

impl Trial {
    async fn new(estate: &Estate, number: usize, tool: &Tool, cases: &[Case]) -> Self {
        let site = estate.site(&format!("site-{number}")).await;
        let (doomed, spare, _) = tokio::join!(site.spare(), site.spare(), site.spare());
        // The taint keeps all but one workload off the node of the second notice.
        let taint = json!({"key": "lab/second", "effect": "NoSchedule"});
        let second = (site.spare_with(|node| node.set(json!({"spec": {"taints": [taint]}})))).await;
        let placed = cases.iter().map(|case| {
            let workload = case.workload.clone();
            match case.place {
                Place::Doomed => workload.prefer(&doomed).prefer(&spare),
                Place::Spread => workload,
                Place::DoomedTwice => (workload.prefer(&doomed).prefer(&second))
                    .pod_spec(json!({"tolerations": [taint]})),
            }
        });
        site.run(placed).await;
        for machine in [&doomed, &second] {
            match tool {
                Tool::Lastcall => drop(machine.start_agent().await),
                Tool::Baseline(binary) => {
                    let command = machine.agent_command(binary, &json!({}));
                    machine.start_agent_as(command).await;
                }
                Tool::Kubectl => {}
            }
        }
        let tool = tool.clone();
        Self {
            tool,
            site,
            doomed,
            second,
        }
    }

    async fn run(&self, cases: &[Case]) -> Vec<Impact> {
        // `NotBefore` is rounded up to a second, which would give the agents more time than kubectl.
        let past = jiff::Timestamp::now().subsec_millisecond() as u64;
        sleep(millis((1970 - past) % 1000)).await;
        let since = Instant::now();
        let evict = async |machine: &Machine, at: Instant| {
            sleep_until(at.into()).await;
            let _kubectl = self.give_notice(machine);
            machine.power_off_at(at + NOTICE).await;
        };
        tokio::join!(
            evict(&self.doomed, since),
            evict(&self.second, since + SECOND_NOTICE_AFTER)
        );
        let impacts = || {
            cases
                .iter()
                .map(|case| self.site.impact(&case.workload.name, since))
        };
        while impacts().any(|impact| impact.whole_after.is_none()) && since.elapsed() < WATCHED {
            sleep(millis(500)).await;
        }
        impacts().collect()
    }

    /// kubectl is started at once. An agent has to find the event by polling.
    fn give_notice(&self, machine: &Machine) -> Option<Process> {
        if self.tool == Tool::Kubectl {
            return Some(machine.kubectl_drain());
        }
        machine.preempt(NOTICE);
        None
    }
}

/// For each tool and each repeat, the impact on each case.
#[derive(Default)]
struct Runs(BTreeMap<Tool, Vec<Vec<Impact>>>);

impl Runs {
    fn samples(&self, tool: &Tool, unit: Unit, value: impl Fn(&[Impact]) -> f64) -> Samples {
        let mut samples = Samples::new(unit);
        self.0[tool].iter().for_each(|run| samples.add(value(run)));
        samples
    }

    fn figures(&self, cases: &[Case]) -> Figures {
        let mut figures = Figures::default();
        for (index, case) in cases.iter().enumerate() {
            figures.rows.push(self.row(index, case));
        }
        let clean = |tool| {
            self.samples(tool, Unit::Count, |run| {
                run.iter().map(|i| i.clean as f64).sum()
            })
        };
        let killed = |tool| {
            self.samples(tool, Unit::Count, |run| {
                run.iter().map(|i| i.killed as f64).sum()
            })
        };
        let exits = |tool| format!("{} clean, {} killed", clean(tool), killed(tool));
        let peers = || self.0.keys().skip(1);
        let named: Vec<_> = peers()
            .map(|tool| format!("{}: {}", tool.name(), exits(tool)))
            .collect();
        figures.rows.push(Row {
            measure: "The estate's exits".into(),
            lastcall: exits(&Tool::Lastcall),
            peers: named.join(". "),
            target: "No fewer clean than a peer, and no more killed".into(),
            met: peers().all(|tool| {
                clean(&Tool::Lastcall).median() >= clean(tool).median()
                    && killed(&Tool::Lastcall).max() <= killed(tool).min()
            }),
        });

        let dark = |run: &[Impact]| {
            let promised = run.iter().zip(cases).filter(|(_, case)| case.is_promised);
            promised.map(|(impact, _)| impact.dark.as_secs_f64()).sum()
        };
        let bar = |tool: &Tool| (tool.name().into(), self.samples(tool, Unit::Seconds, dark));
        figures.panels.push(Panel {
            title: "Time with no ready endpoint, summed over 8 Deployments".into(),
            bars: vec![bar(&Tool::Lastcall), bar(&Tool::Kubectl)],
        });
        figures
    }

    fn row(&self, index: usize, case: &Case) -> Row {
        let seconds = |tool, time: fn(&Impact) -> Option<Duration>| {
            let value = |run: &[Impact]| time(&run[index]).unwrap_or(WATCHED).as_secs_f64();
            self.samples(tool, Unit::Seconds, value)
        };
        let dark = |tool| seconds(tool, |impact| Some(impact.dark));
        let whole = |tool| seconds(tool, |impact| impact.whole_after);
        let cell = |tool| format!("dark {}, whole after {}", dark(tool), whole(tool));
        let (ours, theirs) = (&Tool::Lastcall, &Tool::Kubectl);
        let (target, met) = if case.is_promised {
            let in_time = whole(ours).median() <= whole(theirs).median() + WHOLE_LATER_BY;
            let target = format!("Never dark, and whole at most {WHOLE_LATER_BY} s later");
            (target, dark(ours).max() == 0.0 && in_time)
        } else {
            let met = dark(ours).median() <= dark(theirs).median() + DARKER_BY;
            (format!("At most {DARKER_BY} s darker"), met)
        };
        let peers = self.0.keys().skip(1);
        let peers: Vec<_> = peers
            .map(|tool| format!("{}: {}", tool.name(), cell(tool)))
            .collect();
        Row {
            measure: case.title.into(),
            lastcall: cell(ours),
            peers: peers.join(". "),
            target,
            met,
        }
    }
}

impl Tool {
    fn name(&self) -> &'static str {
        match self {
            Self::Lastcall => "lastcall",
            Self::Kubectl => "kubectl drain",
            Self::Baseline(_) => "baseline",
        }
    }
}

//! `lastcall rehearse`: a real drain by the running agent and controller, on a made-up notice.

mod gaps;
mod impact;
mod overrides;

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use lastcall_core::protocol::{self, Ack, AckResult, Marks, Node, Notice, Outcome, Reason, Source};
use lastcall_core::text::{printable, span};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use self::gaps::Meter;
use self::impact::Impact;
use self::overrides::Refusals;
use super::{ClusterArgs, Output, Verdict, print, report, say};
use crate::kubernetes::nodes::{self, WireNode};
use crate::kubernetes::server_clock::ServerClock;
use crate::kubernetes::watch::{self as feed, Change, Scope};
use crate::kubernetes::{ApiError, Kube};
use crate::os::signals;

/// How long an agent may take to report that it has seen the notice. After that, none is running.
const PICK_UP: Duration = Duration::from_secs(10);
/// How long past the deadline the outcome may take to come.
const OVERTIME: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The Node to drain
    node: String,
    /// How much notice to give
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = super::parse_duration)]
    notice: Duration,
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
    /// How to print the result. Progress goes to standard error
    #[arg(long, short, value_enum, default_value_t, ignore_case = true)]
    output: Output,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// What this command has seen of the drain so far.
struct Rehearsal {
    notice: Notice,
    marked: Instant,
    ack: Option<SeenAck>,
    refusals: Refusals,
    /// The lines of progress already printed. Each update of the Node repeats the earlier ones.
    shown: BTreeSet<String>,
}

/// The controller's word that the node is out of its load balancers.
struct SeenAck {
    ack: Ack,
    /// The time from marking the Node until this command saw the ack.
    after: Duration,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let kube = args.cluster.connect().await?;
    let name = super::node_name(&args.node);
    let read = async || {
        nodes::get(&kube, name)
            .await
            .with_context(|| format!("cannot read the Node {name:?}"))
    };
    let node = read().await?;
    // The agent and the controller judge the deadline by their clocks, not by this machine's.
    let read_clock = async || {
        ServerClock::read(&kube)
            .await
            .context("cannot read the cluster's time")
    };
    check_is_free(&node, read_clock().await?.now())?;
    let forecast = impact::predict(&kube, name, args.notice).await;
    if !args.yes && !confirm(&node.name, args.notice)? {
        say("Nothing was done.");
        return Ok(Verdict::Fine);
    }
    let services = forecast.iter().flat_map(|it| it.services.clone());
    let mut meter = Meter::start(&kube, services.collect()).await;
    let mut signals = signals::Listener::new()?;
    // The question may have been open for long, and a laptop may have slept meanwhile.
    let clock = read_clock().await?;
    let node = read().await?;
    let now = clock.now();
    let id = protocol::new_id(&mut fastrand::Rng::new());
    let deadline = now.checked_add(args.notice)?;
    let mut notice = Notice::new(id, Source::Rehearsal, Reason::SpotEviction, deadline);
    notice.started = Some(now);
    notice.expires = Some(deadline.checked_add(protocol::SYNTHETIC_LINGER)?);
    let mut rehearsal = Rehearsal {
        notice,
        marked: Instant::now(),
        ack: None,
        refusals: Refusals::default(),
        shown: BTreeSet::new(),
    };
    let marks = Marks {
        cordon: true,
        ..Marks::default()
    };
    let mark = |node: &Node| {
        check_is_free(node, clock.now()).ok()?;
        protocol::mark(node, rehearsal.notice.clone(), &marks)
    };
    let cut_short = match nodes::update(&kube, &node, mark).await {
        Ok(marked) if !rehearsal.is_on(&marked) => {
            return check_is_free(&marked, clock.now()).map(|()| Verdict::Finding);
        }
        Ok(_) => tokio::select! {
            result = rehearsal.follow(&kube, name, args.notice) => result.err(),
            _ = signals.next() => Some("interrupted".into()),
        },
        Err(error) if error.status.is_some() => return Err(error).context("cannot mark the Node"),
        // The request got no answer, so the Node may have been marked all the same.
        Err(error) => Some(error.to_string()),
    };

    let followed = rehearsal.marked.elapsed();
    // The node is restored first, since a pod may have nowhere else to go.
    let restored = rehearsal.restore(&kube, name).await;
    match &restored {
        Ok(true) => say(
            "The node is restored. Where it was taken out of a load balancer, it returns after `restoreAfter`.",
        ),
        Ok(false) => {}
        Err(error) => say(&format!(
            "Cannot restore the node: {error}. The notice expires by itself {} after its deadline.",
            span(protocol::SYNTHETIC_LINGER)
        )),
    }
    if cut_short.is_none() {
        tokio::select! {
            () = meter.await_recovery() => {}
            _ = signals.next() => {}
        }
    }
    let real = forecast.as_ref().map(|forecast| &forecast.report);
    let overridden = real.map(|real| rehearsal.refusals.overridden(real, followed));
    let impact = Impact {
        forecast: forecast.as_ref(),
        gaps: meter.gaps(),
        doubt: meter.failure(),
        overridden: overridden.unwrap_or_default(),
    };
    print(&match args.output {
        Output::Table => rehearsal.text(cut_short.as_deref()) + &impact.text(),
        Output::Json => {
            let mut result = rehearsal.json(name, cut_short.as_deref(), restored == Ok(true));
            impact.add_to(&mut result);
            format!("{result:#}\n")
        }
    });
    let acked = rehearsal
        .ack
        .as_ref()
        .is_none_or(|seen| seen.ack.result != AckResult::Failed);
    if rehearsal.outcome() == Some(Outcome::Clean) && acked && restored.is_ok() {
        Ok(Verdict::Fine)
    } else {
        Ok(Verdict::Finding)
    }
}

/// Refuses a Node that has a notice in force, since a rehearsal must never replace one.
fn check_is_free(node: &Node, now: Timestamp) -> anyhow::Result<()> {
    let name = &node.name;
    match node.notice.get() {
        _ if node.notice.is_absent() => Ok(()),
        Some(notice) if notice.is_expired(now) => Ok(()),
        Some(notice) => bail!(
            "{name} already has a notice ({}, from {}); rehearse when that is over",
            notice.reason,
            notice.source
        ),
        None => bail!("{name} has a notice that cannot be read; run `lastcall restore {name}`"),
    }
}

fn confirm(node: &str, notice: Duration) -> anyhow::Result<bool> {
    say(&format!(
        "This really evicts the pods of {node}, on {} of notice, and has the controller take it out of any load balancers.",
        span(notice)
    ));
    say(&format!(
        "Budgets are respected, and the node is restored afterwards. `lastcall plan {node}` shows the pods."
    ));
    let _ = write!(std::io::stderr(), "Go on? [y/N] ");
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer)? == 0 {
        bail!("there is no one to confirm it; pass --yes");
    }
    Ok(matches!(
        answer.trim().to_ascii_lowercase().as_str(),
        "y" | "yes"
    ))
}

impl Rehearsal {
    /// Whether the notice on `node` is this rehearsal's.
    fn is_on(&self, node: &Node) -> bool {
        node.notice.get().is_some_and(|n| n.id == self.notice.id)
    }

    fn outcome(&self) -> Option<Outcome> {
        self.notice.progress.as_ref()?.outcome
    }

    /// Shows the drain until it has an outcome. An error says why it has none.
    async fn follow(&mut self, kube: &Kube, name: &str, notice: Duration) -> Result<(), String> {
        self.show(format!("marked {name}"));
        let (sender, mut changes) = mpsc::unbounded_channel();
        let (_always, urgent) = watch::channel(true);
        let scope = Scope {
            urgent: Some(urgent),
            ..Scope::fields(format!("metadata.name={name}"))
        };
        let watching =
            feed::run::<WireNode>(kube.clone(), scope, move |change| drop(sender.send(change)));
        tokio::pin!(watching);
        while self.outcome().is_none() {
            let (limit, why) = match self.notice.progress {
                None => (
                    PICK_UP,
                    format!(
                        "no agent took up the notice; check that one runs on {name}, not in a dry run, and that its settings drain on a Preempt"
                    ),
                ),
                Some(_) => (notice + OVERTIME, "the agent reported no outcome".into()),
            };
            let change = tokio::select! {
                Some(change) = changes.recv() => change,
                () = &mut watching => continue,
                () = sleep_until(self.marked + limit) => return Err(why),
            };
            match change {
                Change::Applied(node) => self.see(&node)?,
                Change::Listed(nodes) => self.see(nodes.first().ok_or("the Node was deleted")?)?,
                Change::Deleted(_) => return Err("the Node was deleted".into()),
                Change::Failed(error) => self.show(error.to_string()),
            }
        }
        Ok(())
    }

    /// Prints what is new on `node`. An error says why the rehearsal cannot go on.
    fn see(&mut self, node: &Node) -> Result<(), String> {
        self.notice = match node.notice.get() {
            Some(notice) if self.is_on(node) => notice.clone(),
            Some(other) => {
                return Err(format!(
                    "it gave way to a notice from {} ({})",
                    other.source, other.reason
                ));
            }
            None => return Err("someone removed the notice".into()),
        };
        if let Some(ack) = node.ack.get().filter(|ack| ack.id == self.notice.id) {
            let why = ack.message.as_ref().map(|why| format!(" ({why})"));
            self.show(format!("ack: {}{}", ack.result, why.unwrap_or_default()));
            if self
                .ack
                .as_ref()
                .is_none_or(|seen| seen.ack.result != ack.result)
            {
                self.ack = Some(SeenAck {
                    ack: ack.clone(),
                    after: self.marked.elapsed(),
                });
            }
        }
        for item in self.notice.progress.clone().unwrap_or_default().items {
            let name = &item.name;
            self.refusals.see(&item);
            if item.asked_ms.is_some() {
                self.show(format!("phase {}", item.phase));
            }
            match (item.grace, &item.note) {
                (Some(grace), _) => {
                    self.show(format!("  {name} is stopping, with {grace}s of grace"))
                }
                (None, Some(note)) => self.show(format!("  {name}: {note}")),
                (None, None) => {}
            }
            if item.ending.is_some() {
                self.show(format!("  {name} ended: {}", item.verdict()));
            }
        }
        Ok(())
    }

    fn show(&mut self, line: String) {
        if !self.shown.contains(&line) {
            say(&format!("{:>6}  {line}", span(self.marked.elapsed())));
            self.shown.insert(line);
        }
    }

    /// Returns whether this rehearsal's notice was still there to remove.
    async fn restore(&self, kube: &Kube, name: &str) -> Result<bool, ApiError> {
        let node = nodes::get(kube, name).await?;
        let ours = |node: &Node| protocol::restore(node).filter(|_| self.is_on(node));
        let after = nodes::update(kube, &node, ours).await?;
        Ok(self.is_on(&node) && after.notice.is_absent())
    }

    fn text(&self, cut_short: Option<&str>) -> String {
        let mut text = match &self.notice.progress {
            Some(progress) => report::happened(&self.notice, progress.items.iter(), &[]),
            None => String::new(),
        };
        if let Some(omitted @ 1..) = self.notice.progress.as_ref().map(|p| p.omitted) {
            text +=
                &format!("{omitted} more did not fit in the notice; the agent's log has them.\n");
        }
        if let Some(SeenAck { ack, after }) = &self.ack {
            text += &format!(
                "From mark to ack: {} ms ({}).\n",
                after.as_millis(),
                ack.result
            );
        }
        text.extend(
            cut_short.map(|why| format!("The rehearsal was cut short: {}.\n", printable(why))),
        );
        text
    }

    fn json(&self, node: &str, cut_short: Option<&str>, restored: bool) -> Value {
        json!({
            "node": node,
            "outcome": self.outcome(),
            "cutShort": cut_short,
            "ack": self.ack.as_ref().map(|seen| &seen.ack),
            "markToAckMs": self.ack.as_ref().map(|seen| seen.after.as_millis()),
            "restored": restored,
            "notice": self.notice,
        })
    }
}

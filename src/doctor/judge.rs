//! Turns facts into findings, each with its fix. This module does no I/O.

use std::path::Path;
use std::time::Duration;

use lastcall_core::config::{EventAction, RecoveryMode, Settings};
use lastcall_core::fence::known_vm;
use lastcall_core::text::span;

use super::facts::{ApiFacts, ClusterFacts, Facts, HostFacts, ImdsFacts, RequestedFacts, Unusable};
use super::finding::{DoctorFinding, FindingKind, Severity};
use crate::os::linux::inhibit_delay::DROP_IN;
use crate::os::linux::logind::LogindState;

/// If `shutdownDelay` is not set, a shutdown should still get the time that a Spot eviction gives.
const LEAST_DELAY: Duration = Duration::from_secs(30);
/// The first systemd whose `/sbin/poweroff` honours delay locks when root runs it. Azure shuts a VM
/// down with that command.
const HONOURS_LOCK: u32 = 251;

#[derive(Default)]
struct Findings(Vec<DoctorFinding>);

impl Findings {
    fn add(&mut self, kind: FindingKind, detail: impl Into<String>, fix: impl Into<String>) {
        self.0.push(DoctorFinding {
            kind,
            detail: detail.into(),
            fix: fix.into(),
        });
    }
}

/// Returns every finding: the problems first, and then the notes.
pub fn judge(facts: &Facts, settings: &Settings) -> Vec<DoctorFinding> {
    let mut found = Findings(judge_requested(&facts.on_request));
    if let Some(why) = &facts.config_error {
        found.add(
            FindingKind::ConfigInvalid,
            why,
            "correct the file; `lastcall config` checks it, and with --values a chart's values",
        );
    }
    let api = match &facts.cluster {
        Some(ClusterFacts::Reached(api)) => Some(&**api),
        _ => None,
    };
    imds(&mut found, &facts.imds, api);
    if settings.events.shutdown.action == EventAction::Drain {
        shutdown(&mut found, &facts.host, settings);
    }
    if settings.events.preempt.action == EventAction::Ignore {
        found.add(
            FindingKind::PreemptIgnored,
            "a Spot eviction starts no drain here",
            "unless that is meant, remove `events.preempt.action` from the config and the VM's tags",
        );
    }
    tasks(&mut found, &facts.host);
    let mut phases = settings.phases.iter();
    let has_tasks = phases.any(|phase| !phase.units.is_empty() || !phase.commands.is_empty());
    match &facts.cluster {
        Some(facts) => cluster(&mut found, facts, settings),
        None if !has_tasks => {
            found.add(
                FindingKind::NothingToStop,
                "no phase has units or commands, so a drain stops nothing",
                "list them under `phases` in the config",
            );
        }
        None => {}
    }
    found.0.sort_by_key(|finding| finding.kind);
    found.0
}

/// The findings about Azure, the webhooks and the node groups.
pub fn judge_requested(facts: &RequestedFacts) -> Vec<DoctorFinding> {
    let mut found = Findings::default();
    if let Some(azure) = &facts.azure {
        azure_access(&mut found, &azure.access_problems);
        for (pool, result) in &azure.pools {
            if let Err(why) = result {
                found.add(
                    FindingKind::PoolUnwritable,
                    format!("no node can be taken out of the pool {pool}: {why}"),
                    "do as that message says, or leave the pool out with `loadBalancer.pools`",
                );
            }
        }
    }
    for (index, result) in facts.webhooks.iter().flatten().enumerate() {
        if let Err(why) = result {
            found.add(
                FindingKind::WebhookFailing,
                format!("a test message to webhooks[{index}] failed: {why}"),
                "correct its URL and format, and let this process reach it",
            );
        }
    }
    for group in &facts.unused_groups {
        found.add(
            FindingKind::GroupUnused,
            format!("the node group {group} applies to no Node"),
            "unless its pool is empty for now, compare its `matchLabels` with `kubectl get nodes --show-labels`",
        );
    }
    found.0
}

fn azure_access(found: &mut Findings, problems: &[String]) {
    if !problems.is_empty() {
        found.add(
            FindingKind::AzureAccessMissing,
            format!(
                "nodes may stay in their load balancers: {}",
                problems.join(". Also, ")
            ),
            "grant what is named; docs/load-balancer.md has the role and the identity",
        );
    }
}

/// Whether the cluster's facts, taken alone, show no problem.
pub fn cluster_is_fine(facts: &ClusterFacts, settings: &Settings) -> bool {
    let mut found = Findings::default();
    cluster(&mut found, facts, settings);
    found
        .0
        .iter()
        .all(|finding| finding.kind.severity() == Severity::Note)
}

fn imds(found: &mut Findings, imds: &ImdsFacts, api: Option<&ApiFacts>) {
    if let Some(why) = &imds.events_error {
        found.add(
            FindingKind::ImdsUnreachable,
            format!("no eviction or maintenance will be heard of: {why}"),
            "run on an Azure VM, on the host's network, with no firewall rule against IMDS; a VM's first request can take two minutes",
        );
    }
    let provider_id = api.and_then(|api| api.node.as_ref()?.provider_id.as_deref());
    match (&imds.vm_name, provider_id.and_then(crate::cloud::azure::events::vm_name_in)) {
        (Some(Err(why)), None) => found.add(
            FindingKind::VmNameUnknown,
            format!("this VM's events cannot be told from its neighbours': {why}"),
            "make instance metadata reachable, or give the Node an Azure providerID",
        ),
        (Some(Ok(name)), Some(of_node)) if !name.eq_ignore_ascii_case(&of_node) => found.add(
            FindingKind::VmNameMismatch,
            format!("this VM is {name}, but the Node's providerID names {of_node}, so the wrong node may be drained"),
            "set --node or NODE_NAME to this VM's own Node",
        ),
        _ => {}
    }
    for problem in &imds.ignored_tags {
        found.add(
            FindingKind::TagIgnored,
            problem,
            "correct or remove that tag",
        );
    }
}

fn shutdown(found: &mut Findings, host: &HostFacts, settings: &Settings) {
    match &host.logind {
        Ok(logind) => {
            locks(found, logind);
            delay(found, host, logind.limit, settings.shutdown_delay);
        }
        Err(why) => found.add(
            FindingKind::BusUnreachable,
            format!("a shutdown will not wait for a drain: {why}"),
            "start dbus and systemd-logind on the host; a pod needs /run/dbus, uid 0 and the AppArmor profile Unconfined",
        ),
    }

    let version = host.systemd_version.as_deref().and_then(major_version);
    let Some(version) = version.filter(|version| *version < HONOURS_LOCK && !host.has_hold) else {
        return;
    };
    let fix = match &host.hold_error {
        Some(why) => format!(
            "let the agent make a unit that holds such a shutdown ({why}), or move to systemd {HONOURS_LOCK} or later"
        ),
        None => "start the agent, as root, which makes a unit that holds such a shutdown".into(),
    };
    if host
        .poweroff_command
        .as_ref()
        .is_some_and(|command| command.contains("systemctl"))
    {
        found.add(
            FindingKind::HostRestartUnheld,
            format!("systemd {version} ignores the lock when Azure restarts the VM; only the Reboot event before it starts a drain"),
            fix,
        );
    } else {
        found.add(
            FindingKind::SystemdTooOld,
            format!("systemd {version} ignores the lock when Azure stops or restarts the VM"),
            fix,
        );
    }
}

fn locks(found: &mut Findings, logind: &LogindState) {
    let holds = |who: &str| logind.lock_holders.iter().any(|holder| holder == who);
    if !holds("lastcall") && !logind.shutting_down {
        found.add(
            FindingKind::LockNotHeld,
            "lastcall holds no delay lock, so a shutdown will not wait for it",
            "start the agent, as root and without --dry-run; if it runs, its log says why logind refuses",
        );
    }
    if holds("kubelet") {
        found.add(
            FindingKind::KubeletGracefulShutdown,
            "in a shutdown the kubelet stops pods too, on its own fixed timetable and before the load balancer knows",
            "remove shutdownGracePeriod, shutdownGracePeriodCriticalPods and shutdownGracePeriodByPodPriority from the kubelet's config",
        );
    }
}

fn delay(found: &mut Findings, host: &HostFacts, limit: Duration, configured: Option<Duration>) {
    let wanted = configured.unwrap_or(LEAST_DELAY);
    if limit >= wanted {
        return;
    }
    let in_force = host
        .limit_file
        .as_ref()
        .filter(|winner| winner.limit == limit);
    let source = in_force.map_or(String::new(), |w| format!(", set by {}", w.file.display()));
    let outranks = |file: &Path| {
        let ours = Path::new(DROP_IN);
        file.file_name() >= ours.file_name() && file != ours
    };
    let fix = match (in_force, &host.raise_error) {
        (Some(winner), _) if outranks(&winner.file) => {
            format!(
                "raise or remove InhibitDelayMaxSec in {}",
                winner.file.display()
            )
        }
        (_, Some(why)) => why.clone(),
        _ if configured.is_none() => "set `shutdownDelay: 90s` in the config".into(),
        _ => "start the agent, which raises it; if it runs, its log says why it cannot".into(),
    };
    let detail = format!(
        "a shutdown waits {}{source}, and not {}",
        span(limit),
        span(wanted)
    );
    found.add(FindingKind::DelayTooShort, detail, fix);
}

fn tasks(found: &mut Findings, host: &HostFacts) {
    for Unusable { name, why } in &host.bad_units {
        found.add(
            FindingKind::UnitMissing,
            format!("{name} cannot be stopped: {why}"),
            "install the unit, or correct its name in the config",
        );
    }
    for Unusable { name, why } in &host.bad_commands {
        found.add(
            FindingKind::CommandUnrunnable,
            format!("{name} cannot run: {why}"),
            "give the full path of an executable file, and each argument as an item of its own",
        );
    }
    if let Some(why) = &host.state_error {
        found.add(
            FindingKind::StateUnwritable,
            format!("a restarted agent would forget what it had stopped: {why}"),
            "create that directory, or set STATE_DIRECTORY; lastcall.service does both",
        );
    }
}

fn cluster(found: &mut Findings, cluster: &ClusterFacts, settings: &Settings) {
    match cluster {
        ClusterFacts::Reached(api) => inside_cluster(found, api, settings),
        ClusterFacts::Unreachable { why } => found.add(
            FindingKind::ApiUnreachable,
            format!("no pod can be stopped: {why}"),
            "check the kubeconfig and the route to the API server; on a plain VM, pass --standalone",
        ),
        ClusterFacts::NoSuchNode { name } => found.add(
            FindingKind::NodeNotFound,
            format!("the cluster has no Node named {name:?}"),
            "set --node or NODE_NAME to this node's name in `kubectl get nodes`",
        ),
    }
}

fn inside_cluster(found: &mut Findings, api: &ApiFacts, settings: &Settings) {
    if !api.denied.is_empty() {
        found.add(
            FindingKind::PermissionMissing,
            format!("this identity may not {}", api.denied.join(", ")),
            "grant that in its RBAC role; the chart's lastcall-agent role has it all",
        );
    }
    if let Some(why) = &api.mark_refusal {
        found.add(
            FindingKind::MarkRefused,
            format!("the Node cannot be cordoned or marked: {why}"),
            "allow that change in the policy named, or drop `taint` or the `extraLabels` entry; a kubelet's identity may not taint",
        );
    }
    if settings.ack.required
        && let Some(Err(why)) = &api.controller
    {
        found.add(
            FindingKind::NoController,
            format!("every drain will wait for an ack in vain: {why}"),
            "start `lastcall controller`, or set `ack: {required: false}`",
        );
    }
    if let Some(why) = &api.label_refusal {
        found.add(
            FindingKind::LabelsRefused,
            format!("a drain cordons the Node and writes its notice, but can add no label or taint: {why}"),
            "none is needed, unless another tool watches the draining label, or the config asks for a label, a taint or fencing",
        );
    }
    azure_access(found, &api.azure_problems);
    other_drainers(found, api);
    if settings.recovery.mode == RecoveryMode::Fence {
        fencing(found, api);
    }
}

fn other_drainers(found: &mut Findings, api: &ApiFacts) {
    let label = |key: &str| api.node.as_ref()?.labels.get(key);
    let is_aks = label("kubernetes.azure.com/cluster").is_some();
    if is_aks {
        found.add(
            FindingKind::AksAutoDrain,
            "AKS also drains this node on Preempt and Redeploy. A pod that it reaches first stops out of priority order, and without waiting for its replacement or the load balancer",
            "AKS has no switch for that. Its evictions respect a PodDisruptionBudget, so give one to each workload that must wait",
        );
    }
    if is_aks && label("karpenter.sh/capacity-type").is_some_and(|kind| kind == "spot") {
        found.add(
            FindingKind::KarpenterRepair,
            "on AKS's Spot signal, node auto-provisioning deletes every pod here at once, with 1s of grace and past its budget",
            "let pods that need their grace tolerate the taint karpenter.sh/disrupted, which Karpenter then leaves to lastcall; or run them in an ordinary Spot node pool",
        );
    }
    if api.kured {
        found.add(
            FindingKind::Kured,
            "kured drains this node before its own reboots, in no set order and before the load balancer knows",
            "limit kured's own drain with --drain-pod-selector; the pods that it leaves get lastcall's drain at the shutdown",
        );
    }
}

fn fencing(found: &mut Findings, api: &ApiFacts) {
    if !api.fence_problems.is_empty() {
        found.add(
            FindingKind::FenceRightsMissing,
            format!(
                "no node can be fenced: {}",
                api.fence_problems.join(". Also, ")
            ),
            "grant what is named; the controller looks again within 30s",
        );
    }
    if let Some(node) = api.node.as_ref().filter(|node| known_vm(node).is_none()) {
        found.add(
            FindingKind::FenceVmUnknown,
            "this node cannot be fenced, since the controller has not seen its VM running on this boot",
            format!(
                "a new node needs a moment; otherwise the FenceProblem Events of `kubectl describe node {}` say why",
                node.name
            ),
        );
    }
}

/// Reads the first number of a version such as `252.22-1~deb12u1`, `v255-25.azl3` or `systemd 219`.
fn major_version(version: &str) -> Option<u32> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    numbers.find(|part| !part.is_empty())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_distributions_write_them() {
        let versions = ["249.11-0ubuntu3.12", "v255-25.azl3", "systemd 219", "git"];
        let expected = [Some(249), Some(255), Some(219), None];
        assert_eq!(versions.map(major_version), expected);
    }
}

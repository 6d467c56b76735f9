//! The findings about the cloud and its metadata service.

use lastcall_core::config::{Approve, LoadBalancerMode, RecoveryMode, Settings};
use lastcall_core::protocol::Node;

use super::Findings;
use crate::cloud::Cloud;
use crate::doctor::facts::{ApiFacts, ImdsFacts};
use crate::doctor::finding::FindingKind;

pub(super) fn metadata(found: &mut Findings, imds: &ImdsFacts, api: Option<&ApiFacts>) {
    if let Some(why) = &imds.events_error {
        found.add(
            FindingKind::ImdsUnreachable,
            format!("an eviction or maintenance may go unheard: {why}"),
            format!("check that the cloud is {}, or set --cloud; run on the host's network, with no firewall rule against the metadata service; on Azure a VM's first request can take two minutes", imds.cloud),
        );
    }
    let provider_id = api.and_then(|api| api.node.as_ref()?.provider_id.as_deref());
    match (&imds.vm_name, provider_id.and_then(|id| imds.cloud.vm_name_in(id))) {
        (Some(Err(why)), None) => found.add(
            FindingKind::VmNameUnknown,
            format!("this VM's name and tags are unknown, and on Azure its events cannot be told from its neighbours': {why}"),
            "make instance metadata reachable, or give the Node a providerID",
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

/// One config may serve several clouds, so a setting that has no effect here is only a note.
pub(super) fn azure_only_settings(found: &mut Findings, cloud: Cloud, settings: &Settings) {
    let approvals = |settings: &Settings| {
        let events = &settings.events;
        [
            &events.preempt,
            &events.terminate,
            &events.reboot,
            &events.redeploy,
            &events.freeze,
        ]
        .map(|policy| policy.approve)
    };
    let mut chosen = approvals(settings)
        .into_iter()
        .zip(approvals(&Settings::default()));
    let features = [
        (
            "`approve`",
            chosen.any(|(set, default)| set != default && set != Approve::Never),
        ),
        (
            "`loadBalancer.mode: adminState`",
            settings.load_balancer.mode == LoadBalancerMode::AdminState,
        ),
        (
            "`recovery.mode: fence`",
            settings.recovery.mode == RecoveryMode::Fence,
        ),
    ];
    let unmet = Vec::from_iter(features.iter().filter(|it| it.1).map(|it| it.0));
    if cloud != Cloud::Azure && !unmet.is_empty() {
        found.add(
            FindingKind::NeedsAzure,
            format!("the cloud is {cloud}, so drains go on without what needs Azure: {}", unmet.join(", ")),
            "none is needed; `loadBalancer.mode: excludeLabel` takes a node out of load balancers on any cloud",
        );
    }
}

pub(super) fn is_gke(node: &Node) -> bool {
    node.labels.contains_key("cloud.google.com/gke-nodepool")
}

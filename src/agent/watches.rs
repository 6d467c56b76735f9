//! The three watches of an agent: its Node, its pods, and the load-balanced Services.

use std::collections::BTreeMap;

use lastcall_core::agent::Input;
use tokio::sync::watch::Receiver;

use super::health::Dependency;
use super::inbox::Inbox;
use crate::kubernetes::Kube;
use crate::kubernetes::nodes::WireNode;
use crate::kubernetes::pods::{self, WirePod};
use crate::kubernetes::services::{LOAD_BALANCERS, WireService};
use crate::kubernetes::watch::{self, Change, Scope};

/// Starts the watches. While `urgent` is true, a watch that is quiet lists again.
pub fn start(kube: &Kube, node: &str, urgent: Receiver<bool>, inbox: &Inbox) {
    let scope = |fields| Scope {
        urgent: Some(urgent.clone()),
        ..Scope::fields(fields)
    };
    let own_node = scope(format!("metadata.name={node}"));
    tokio::spawn(watch_node(
        kube.clone(),
        own_node,
        node.into(),
        inbox.clone(),
    ));
    tokio::spawn(watch_pods(
        kube.clone(),
        scope(pods::on_node(node)),
        inbox.clone(),
    ));
    tokio::spawn(watch_services(kube.clone(), inbox.clone()));
}

async fn watch_node(kube: Kube, scope: Scope, name: String, inbox: Inbox) {
    let mut reporter = inbox.health_reporter("reading the Node", Dependency::Node);
    let missing = format!(
        "there is no Node named {name:?}; set --node or NODE_NAME to a name from `kubectl get nodes`"
    );
    watch::run::<WireNode>(kube, scope, |change| {
        let input = match change {
            Change::Listed(mut nodes) => Input::NodeListed(nodes.pop()),
            Change::Applied(node) => Input::Node(node),
            Change::Deleted(node) => {
                inbox.input(Input::NodeInPlaceOf {
                    uid: node.uid,
                    found: None,
                });
                return reporter.report(Err(format!("the Node {name} has been deleted")));
            }
            Change::Failed(error) => return reporter.report(Err(error.to_string())),
        };
        let exists = !matches!(input, Input::NodeListed(None));
        inbox.input(input);
        reporter.report(if exists { Ok(()) } else { Err(missing.clone()) });
    })
    .await;
}

async fn watch_pods(kube: Kube, scope: Scope, inbox: Inbox) {
    let mut reporter = inbox.health_reporter("reading pods", Dependency::Pods);
    watch::run::<WirePod>(kube, scope, |change| match change {
        Change::Listed(pods) => {
            inbox.input(Input::PodsListed(pods));
            reporter.report(Ok(()));
        }
        Change::Applied(pod) => inbox.input(Input::Pod(pod)),
        Change::Deleted(pod) => inbox.input(Input::PodDeleted(pod)),
        Change::Failed(error) => {
            inbox.input(Input::PodsUnknown(error.to_string()));
            reporter.report(Err(error.to_string()));
        }
    })
    .await;
}

async fn watch_services(kube: Kube, inbox: Inbox) {
    let mut reporter = inbox.health_reporter("reading Services", Dependency::Services);
    let mut serving = BTreeMap::new();
    watch::run::<WireService>(kube, Scope::fields(LOAD_BALANCERS), |change| {
        match change {
            Change::Listed(all) => {
                serving = all
                    .into_iter()
                    .filter_map(|s| Some((s.uid, s.serving?)))
                    .collect();
            }
            Change::Applied(service) => {
                serving.remove(&service.uid);
                serving.extend(service.serving.map(|pods| (service.uid, pods)));
            }
            Change::Deleted(service) => {
                serving.remove(&service.uid);
            }
            Change::Failed(error) => return reporter.report(Err(error.to_string())),
        }
        inbox.input(Input::Serving(serving.values().cloned().collect()));
        reporter.report(Ok(()));
    })
    .await;
}

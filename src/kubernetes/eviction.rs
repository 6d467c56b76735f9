//! Evicts and deletes pods, and sorts the API server's answers.

use std::time::Duration;

use http::Method;
use lastcall_core::pod::{Answer, PodTermination};
use lastcall_core::text::segment;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::client::{ApiError, Kube};

/// This is the API server's own limit. Giving up sooner would spend a budget and stop no pod.
const EVICT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a delete waits for the condition that should come before it.
const CONDITION_WAIT: Duration = Duration::from_secs(1);

pub async fn evict(kube: &Kube, pod: &PodTermination) -> Answer {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": delete_options(pod),
    });
    let path = path(pod) + "/eviction";
    answer(
        kube.with_timeout(EVICT_TIMEOUT)
            .post(&path, &eviction)
            .await,
    )
}

/// Deletes the pod, whatever its PodDisruptionBudget says. At most two of its requests are open.
pub async fn delete(kube: &Kube, pod: &PodTermination) -> Answer {
    let mut condition = Box::pin(set_disruption_target(kube, pod));
    let is_late = timeout(CONDITION_WAIT, &mut condition).await.is_err();
    let options = delete_options(pod);
    let path = path(pod);
    let mut delete = Box::pin(kube.send(Method::DELETE, &path, "application/json", Some(&options)));
    // A late condition is still of use, so it goes on beside the delete.
    tokio::select! {
        reply = &mut delete => answer(reply),
        () = condition, if is_late => answer(delete.await),
    }
}

/// Without this condition, a Job counts the pod against its backoff limit.
async fn set_disruption_target(kube: &Kube, pod: &PodTermination) {
    let patch = json!({
        "metadata": {"uid": pod.uid},
        "status": {"conditions": [{
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "TerminationByLastcall",
            "message": "The node is going away, and the pod could not be evicted.",
            "lastTransitionTime": format!("{:.0}", jiff::Timestamp::now()),
        }]},
    });
    let path = path(pod) + "/status";
    let strategic = "application/strategic-merge-patch+json";
    let reply = kube.send::<IgnoredAny>(Method::PATCH, &path, strategic, Some(&patch));
    if let Some(error) = reply.await.err().filter(|error| !error.is_not_found()) {
        tracing::warn!(pod = pod.name, "cannot set DisruptionTarget: {error}");
    }
}

fn path(pod: &PodTermination) -> String {
    let namespace = segment(&pod.namespace);
    format!("/api/v1/namespaces/{namespace}/pods/{}", segment(&pod.name))
}

fn delete_options(pod: &PodTermination) -> Value {
    json!({"gracePeriodSeconds": pod.grace.as_secs(), "preconditions": {"uid": pod.uid}})
}

fn answer(reply: Result<IgnoredAny, ApiError>) -> Answer {
    let Err(error) = reply else {
        return Answer::Accepted;
    };
    let by_budget = error.causes.iter().any(|cause| cause == "DisruptionBudget");
    // The bare word would not do, since messages quote the pod's name.
    let by_webhook = error.message.contains("admission webhook \"");
    match error.status {
        _ if by_budget => Answer::Refused("its disruption budget allows no eviction now".into()),
        _ if by_webhook => Answer::Refused(error.to_string()),
        _ if error.is_not_found() => Answer::NotFound,
        // Evictions that collide on a budget give 409 as well.
        Some(409) if error.message.contains("UID") => Answer::NotFound,
        Some(500) if error.message.contains("more than one PodDisruptionBudget") => {
            Answer::Refused(error.message)
        }
        Some(400 | 403 | 422) => Answer::Refused(error.to_string()),
        _ => Answer::Failed(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer_to(status: u16, message: &str, names_object: bool) -> Answer {
        answer(Err(ApiError {
            status: Some(status),
            message: message.into(),
            causes: vec![],
            names_object,
        }))
    }

    #[test]
    fn only_the_api_server_can_say_that_a_pod_is_not_there() {
        assert_eq!(
            answer_to(404, "pods \"a\" not found", true),
            Answer::NotFound
        );
        assert_eq!(
            answer_to(409, "the UID in the precondition", true),
            Answer::NotFound
        );
        for (status, message) in [
            (404, "404 page not found"),
            (409, "pods \"my-webhook\": the object has been modified"),
        ] {
            assert!(matches!(
                answer_to(status, message, false),
                Answer::Failed(_)
            ));
        }
    }

    #[test]
    fn a_webhook_that_is_down_has_refused_nothing() {
        let down = answer_to(500, "failed calling webhook \"guard\": timeout", false);
        assert!(matches!(down, Answer::Failed(_)));
        let denial = answer_to(404, "admission webhook \"guard\" denied the request", false);
        assert!(matches!(denial, Answer::Refused(_)));
    }
}

//! A stand-in kubelet for tests with no VM. It runs nothing: it writes the statuses that a kubelet
//! would, and records when each pod was asked to stop.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::{self, Api, JSON, path_of};
use crate::objects::{claims, volume_name};
use crate::task::{self, Task};
use crate::wait::{eventually, millis, secs};

/// Pod annotation: the milliseconds from the start of its containers until it is Ready.
pub const STARTS: &str = "lab/starts-ms";
/// Pod annotation: the milliseconds from SIGTERM to a clean exit.
pub const NEEDS: &str = "lab/needs-ms";
/// Pod annotation: the milliseconds from the pod's removal until its volumes leave `volumesInUse`.
pub const UNMOUNT: &str = "lab/unmount-ms";
/// Node annotation: the controller manager attaches the node's disks.
pub const CONTROLLER_ATTACHES: &str = "volumes.kubernetes.io/controller-managed-attach-detach";

/// One pod's stop, as the node saw it.
#[derive(Clone, Debug)]
pub struct Stop {
    pub name: String,
    pub uid: String,
    /// When SIGTERM would have been sent.
    pub asked: Instant,
    /// In seconds, from the first request. Like a real kubelet, this one ignores later ones.
    pub grace: u64,
    /// The reason of the `DisruptionTarget` condition: `EvictionByEvictionAPI` for an eviction.
    pub disruption: Option<String>,
    pub ended: Option<Instant>,
    /// 0, or 137 if the grace period ran out.
    pub exit_code: Option<i32>,
    pub unmounted: Option<Instant>,
}

pub struct Kubelet {
    state: Arc<State>,
    watch: Mutex<Option<Task>>,
}

struct State {
    api: Api,
    node_path: String,
    stops: Mutex<Vec<Stop>>,
    ignored: Mutex<Vec<String>>,
    stalled: tokio::sync::watch::Sender<bool>,
    volumes: tokio::sync::Mutex<Vec<String>>,
}

impl Kubelet {
    pub fn start(api: &Api, node: &str) -> Self {
        let state = Arc::new(State {
            api: api.clone(),
            node_path: format!("/api/v1/nodes/{node}"),
            stops: Mutex::default(),
            ignored: Mutex::default(),
            stalled: tokio::sync::watch::Sender::new(false),
            volumes: tokio::sync::Mutex::default(),
        });
        let shared = Arc::clone(&state);
        let mut workers = HashMap::new();
        let watch = api.watch(
            &format!("/api/v1/pods?fieldSelector=spec.nodeName={node}"),
            move |event, pod| {
                let state = Arc::clone(&shared);
                if state
                    .ignored
                    .lock()
                    .unwrap()
                    .contains(&text(&pod["metadata"]["name"]))
                {
                    return;
                }
                let stopping =
                    event == "DELETED" || pod["metadata"]["deletionTimestamp"].is_string();
                if !stopping && pod["status"]["phase"] != "Pending" {
                    return;
                }
                let uid = text(&pod["metadata"]["uid"]);
                if stopping {
                    // A pod that is stopped while it starts never becomes Ready.
                    workers.remove(&(uid.clone(), false));
                }
                // One start and one stop for each pod, however often it changes.
                workers.entry((uid, stopping)).or_insert_with(|| {
                    if stopping {
                        task::spawn(state.stop(pod))
                    } else {
                        task::spawn(state.run(pod))
                    }
                });
            },
        );
        Self {
            state,
            watch: Mutex::new(Some(watch)),
        }
    }

    /// Writes nothing more, as if its machine had lost power. Its record of stops stays.
    pub fn halt(&self) {
        self.watch.lock().unwrap().take();
    }

    /// Neither starts nor stops a pod of this name, as if its sandbox were stuck.
    pub fn ignore(&self, pod: &str) {
        self.state.ignored.lock().unwrap().push(pod.into());
    }

    /// While this is on, no new pod becomes Ready.
    pub fn stall_starts(&self, stalled: bool) {
        self.state.stalled.send_replace(stalled);
    }

    /// Every stop so far, in the order asked.
    pub fn stops(&self) -> Vec<Stop> {
        let mut stops = self.state.stops.lock().unwrap().clone();
        stops.sort_by_key(|stop| stop.asked);
        stops
    }

    /// The first stop of a pod of this name.
    pub fn stop_of(&self, pod: &str) -> Option<Stop> {
        self.stops().into_iter().find(|stop| stop.name == pod)
    }

    pub async fn wait_asked(&self, pod: &str, bound: Duration) -> Stop {
        eventually(
            &format!("pod {pod} to be asked to stop"),
            bound,
            async || self.stop_of(pod),
        )
        .await
    }

    pub async fn wait_ended(&self, pod: &str, bound: Duration) -> Stop {
        let ended = async || self.stop_of(pod).filter(|stop| stop.ended.is_some());
        eventually(&format!("pod {pod} to end"), bound, ended).await
    }
}

impl State {
    async fn run(self: Arc<Self>, pod: Value) {
        static NEXT_ADDRESS: AtomicU32 = AtomicU32::new(0x0af5_0001);
        self.set_volumes(&pod, true).await;
        self.wait_attached(&pod).await;
        let address = std::net::Ipv4Addr::from(NEXT_ADDRESS.fetch_add(1, Ordering::Relaxed));
        let state = json!({"running": {"startedAt": api::now()}});
        let running = |ready| {
            let mut status = status(&pod, "Running", ready, &state);
            status["podIP"] = address.to_string().into();
            status
        };
        let starts = annotated(&pod, STARTS);
        if !starts.is_zero() || *self.stalled.borrow() {
            tokio::join!(self.write_status(&pod, running(false)), sleep(starts));
        }
        drop(self.stalled.subscribe().wait_for(|stalled| !stalled).await);
        self.write_status(&pod, running(true)).await;
    }

    /// Waits for the pod's disks, on a Node that leaves attaching to the controller manager.
    async fn wait_attached(&self, pod: &Value) {
        for claim in claims(pod) {
            let name = volume_name(&text(&pod["metadata"]["namespace"]), claim);
            loop {
                let (_, node) = (self.api)
                    .request("GET", &self.node_path, JSON, &Value::Null)
                    .await;
                let is_managed = node["metadata"]["annotations"][CONTROLLER_ATTACHES] == "true";
                let attached = node["status"]["volumesAttached"].as_array();
                if !is_managed || attached.is_some_and(|all| all.iter().any(|v| v["name"] == name))
                {
                    break;
                }
                sleep(millis(200)).await;
            }
        }
    }

    async fn stop(self: Arc<Self>, pod: Value) {
        let grace = pod["metadata"]["deletionGracePeriodSeconds"]
            .as_u64()
            .unwrap_or(0);
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let disruption =
            conditions.find(|c| c["type"] == "DisruptionTarget" && c["status"] == "True");
        let index = {
            let mut stops = self.stops.lock().unwrap();
            stops.push(Stop {
                name: text(&pod["metadata"]["name"]),
                uid: text(&pod["metadata"]["uid"]),
                asked: Instant::now(),
                grace,
                disruption: disruption.map(|condition| text(&condition["reason"])),
                ended: None,
                exit_code: None,
                unmounted: None,
            });
            stops.len() - 1
        };

        // A Pending pod has no container to wait for.
        let has_started = pod["status"]["phase"] != "Pending";
        let needs = annotated(&pod, NEEDS) * u32::from(has_started);
        sleep(needs.min(secs(grace))).await;
        let (code, reason, phase) = if needs <= secs(grace) {
            (0, "Completed", "Succeeded")
        } else {
            (137, "Error", "Failed")
        };
        {
            let stop = &mut self.stops.lock().unwrap()[index];
            (stop.ended, stop.exit_code) = (Some(Instant::now()), Some(code));
        }
        let ended =
            json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": api::now()}});
        self.write_status(&pod, status(&pod, phase, false, &ended))
            .await;
        let options =
            json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
        self.send("DELETE", &path_of(&pod), JSON, options).await;

        if claims(&pod).next().is_some() {
            sleep(annotated(&pod, UNMOUNT)).await;
            self.stops.lock().unwrap()[index].unmounted = Some(Instant::now());
            self.set_volumes(&pod, false).await;
        }
    }

    async fn set_volumes(&self, pod: &Value, in_use: bool) {
        for claim in claims(pod) {
            let name = volume_name(&text(&pod["metadata"]["namespace"]), claim);
            // Held across the write, so that an older list cannot overtake a newer one.
            let mut volumes = self.volumes.lock().await;
            volumes.retain(|volume| *volume != name);
            volumes.extend(in_use.then_some(name));
            let patch = json!({"status": {"volumesInUse": *volumes}});
            self.send(
                "PATCH",
                &format!("{}/status", self.node_path),
                api::MERGE_PATCH,
                patch,
            )
            .await;
        }
    }

    async fn write_status(&self, pod: &Value, status: Value) {
        // The UID keeps the write off a new pod of the same name.
        let patch = json!({"metadata": {"uid": pod["metadata"]["uid"]}, "status": status});
        self.send(
            "PATCH",
            &format!("{}/status", path_of(pod)),
            "application/strategic-merge-patch+json",
            patch,
        )
        .await;
    }

    /// Keeps trying while the API server is away. A refusal means the object is gone or replaced.
    async fn send(&self, method: &str, path: &str, content_type: &str, body: Value) {
        while matches!(
            self.api.request(method, path, content_type, &body).await.0,
            0 | 429 | 500..
        ) {
            sleep(millis(200)).await;
        }
    }
}

fn status(pod: &Value, phase: &str, ready: bool, state: &Value) -> Value {
    let running = phase == "Running";
    let containers = pod["spec"]["containers"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|container| {
            json!({
                "name": container["name"],
                "image": container["image"],
                "imageID": "",
                "restartCount": 0,
                "ready": ready,
                "started": running,
                "state": state,
            })
        });
    let ready = if ready { "True" } else { "False" };
    let conditions = ["Ready", "ContainersReady"]
        .map(|kind| json!({"type": kind, "status": ready, "lastTransitionTime": api::now()}));
    let started = &pod["metadata"]["creationTimestamp"];
    json!({"phase": phase, "startTime": started, "conditions": conditions, "containerStatuses": containers.collect::<Vec<_>>()})
}

fn annotated(pod: &Value, key: &str) -> Duration {
    millis(
        pod["metadata"]["annotations"][key]
            .as_str()
            .map_or(0, |value| value.parse().expect("milliseconds")),
    )
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

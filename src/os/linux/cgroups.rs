//! Sees a pod's processes end in the host's cgroups, seconds before the API says so.
//!
//! It reports only what it saw: containers that had processes, and then had none. Wherever it
//! cannot tell, it says nothing, and the API's word follows.

mod inotify;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use lastcall_core::drain::Pod;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::inotify::Bell;
use crate::blocking;

/// The pause between looks, unless the bell rings. It grows with their cost, to leave the CPU to
/// the pods.
const PAUSE: (Duration, Duration) = (Duration::from_millis(20), Duration::from_millis(250));

/// The ids of the running containers of each pod, by its UID.
type Wanted = BTreeMap<String, Vec<String>>;

pub struct Exits(watch::Sender<Wanted>);

impl Exits {
    /// `on_exit` is called with the UID of each pod whose processes have all ended.
    pub fn start(host_root: &Path, on_exit: impl Fn(String) + Send + 'static) -> Self {
        let (sender, wanted) = watch::channel(Wanted::new());
        tokio::spawn(run(Tracker::new(host_root), wanted, on_exit));
        Self(sender)
    }

    /// Replaces the pods to look out for. With none, nothing is read.
    pub fn follow<'a>(&self, pods: impl Iterator<Item = &'a Pod>) {
        let pods: Vec<_> = pods.filter(|pod| !pod.containers.is_empty()).collect();
        self.0.send_if_modified(|wanted| {
            let known = |pod: &&Pod| wanted.get(&pod.uid) == Some(&pod.containers);
            let changed = pods.len() != wanted.len() || !pods.iter().all(known);
            if changed {
                let entry = |pod: &&Pod| (pod.uid.clone(), pod.containers.clone());
                *wanted = pods.iter().map(entry).collect();
            }
            changed
        });
    }
}

async fn run(
    mut tracker: Tracker,
    mut wanted: watch::Receiver<Wanted>,
    on_exit: impl Fn(String) + Send + 'static,
) {
    while wanted.wait_for(|pods| !pods.is_empty()).await.is_ok() {
        let pods = wanted.borrow().clone();
        let began = Instant::now();
        let looked = blocking::with_timeout(move || (tracker.look(&pods), tracker)).await;
        let Some((exited, back)) = looked else {
            return tracing::warn!("the host's cgroups do not answer; relying on the API alone");
        };
        tracker = back;
        for uid in exited {
            on_exit(uid);
        }
        let cost = began.elapsed();
        sleep(cost.min(PAUSE.1)).await;
        let pause = cost.saturating_mul(10).clamp(PAUSE.0, PAUSE.1);
        let _ = timeout(pause, tracker.bell.rung()).await;
        if wanted.borrow().is_empty() {
            // The kernel keeps the watches of a removed cgroup, and is slow to close them.
            let bell = std::mem::take(&mut tracker.bell);
            tracker.pods.clear();
            tokio::task::spawn_blocking(|| drop(bell));
        }
    }
}

struct Tracker {
    root: PathBuf,
    pods: BTreeMap<String, Sighting>,
    bell: Bell,
}

struct Sighting {
    cgroup: PathBuf,
    /// By id, the cgroups of the containers that have been seen with processes.
    containers: BTreeMap<String, PathBuf>,
}

impl Tracker {
    fn new(host_root: &Path) -> Self {
        Self {
            root: host_root.join("sys/fs/cgroup"),
            pods: BTreeMap::new(),
            bell: Bell::default(),
        }
    }

    /// The UIDs of the pods whose processes have gone.
    fn look(&mut self, wanted: &Wanted) -> Vec<String> {
        self.pods.retain(|uid, _| wanted.contains_key(uid));
        let mut exited = Vec::new();
        for (uid, ids) in wanted {
            if !self.pods.contains_key(uid)
                && let Some(cgroup) = find_pod(&self.root, uid)
            {
                let containers = BTreeMap::new();
                (self.pods).insert(uid.clone(), Sighting { cgroup, containers });
            }
            let pod = self.pods.get_mut(uid);
            if pod.is_some_and(|pod| pod.has_exited(ids, &mut self.bell).unwrap_or(false)) {
                exited.push(uid.clone());
            }
        }
        exited
    }
}

impl Sighting {
    fn has_exited(&mut self, ids: &[String], bell: &mut Bell) -> io::Result<bool> {
        if !self.has_seen(ids) {
            for child in busy_children(&self.cgroup)? {
                let name = child.file_name().unwrap_or_default().to_string_lossy();
                if let Some(id) = ids.iter().find(|id| is_named_for(&name, id)) {
                    bell.listen_to(&child);
                    self.containers.insert(id.clone(), child.clone());
                }
            }
        }
        if !self.has_seen(ids) {
            return Ok(false);
        }
        for cgroup in self.containers.values() {
            if has_processes(cgroup)? {
                return Ok(false);
            }
        }
        // The sandbox outlives the containers. Anything more is one that the API has yet to list.
        Ok(busy_children(&self.cgroup)?.len() <= 1)
    }

    fn has_seen(&self, ids: &[String]) -> bool {
        !ids.is_empty() && ids.iter().all(|id| self.containers.contains_key(id))
    }
}

/// Tries each QoS class under both of the kubelet's cgroup drivers, on v2 and on v1.
fn find_pod(root: &Path, uid: &str) -> Option<PathBuf> {
    if !uid.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
        return None;
    }
    let unit = uid.replace('-', "_");
    let mut places = vec![
        format!("kubepods.slice/kubepods-pod{unit}.slice"),
        format!("kubepods/pod{uid}"),
    ];
    for class in ["burstable", "besteffort"] {
        let slice = format!("kubepods-{class}");
        places.extend([
            format!("kubepods.slice/{slice}.slice/{slice}-pod{unit}.slice"),
            format!("kubepods/{class}/pod{uid}"),
        ]);
    }
    let under = |place| [root.join(place), root.join("pids").join(place)];
    places.iter().flat_map(under).find(|path| path.is_dir())
}

/// `ID`, `crio-ID` or `cri-containerd-ID.scope`, but not the cgroup of CRI-O's monitor.
fn is_named_for(name: &str, id: &str) -> bool {
    let last = name.trim_end_matches(".scope").rsplit('-').next();
    last == Some(id) && !name.contains("conmon")
}

fn busy_children(cgroup: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(cgroup) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut busy = Vec::new();
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() && has_processes(&entry.path())? {
            busy.push(entry.path());
        }
    }
    Ok(busy)
}

/// Not from `cgroup.procs`, which on v1 leaves out the processes of other PID namespaces.
fn has_processes(cgroup: &Path) -> io::Result<bool> {
    let read = |file| fs::read_to_string(cgroup.join(file));
    let v2 = read("cgroup.events").map(|text| !text.lines().any(|line| line == "populated 0"));
    match v2.or_else(|_| read("pids.current").map(|count| count.trim() != "0")) {
        // The kernel removes only an empty cgroup.
        Err(_) if !cgroup.try_exists()? => Ok(false),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const SYSTEMD: &str = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podu_1.slice";

    struct Host {
        dir: TempDir,
        pod: PathBuf,
        tracker: Tracker,
    }

    impl Host {
        fn new(pod: &str) -> Self {
            let dir = TempDir::new().unwrap();
            let tracker = Tracker::new(dir.path());
            let pod = tracker.root.join(pod);
            let host = Self { dir, pod, tracker };
            host.set("sandbox", true);
            host
        }

        fn set(&self, child: &str, busy: bool) {
            let (cgroup, n) = (self.pod.join(child), u8::from(busy));
            fs::create_dir_all(&cgroup).unwrap();
            match self.pod.starts_with(self.tracker.root.join("pids")) {
                true => fs::write(cgroup.join("pids.current"), format!("{n}\n")),
                false => fs::write(cgroup.join("cgroup.events"), format!("populated {n}\n")),
            }
            .unwrap();
        }

        fn exited(&mut self, ids: &[&str]) -> bool {
            let ids = ids.iter().map(|id| id.to_string()).collect();
            self.tracker.look(&[("u-1".into(), ids)].into()) == ["u-1"]
        }
    }

    #[tokio::test]
    async fn sees_an_exit_in_every_layout() {
        for (pod, child) in [
            (SYSTEMD, "cri-containerd-a1.scope"),
            ("kubepods.slice/kubepods-podu_1.slice", "crio-a1.scope"),
            ("kubepods/besteffort/podu-1", "a1"),
            ("pids/kubepods/podu-1", "a1"),
            (&format!("pids/{SYSTEMD}"), "cri-containerd-a1.scope"),
        ] {
            let mut host = Host::new(pod);
            host.set(child, true);
            assert!(!host.exited(&["a1"]), "{pod}");
            host.set(child, false);
            assert!(host.exited(&["a1"]), "{pod}");
        }
    }

    #[tokio::test]
    async fn waits_for_the_last_container_even_one_that_is_not_listed() {
        let mut host = Host::new(SYSTEMD);
        for child in ["a1", "b2", "unlisted"] {
            host.set(child, true);
        }
        for child in ["a1", "b2", "unlisted"] {
            assert!(!host.exited(&["a1", "b2"]));
            fs::remove_dir_all(host.pod.join(child)).unwrap();
        }
        assert!(host.exited(&["a1", "b2"]));
        fs::remove_dir_all(&host.pod).unwrap();
        assert!(host.exited(&["b2"]));
    }

    #[tokio::test]
    async fn says_nothing_of_what_it_did_not_see() {
        assert!(!Host::new("elsewhere/podu-1").exited(&["a1"]));
        let mut host = Host::new(SYSTEMD);
        assert!(!host.exited(&[]) && !host.exited(&["a1"]));
        // A sandboxed runtime keeps the processes outside the container's cgroup.
        host.set("a1", false);
        assert!(!host.exited(&["a1"]) && !host.exited(&["a1"]));

        host.set("a1", true);
        assert!(!host.exited(&["a1"]));
        fs::remove_file(host.pod.join("a1/cgroup.events")).unwrap();
        assert!(!host.exited(&["a1"]), "unreadable is not empty");
        assert_eq!(find_pod(&host.tracker.root, "/.."), None);
    }

    #[tokio::test]
    async fn tells_the_loop() {
        let host = Host::new(SYSTEMD);
        let (sender, messages) = std::sync::mpsc::channel();
        let exits = Exits::start(host.dir.path(), move |uid| sender.send(uid).unwrap());
        let pod = Pod {
            uid: "u-1".into(),
            containers: vec!["a1".into()],
            ..Pod::default()
        };
        exits.follow([&pod].into_iter());
        // Until a look has fallen in each half.
        for busy in [true, false].into_iter().cycle().take(200) {
            host.set("a1", busy);
            sleep(Duration::from_millis(100)).await;
            if let Ok(message) = messages.try_recv() {
                assert_eq!(message, "u-1");
                return;
            }
        }
        panic!("no exit was reported");
    }
}

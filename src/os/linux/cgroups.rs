//! Sees a pod's processes end in the host's cgroups, seconds before the API says so.
//!
//! Only containers that were seen with processes, and then with none, count as exited. In any
//! doubt nothing is reported, and the agent learns of the exit from the API server.

mod inotify;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use lastcall_core::pod::Pod;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use self::inotify::Inotify;
use crate::blocking;

/// The pause between scans, which inotify can cut short. It grows with the cost of a scan, to leave
/// the CPU to the pods.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// The ids of the running containers of each pod, by its UID.
type ContainersByPod = BTreeMap<String, Vec<String>>;

/// A handle on the task that scans for exits.
pub struct Exits(watch::Sender<ContainersByPod>);

impl Exits {
    /// Starts the task. `on_exit` is called with the UID of each pod whose processes have all
    /// ended.
    pub fn start(host_root: &Path, on_exit: impl Fn(String) + Send + 'static) -> Self {
        let (sender, wanted) = watch::channel(ContainersByPod::new());
        tokio::spawn(run(Scanner::new(host_root), wanted, on_exit));
        Self(sender)
    }

    /// Replaces the pods to scan for. While there are none, no cgroup is read.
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
    mut scanner: Scanner,
    mut wanted: watch::Receiver<ContainersByPod>,
    on_exit: impl Fn(String) + Send + 'static,
) {
    while wanted.wait_for(|pods| !pods.is_empty()).await.is_ok() {
        let pods = wanted.borrow().clone();
        let began = Instant::now();
        let scanned = blocking::with_timeout(move || (scanner.scan(&pods), scanner)).await;
        let Some((exited, back)) = scanned else {
            return tracing::warn!("the host's cgroups do not answer; relying on the API alone");
        };
        scanner = back;
        for uid in exited {
            on_exit(uid);
        }
        let cost = began.elapsed();
        sleep(cost.min(LONGEST_PAUSE)).await;
        let pause = cost.saturating_mul(10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let _ = timeout(pause, scanner.inotify.changed()).await;
        if wanted.borrow().is_empty() {
            // The kernel keeps the watches of a removed cgroup, and is slow to close them.
            let inotify = std::mem::take(&mut scanner.inotify);
            scanner.pods.clear();
            tokio::task::spawn_blocking(|| drop(inotify));
        }
    }
}

struct Scanner {
    root: PathBuf,
    pods: BTreeMap<String, PodCgroup>,
    inotify: Inotify,
}

struct PodCgroup {
    cgroup: PathBuf,
    /// The cgroup of each container that has been seen with processes, by container id.
    containers: BTreeMap<String, PathBuf>,
}

impl Scanner {
    fn new(host_root: &Path) -> Self {
        Self {
            root: host_root.join("sys/fs/cgroup"),
            pods: BTreeMap::new(),
            inotify: Inotify::default(),
        }
    }

    /// Returns the UIDs of the pods whose processes have all ended.
    fn scan(&mut self, wanted: &ContainersByPod) -> Vec<String> {
        self.pods.retain(|uid, _| wanted.contains_key(uid));
        let mut exited = Vec::new();
        for (uid, ids) in wanted {
            if !self.pods.contains_key(uid)
                && let Some(cgroup) = find_pod(&self.root, uid)
            {
                let containers = BTreeMap::new();
                self.pods
                    .insert(uid.clone(), PodCgroup { cgroup, containers });
            }
            let pod = self.pods.get_mut(uid);
            if pod.is_some_and(|pod| pod.has_exited(ids, &mut self.inotify).unwrap_or(false)) {
                exited.push(uid.clone());
            }
        }
        exited
    }
}

impl PodCgroup {
    fn has_exited(&mut self, ids: &[String], inotify: &mut Inotify) -> io::Result<bool> {
        if !self.has_seen(ids) {
            for child in busy_children(&self.cgroup)? {
                let name = child.file_name().unwrap_or_default().to_string_lossy();
                if let Some(id) = ids.iter().find(|id| is_named_for(&name, id)) {
                    inotify.watch(&child);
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
        // The pod's sandbox outlives its containers. A second busy cgroup is a container that the
        // API server has yet to list.
        Ok(busy_children(&self.cgroup)?.len() <= 1)
    }

    fn has_seen(&self, ids: &[String]) -> bool {
        !ids.is_empty() && ids.iter().all(|id| self.containers.contains_key(id))
    }
}

/// Finds a pod's cgroup, trying each QoS class under both of the kubelet's cgroup drivers, on
/// cgroup v2 and v1.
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

/// Whether a cgroup is a container's: `ID`, `crio-ID` or `cri-containerd-ID.scope`. The cgroup of
/// conmon, CRI-O's monitor, carries the id too and does not count.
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

/// Whether a cgroup is populated. `cgroup.procs` would not do: on v1 it leaves out the processes of
/// other PID namespaces.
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
        scanner: Scanner,
    }

    impl Host {
        fn new(pod: &str) -> Self {
            let dir = TempDir::new().unwrap();
            let scanner = Scanner::new(dir.path());
            let pod = scanner.root.join(pod);
            let host = Self { dir, pod, scanner };
            host.set("sandbox", true);
            host
        }

        fn set(&self, child: &str, busy: bool) {
            let (cgroup, n) = (self.pod.join(child), u8::from(busy));
            fs::create_dir_all(&cgroup).unwrap();
            if self.pod.starts_with(self.scanner.root.join("pids")) {
                fs::write(cgroup.join("pids.current"), format!("{n}\n")).unwrap()
            } else {
                fs::write(cgroup.join("cgroup.events"), format!("populated {n}\n")).unwrap()
            }
        }

        fn exited(&mut self, ids: &[&str]) -> bool {
            let ids = ids.iter().map(|id| id.to_string()).collect();
            self.scanner.scan(&[("u-1".into(), ids)].into()) == ["u-1"]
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
        assert_eq!(find_pod(&host.scanner.root, "/.."), None);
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
        // Alternate until one scan has seen the container busy, and a later one has seen it empty.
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

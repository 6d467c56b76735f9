//! Keeps the journal of what was run in the state directory, for the next agent.
//!
//! The truth is in memory, so a disk that is full or dead delays a task only by `SAVE_WAIT`. The
//! service and a simulation each write a file of their own, and read both.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use lastcall_core::agent::{AgentState, Input, Mode};
use lastcall_core::journal::{Journal, MAX_BYTES, TaskRun};
use lastcall_core::protocol::Source;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::inbox::Inbox;
use super::options::Options;
use crate::os::private_file;

const SERVICE_FILE: &str = "undo.json";
const SIMULATION_FILE: &str = "undo-simulation.json";
/// How long a task waits for its entry to reach the disk.
const SAVE_WAIT: Duration = Duration::from_millis(250);
/// How long the agent's start and its exit wait for the disk.
const DISK_WAIT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

/// The loop's end of the task that reads and writes the files.
pub struct JournalFile {
    wanted: watch::Sender<Journal>,
    saves: Saves,
    neighbour: Neighbour,
}

/// Has the journal of the other process in the state directory read again.
#[derive(Clone)]
pub struct Neighbour(mpsc::Sender<oneshot::Sender<()>>);

impl Neighbour {
    /// Waits until the loop has been sent the journal, so that a notice sent next finds it there.
    pub async fn reread(&self) {
        let (done, is_done) = oneshot::channel();
        let read = async {
            let _ = self.0.send(done).await;
            let _ = is_done.await;
        };
        let _ = timeout(DISK_WAIT, read).await;
    }
}

/// Lets a task wait, briefly, for the journal to be saved.
#[derive(Clone)]
pub struct Saves {
    wanted: watch::Receiver<Journal>,
    /// The last journal whose save has ended, well or badly. It is `None` until the files are read.
    attempted: watch::Receiver<Option<Journal>>,
}

impl JournalFile {
    pub fn start(options: &Options, standalone: bool, inbox: &Inbox) -> Self {
        let wanted = watch::Sender::new(Journal::default());
        let attempted = watch::Sender::new(None);
        let (requests, rereads) = mpsc::channel(1);
        let file = Self {
            saves: Saves {
                wanted: wanted.subscribe(),
                attempted: attempted.subscribe(),
            },
            wanted,
            neighbour: Neighbour(requests),
        };
        let (own, neighbour) = match options.mode() {
            Mode::Live => (SERVICE_FILE, SIMULATION_FILE),
            Mode::Simulation if standalone => (SIMULATION_FILE, SERVICE_FILE),
            // Neither a dry run nor a simulation against a cluster runs any task.
            Mode::Simulation | Mode::DryRun => return file,
        };
        let task = JournalTask {
            own: options.state_directory.join(own),
            neighbour: options.state_directory.join(neighbour),
            last_of_neighbour: Ok(Journal::default()),
            is_behind: false,
            attempted,
            inbox: inbox.clone(),
        };
        tokio::spawn(task.run(file.wanted.subscribe(), rereads));
        file
    }

    pub fn saves(&self) -> Saves {
        self.saves.clone()
    }

    pub fn neighbour(&self) -> Neighbour {
        self.neighbour.clone()
    }

    pub async fn wait_until_read(&self) {
        self.saves.wait(DISK_WAIT, |_| true).await;
    }

    /// Saves the journal if it has changed, and keeps up with a simulation beside the service.
    pub fn follow(&self, state: &AgentState) {
        if *self.wanted.borrow() != *state.journal() {
            self.wanted.send_replace(state.journal().clone());
        }
        let notice = state.node().and_then(|node| node.notice.get());
        if notice.is_some_and(|n| n.source == Source::Simulation && !n.added.tasks.is_empty()) {
            // A simulation's journal can change while its notice does not.
            let _ = self.neighbour.0.try_send(oneshot::channel().0);
        }
    }

    pub async fn flush(&self) {
        let is_current = |saved: &Journal| *saved == *self.wanted.borrow();
        self.saves.wait(DISK_WAIT, is_current).await;
    }
}

impl Saves {
    /// Waits for everything that the journal has now.
    pub async fn caught_up(&self) {
        let is_current = |saved: &Journal| *saved == *self.wanted.borrow();
        self.wait(SAVE_WAIT, is_current).await;
    }

    /// Waits for a run that the loop may have yet to put in the journal.
    pub async fn include(&self, is_wanted: impl Fn(&TaskRun) -> bool) {
        let has_it = |saved: &Journal| saved.runs().iter().any(&is_wanted);
        self.wait(SAVE_WAIT, has_it).await;
    }

    async fn wait(&self, limit: Duration, is_enough: impl Fn(&Journal) -> bool) {
        let mut attempted = self.attempted.clone();
        let done = attempted.wait_for(|saved| saved.as_ref().is_some_and(&is_enough));
        let _ = timeout(limit, done).await;
    }
}

/// Does one thing at a time, so that a disk that hangs costs one thread and no write lands late.
struct JournalTask {
    own: PathBuf,
    neighbour: PathBuf,
    last_of_neighbour: Result<Journal, String>,
    /// The last save failed.
    is_behind: bool,
    attempted: watch::Sender<Option<Journal>>,
    inbox: Inbox,
}

impl JournalTask {
    async fn run(
        mut self,
        mut wanted: watch::Receiver<Journal>,
        mut rereads: mpsc::Receiver<oneshot::Sender<()>>,
    ) {
        self.deliver(load(&self.own).await, true);
        self.read_neighbour().await;
        self.attempted.send_replace(Some(Journal::default()));
        loop {
            tokio::select! {
                biased;
                changed = wanted.changed() => if changed.is_err() {
                    return;
                },
                Some(done) = rereads.recv() => {
                    self.read_neighbour().await;
                    let _ = done.send(());
                    continue;
                }
                () = sleep(RETRY), if self.is_behind => {}
            }
            let journal = wanted.borrow_and_update().clone();
            self.save(journal).await;
        }
    }

    async fn read_neighbour(&mut self) {
        let loaded = load(&self.neighbour).await;
        if loaded != self.last_of_neighbour {
            self.last_of_neighbour = loaded.clone();
            self.deliver(loaded, false);
        }
    }

    fn deliver(&self, loaded: Result<Journal, String>, is_own: bool) {
        match loaded {
            Ok(journal) => self.inbox.input(Input::JournalRead { journal, is_own }),
            Err(error) => tracing::warn!("{error}; what it recorded is undone as the config says"),
        }
    }

    async fn save(&mut self, journal: Journal) {
        let path = self.own.clone();
        let copy = journal.clone();
        let result = on_disk(move || write(&path, &copy)).await;
        if let Err(error) = &result
            && !self.is_behind
        {
            tracing::warn!(
                "cannot write {}: {error}; drains go on, but a restarted agent would undo them as its config says",
                self.own.display()
            );
        }
        self.is_behind = result.is_err() && !journal.runs().is_empty();
        self.attempted.send_replace(Some(journal));
    }
}

async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    spawn_blocking(work).await?
}

async fn load(path: &Path) -> Result<Journal, String> {
    let owned = path.to_owned();
    let loaded = on_disk(move || read(&owned)).await;
    loaded.map_err(|error| format!("cannot use {}: {error}", path.display()))
}

fn read(path: &Path) -> io::Result<Journal> {
    let file = match private_file::open_trusted(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Journal::default()),
        file => file?,
    };
    let bytes = crate::files::read(file, MAX_BYTES)?.ok_or(io::ErrorKind::FileTooLarge)?;
    Journal::parse(&bytes).map_err(io::Error::other)
}

/// Replaces the file in one step, or removes it if the journal is empty.
fn write(path: &Path, journal: &Journal) -> io::Result<()> {
    if journal.runs().is_empty() {
        return if path.exists() {
            fs::remove_file(path)
        } else {
            Ok(())
        };
    }
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(directory)?;
    let draft = path.with_extension("new");
    let mut file = private_file::create(&draft)?;
    file.write_all(&serde_json::to_vec(journal)?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(directory)?.sync_all()
}

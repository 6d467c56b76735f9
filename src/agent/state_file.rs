//! On a plain VM one file stands in for the Node.
//!
//! The truth is in memory, so a disk that is full or dead never stops a drain. The file is for
//! the next agent, and for a simulation that runs beside the service.

mod disk;
pub mod format;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use lastcall_core::agent::{Input, WriteError};
use lastcall_core::config::Settings;
use lastcall_core::protocol::{Ack, Edit, Node};
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval};

use self::disk::{Disk, NAME, lock, read, write};
use self::format::{State, VERSION, parse};
use super::health::Dependency;
use super::inbox::{HealthReporter, Inbox};
use super::journal_file::Neighbour;
use super::options::Options;
use super::poller::InstanceFeed;
use crate::cloud::Cloud;
use crate::cloud::metadata::Instance;

const LOOK_EVERY: Duration = Duration::from_millis(500);

enum Job {
    Edit(Box<Edit>),
    Ack(Option<Ack>),
}

/// The loop's end of the task that keeps the file.
pub struct Store(mpsc::UnboundedSender<Job>);

impl Store {
    pub fn edit(&self, edit: Edit) {
        let _ = self.0.send(Job::Edit(edit.into()));
    }
}

/// Starts that task, and outside a simulation the VM's own load balancer updates.
pub fn start(
    options: &Options,
    instance: &InstanceFeed,
    settings: &watch::Sender<Arc<Settings>>,
    neighbour: Neighbour,
    inbox: &Inbox,
) -> Store {
    let (sender, jobs) = mpsc::unbounded_channel();
    let node = Node {
        name: options.node.clone(),
        ready: true,
        is_on_another_cloud: options.cloud != Some(Cloud::Azure),
        ..Node::default()
    };
    let task = StateFileTask {
        directory: options.state_directory.clone(),
        published: watch::Sender::new(node.clone()),
        node,
        version: 0,
        on_disk: None,
        unconfirmed: None,
        dirty: false,
        disk: Disk::default(),
        neighbour,
        reporter: inbox.health_reporter("the state file", Dependency::Node),
        inbox: inbox.clone(),
    };
    // A simulation leaves the load balancer to the service, as it would to a controller.
    if options.simulate.is_none() {
        let sender = sender.clone();
        let set_ack = move |ack| drop(sender.send(Job::Ack(ack)));
        let url = options.imds_url.clone();
        let node = task.published.subscribe();
        tokio::spawn(super::balancer::run(
            settings.subscribe(),
            url,
            instance.subscribe(),
            node,
            set_ack,
        ));
    }
    tokio::spawn(task.run(jobs, instance.subscribe()));
    Store(sender)
}

struct StateFileTask {
    directory: PathBuf,
    node: Node,
    version: u64,
    published: watch::Sender<Node>,
    /// The file as last read or written. Anything else there is another process's doing.
    on_disk: Option<Vec<u8>>,
    /// A write that was not seen to end. It may land all the same, and is then our own.
    unconfirmed: Option<Vec<u8>>,
    /// The file is behind the memory.
    dirty: bool,
    disk: Disk,
    neighbour: Neighbour,
    reporter: HealthReporter,
    inbox: Inbox,
}

impl StateFileTask {
    async fn run(
        mut self,
        mut jobs: mpsc::UnboundedReceiver<Job>,
        mut instance: watch::Receiver<Option<Instance>>,
    ) {
        self.sync(None).await;
        if self.on_disk.is_none() {
            let directory = self.directory.display();
            tracing::info!("no {NAME} in {directory}, so there is no earlier drain to carry on");
        }
        self.publish();
        // The file is written at once, so that a directory that cannot take it shows now.
        self.dirty |= self.on_disk.is_none();
        let mut looks = interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(job) = jobs.recv() => self.sync(Some(job)).await,
                _ = looks.tick() => self.sync(None).await,
                Ok(()) = instance.changed() => if let Some(instance) = instance.borrow().clone() {
                    self.node.provider_id = instance.provider_id;
                    self.node.addresses = instance.addresses;
                    self.publish();
                },
            }
        }
    }

    /// Takes in what another process wrote, then does `job`, then saves.
    async fn sync(&mut self, job: Option<Job>) {
        let directory = self.directory.clone();
        let writing = job.is_some() || self.dirty;
        let opened = self.disk.run(move || {
            let lock = writing.then(|| lock(&directory)).flatten();
            Ok((lock, read(&directory)?))
        });
        let (lock, mut result) = match opened.await {
            Ok((lock, bytes)) => {
                // Another process's notice names tasks that only its journal explains.
                if bytes.is_some() && bytes != self.on_disk && bytes != self.unconfirmed {
                    self.neighbour.reread().await;
                }
                (lock, self.take_in(bytes))
            }
            Err(error) => (None, Err(error)),
        };
        let mut answer = None;
        match job {
            Some(Job::Edit(edit)) if edit.resource_version != self.node.resource_version => {
                answer = Some(Err(WriteError::Conflict));
            }
            Some(Job::Edit(edit)) => {
                edit.apply(&mut self.node);
                self.dirty = true;
                self.publish();
                answer = Some(Ok(self.node.clone()));
            }
            Some(Job::Ack(ack)) if ack.as_ref() != self.node.ack.get() => {
                self.node.ack = ack.into();
                self.dirty = true;
                self.publish();
            }
            _ => {}
        }
        if self.dirty && writing {
            result = result.and(self.save().await);
        }
        drop(lock);
        let path = self.directory.join(NAME);
        self.reporter
            .report(result.map_err(|why| format!("{}: {why}", path.display())));
        if let Some(answer) = answer {
            self.inbox.input(Input::Written(answer));
        }
    }

    /// Adopts the file's contents, if another process has changed or deleted it.
    fn take_in(&mut self, bytes: Option<Vec<u8>>) -> Result<(), String> {
        let unconfirmed = self.unconfirmed.take();
        if bytes == self.on_disk || (bytes.is_some() && bytes == unconfirmed) {
            self.on_disk = bytes;
            return Ok(());
        }
        if bytes.is_none() && self.node.notice.get().is_some() {
            tracing::warn!(
                "{NAME} has been deleted: a drain that is over is now undone, whatever its notice"
            );
        }
        let state = bytes.as_deref().map(parse).transpose();
        self.on_disk = bytes;
        let state = state.map_err(|why| {
            self.dirty = true;
            let aside = self.directory.join(NAME).with_extension("bad");
            let path = aside.clone();
            let bytes = self.on_disk.clone().unwrap_or_default();
            tokio::task::spawn_blocking(|| fs::write(path, bytes));
            format!(
                "{why}; a copy is in {}, and any unit that an earlier drain stopped must be \
                 started by hand",
                aside.display()
            )
        })?;
        let (notice, ack) = state.map_or((None, None), |state| (state.notice, state.ack));
        self.node.labels = notice.iter().flat_map(|n| n.added.labels.clone()).collect();
        self.node.notice = notice.into();
        self.node.ack = ack.into();
        self.publish();
        Ok(())
    }

    async fn save(&mut self) -> Result<(), String> {
        let state = State {
            v: VERSION,
            notice: self.node.notice.get().cloned(),
            ack: self.node.ack.get().cloned(),
        };
        let bytes = serde_json::to_vec(&state).map_err(|error| error.to_string())?;
        let directory = self.directory.clone();
        let copy = bytes.clone();
        if !self.disk.is_busy() {
            self.unconfirmed = Some(bytes.clone());
        }
        let saved = self.disk.run(move || {
            // On a full disk, no file is truer than one that tells of a drain that is over.
            write(&directory, &copy).inspect_err(|_| {
                if state.notice.is_none() {
                    let _ = fs::remove_file(directory.join(NAME));
                }
            })
        });
        saved.await.map_err(|why| {
            format!("{why}; drains go on, but a restarted agent would not know of them")
        })?;
        self.on_disk = Some(bytes);
        self.unconfirmed = None;
        self.dirty = false;
        Ok(())
    }

    fn publish(&mut self) {
        self.version += 1;
        self.node.resource_version = self.version.to_string();
        self.published.send_replace(self.node.clone());
        self.inbox.input(Input::Node(self.node.clone()));
    }
}

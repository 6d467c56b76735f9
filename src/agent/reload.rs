//! Keeps the settings in step with the config file, the Node's labels and the VM's tags.

use std::path::PathBuf;
use std::sync::Arc;

use lastcall_core::config::{Config, Settings};
use lastcall_core::selector::Labels;
use lastcall_core::task::tasks;
use tokio::sync::Notify;

use super::health::Dependency;
use super::inbox::{Inbox, Message};
use crate::files::WarningLog;
use crate::os::NO_TASKS;

/// The three sources of the settings, and the settings that they add up to.
pub struct Layers {
    config: Config,
    labels: Labels,
    tags: Vec<(String, String)>,
    /// `tags`, with the last good value in place of each bad one.
    usable_tags: Vec<(String, String)>,
    changed: bool,
    current: (Arc<Settings>, Option<String>),
    pub problems: Vec<String>,
    warnings: WarningLog,
    wake: Arc<Notify>,
}

impl Layers {
    pub fn start(config: Config, path: Option<PathBuf>, inbox: &Inbox) -> Self {
        let wake = Arc::new(Notify::new());
        if let Some(path) = path {
            tokio::spawn(follow(
                path,
                wake.clone(),
                config.is_partial(),
                inbox.clone(),
            ));
        }
        Self {
            current: (Arc::new(config.base()), None),
            config,
            labels: Labels::new(),
            tags: Vec::new(),
            usable_tags: Vec::new(),
            changed: true,
            problems: Vec::new(),
            warnings: WarningLog::default(),
            wake,
        }
    }

    pub fn has_groups(&self) -> bool {
        !self.config.group_names().is_empty()
    }

    pub fn reread(&self) {
        self.wake.notify_one();
    }

    pub fn set_config(&mut self, config: Config) {
        self.changed |= config.warnings() != self.config.warnings();
        self.changed |= std::mem::replace(&mut self.config, config) != self.config;
    }

    pub fn set_tags(&mut self, tags: Vec<(String, String)>) {
        self.changed |= std::mem::replace(&mut self.tags, tags) != self.tags;
    }

    pub fn set_labels(&mut self, labels: &Labels) {
        if self.labels != *labels {
            self.labels = labels.clone();
            self.changed = true;
        }
    }

    /// The new settings and their node group, if either differs.
    pub fn resolve_if_changed(&mut self) -> Option<(Arc<Settings>, Option<String>)> {
        if !std::mem::take(&mut self.changed) {
            return None;
        }
        let resolved = self.config.resolve(&self.labels, &self.tags);
        for problem in resolved
            .problems
            .iter()
            .filter(|p| !self.problems.contains(p))
        {
            tracing::warn!("ignoring a tag: {problem}");
        }
        self.problems = resolved.problems;
        self.usable_tags = self.tags.iter().map(|tag| self.last_good(tag)).collect();
        let mut resolved = self.config.resolve(&self.labels, &self.usable_tags);
        // One config serves a cluster of two systems, so what this one cannot run must not fail its drains.
        if let Some(why) = NO_TASKS.filter(|_| !tasks(&resolved.settings).is_empty()) {
            resolved
                .warnings
                .push(format!("the units and commands are left out: {why}"));
            for phase in &mut resolved.settings.phases {
                phase.units.clear();
                phase.commands.clear();
            }
        }
        self.warnings.log_new(&resolved.warnings);
        let new = (Arc::new(resolved.settings), resolved.group);
        (new != self.current).then(|| {
            tracing::info!(
                group = new.1,
                "new settings, in force whenever no drain is under way"
            );
            self.current = new.clone();
            new
        })
    }

    fn last_good(&self, tag: &(String, String)) -> (String, String) {
        let is_bad = || {
            let alone = self.config.resolve(&self.labels, std::slice::from_ref(tag));
            !alone.problems.is_empty()
        };
        let earlier = self
            .usable_tags
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&tag.0));
        earlier
            .filter(|earlier| *earlier != tag && is_bad())
            .unwrap_or(tag)
            .clone()
    }
}

async fn follow(path: PathBuf, wake: Arc<Notify>, is_partial: bool, inbox: Inbox) {
    let mut reporter = inbox.health_reporter("the config file", Dependency::Config);
    crate::config_reload::follow(path, wake, is_partial, |config, error| {
        if let Some(config) = config {
            inbox.send(Message::Config(config));
        }
        reporter.report(error.map_or(Ok(()), Err));
    })
    .await;
}

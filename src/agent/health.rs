//! Whether each thing that the agent depends on is working.

use std::collections::BTreeMap;

use crate::cloud::Cloud;

/// The names are those of the `up` metric's label, and of the faults in `/status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Dependency {
    Imds,
    Instance,
    /// The Node, or on a plain VM the state file.
    Node,
    Pods,
    Services,
    Config,
    /// The undos of the last drain's units and commands.
    Undo,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Working,
    Failing(String),
}

impl Status {
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::Working => None,
            Self::Failing(error) => Some(error),
        }
    }
}

/// What the HTTP port and the self-check report of the agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// A dependency has no status until it has been tried.
    statuses: BTreeMap<Dependency, Status>,
    /// The caches have been filled once.
    pub ready: bool,
    /// The first decision has been taken, so the tags and labels that choose the settings have had their time.
    pub has_settings: bool,
    /// The VM's cloud, unless that has yet to be read from the Node.
    pub cloud: Option<Cloud>,
    /// The name under which events list this VM.
    pub vm_name: Option<String>,
    pub ignored_tags: Vec<String>,
}

impl Health {
    pub fn set(&mut self, dependency: Dependency, status: Status) {
        self.statuses.insert(dependency, status);
    }

    pub fn has_tried(&self, dependency: Dependency) -> bool {
        self.statuses.contains_key(&dependency)
    }

    pub fn is_working(&self, dependency: Dependency) -> bool {
        self.statuses.get(&dependency) == Some(&Status::Working)
    }

    pub fn error(&self, dependency: Dependency) -> Option<&str> {
        self.statuses.get(&dependency)?.error()
    }

    pub fn statuses(&self) -> impl Iterator<Item = (&Dependency, &Status)> {
        self.statuses.iter()
    }

    /// Why the Node or the pods cannot be read.
    pub fn cache_error(&self) -> Option<&str> {
        self.error(Dependency::Node)
            .or(self.error(Dependency::Pods))
    }

    /// Whether the agent knows enough to drain. A drain can do without the Services.
    pub fn caches_are_filled(&self, standalone: bool) -> bool {
        if standalone {
            return self.has_tried(Dependency::Node);
        }
        self.is_working(Dependency::Node)
            && self.is_working(Dependency::Pods)
            && self.has_tried(Dependency::Services)
    }
}

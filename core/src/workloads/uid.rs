//! A pod's UID, in a form that is small enough for every pod of a large cluster.

use std::cmp::Ordering;
use std::hash::BuildHasher;

use crate::name::Name;

/// Eight bytes that stand for a pod's UID or a node's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(text: &str) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(text))
    }
}

/// UIDs are compared by their fingerprints, so one that has dropped its text still equals the whole one.
#[derive(Clone, Debug, Default)]
pub struct Uid {
    fingerprint: Fingerprint,
    text: Option<Name>,
}

impl Uid {
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// The text is empty in the results of `Query::Pods`.
    pub fn as_str(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }

    pub(super) fn without_text(self) -> Self {
        Self { text: None, ..self }
    }
}

impl<T: Into<String>> From<T> for Uid {
    fn from(text: T) -> Self {
        let text = Name::from(text);
        Self {
            fingerprint: Fingerprint::of(&text),
            text: Some(text),
        }
    }
}

impl PartialEq for Uid {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Uid {}

impl PartialOrd for Uid {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Uid {
    fn cmp(&self, other: &Self) -> Ordering {
        self.fingerprint.cmp(&other.fingerprint)
    }
}

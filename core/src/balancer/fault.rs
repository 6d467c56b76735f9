//! Resource Manager's failures, sorted by what to do about them.

use std::fmt;
use std::time::Duration;

use crate::text::{clip, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Another writer got in the way. Read again and retry soon.
    Busy,
    /// Send nothing for this long.
    Throttled(Duration),
    /// No usable answer. A write may or may not have happened.
    Unavailable,
    Gone,
    /// Retrying cannot mend it.
    Refused,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Throttled(_) => "throttled",
            Self::Unavailable => "unavailable",
            Self::Gone => "gone",
            Self::Refused => "refused",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    /// Azure's error code, or empty.
    pub code: String,
    pub message: String,
}

impl Fault {
    pub fn new(kind: Kind, message: impl AsRef<str>) -> Self {
        Self {
            kind,
            code: String::new(),
            message: clip(&printable(message.as_ref().trim()), 600),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

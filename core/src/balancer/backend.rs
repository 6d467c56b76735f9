//! One entry of a pool while its admin state is being decided.

use super::members::{Member, Role};

pub struct Backend<'a> {
    /// The Node that the entry stands for, if any.
    pub member: Option<&'a Member<'a>>,
    pub is_down: bool,
    pub will_be_down: bool,
    /// The pool or Service for which this marked node stays, as its last backend.
    pub kept_for: Option<String>,
    /// The change has to wait until the ack of a returning last backend no longer says `down`.
    pub is_postponed: bool,
}

impl Backend<'_> {
    pub fn is_marked(&self) -> bool {
        self.member.is_some_and(|member| member.mark.is_some())
    }

    /// Whether the entry will take new connections.
    pub fn will_serve(&self, role: Role) -> bool {
        let is_usable = match self.member {
            Some(member) => member.node.ready,
            // In a cluster, an entry that is no Node is most likely left over from a deleted one.
            None => role == Role::Standalone,
        };
        is_usable && !self.will_be_down
    }
}

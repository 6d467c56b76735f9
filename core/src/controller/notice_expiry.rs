//! Removes a notice that has expired, with the marks that it added.
//!
//! A rehearsal's notice and one written for an Event expire. An agent's real notice never does.

use crate::protocol::{self, Edit, Node};
use crate::reconciler::wall_check;
use crate::time::{Alarm, Now};

/// This reconciler keeps no state: the expiry time is on the Node.
pub struct NoticeExpiry;

impl NoticeExpiry {
    pub fn reconcile(&self, now: Now, node: &Node, alarm: &mut Alarm) -> Option<Edit> {
        let expires = node.notice.get()?.expires?;
        if alarm.reached(wall_check(now, expires)) {
            protocol::restore(node)
        } else {
            None
        }
    }
}

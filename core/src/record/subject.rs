//! What a Node's record is about: its notice, or the loss of its VM with no notice.

use std::borrow::Cow;

use crate::protocol::{Fence, Node, Notice, Reason, Source};
use crate::text::clip;

/// The Node's notice. A fence that follows no notice stands in for one that gave no time at all.
pub fn notice_of(node: &Node) -> Option<Cow<'_, Notice>> {
    if let Some(notice) = node.notice.get() {
        return Some(Cow::Borrowed(notice));
    }
    let fence = node.fence.get().filter(|fence| fence.notice.is_none())?;
    // Every replica must come to the same id, so the fence is the seed.
    let seed = fence.proven.as_nanosecond() as u64;
    let id = crate::protocol::new_id(&mut fastrand::Rng::with_seed(seed));
    Some(Cow::Owned(Notice {
        started: Some(fence.went),
        ..Notice::new(id, Source::Fence, Reason::Unknown, fence.went)
    }))
}

/// The fence that followed this notice, if the Node has one.
pub fn fence_after<'a>(node: &'a Node, notice: &Notice) -> Option<&'a Fence> {
    let follows = |fence: &&Fence| match &fence.notice {
        Some(id) => *id == clip(&notice.id, 64),
        None => notice.source == Source::Fence,
    };
    node.fence.get().filter(follows)
}

//! Lifts a fence once the node is Ready on a new boot. A taint or cordon that is another's stays.

use crate::protocol::{Edit, Node, OTHER_DRAINERS_TAINTS};

/// Whether the node has a fence, and has since become Ready on another boot.
pub fn has_returned(node: &Node) -> bool {
    let is_new_boot = |old: &String| !node.boot_id.is_empty() && *old != node.boot_id;
    node.ready && node.fence.get().is_some_and(|f| is_new_boot(&f.boot_id))
}

/// The edit that removes the fence's record, its taint and lastcall's own cordon.
///
/// The notice is left to the agent, which may have tasks to undo.
pub fn lift(node: &Node) -> Option<Edit> {
    if node.fence.is_absent() {
        return None;
    }
    let mut edit = Edit::of(node);
    edit.fence = Some(None);
    let Some(fence) = node.fence.get() else {
        return Some(edit);
    };
    let mut taints = node.taints.clone();
    let own = fence.taint();
    taints.retain(|taint| *taint != own);

    let notice = node.notice.get();
    let is_own_cordon = notice.map_or(node.own_marks.cordon, |notice| notice.added.cordon);
    let drains_again = notice.is_some_and(|notice| Some(&notice.id) != fence.notice.as_ref());
    let mut keys = taints.iter().map(|taint| taint.key.as_str());
    let has_other_drainer = keys.any(|key| OTHER_DRAINERS_TAINTS.contains(&key));
    if node.unschedulable && is_own_cordon && !drains_again && !has_other_drainer && !node.deleting
    {
        edit.unschedulable = Some(false);
    }
    edit.taints = (taints != node.taints).then_some(taints);
    Some(edit)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::protocol::{Fence, Notice, Reason, Source, Taint, VmEnd};

    /// Gives the cordon and the number of taints that are left after a lift.
    fn left(change: fn(&mut Node, &mut Notice)) -> (bool, usize) {
        let time = Timestamp::UNIX_EPOCH;
        let fence = Fence {
            v: Fence::VERSION,
            vm_id: "vm".into(),
            boot_id: "old".into(),
            notice: Some("1".into()),
            state: VmEnd::Deallocated,
            went: time,
            proven: time,
            cleared: None,
            pods: Vec::new(),
        };
        let mut notice = Notice::new("1".into(), Source::Imds, Reason::SpotEviction, time);
        notice.added.cordon = true;
        let mut node = Node {
            unschedulable: true,
            taints: vec![fence.taint()],
            fence: Some(fence).into(),
            ..Node::default()
        };
        change(&mut node, &mut notice);
        node.notice = Some(notice).into();
        lift(&node).unwrap().apply(&mut node);
        assert!(node.fence.is_absent() && lift(&node).is_none());
        (node.unschedulable, node.taints.len())
    }

    #[test]
    fn only_lastcalls_own_taint_and_cordon_are_lifted() {
        assert_eq!(left(|_, _| {}), (false, 0));
        assert_eq!(left(|node, _| node.taints.clear()), (false, 0));
        assert_eq!(left(|_, notice| notice.added.cordon = false), (true, 0));
        assert_eq!(left(|_, notice| notice.id = "2".into()), (true, 0));
        assert_eq!(left(|node, _| node.taints[0].rest.clear()), (true, 1));
        let also_drained = |node: &mut Node, _: &mut Notice| {
            node.taints.push(Taint {
                key: "karpenter.sh/disrupted".into(),
                ..Taint::default()
            });
        };
        assert_eq!(left(also_drained), (true, 1));
    }
}

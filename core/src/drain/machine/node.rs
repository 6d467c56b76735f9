//! What the machine makes of each state of its Node.

use super::{Machine, Mode};
use crate::drain::notices::Live;
use crate::drain::{Moment, News, Now};
use crate::protocol::{DRAINING, Node, Notice, Source, Stored};

impl Machine {
    pub(super) fn on_node(&mut self, now: Now, node: Node) {
        if !self.node().is_some_and(|known| node.is_older_than(known)) {
            self.set_node(now, Some(node));
        }
    }

    /// A reply can arrive after the news that its Node was deleted, or registered anew.
    pub(super) fn on_found(&mut self, now: Now, uid: &str, found: Option<Node>) {
        if self.node().is_some_and(|known| known.uid == uid) {
            match found {
                Some(node) => self.on_node(now, node),
                None => self.set_node(now, None),
            }
        }
    }

    pub(super) fn set_node(&mut self, now: Now, node: Option<Node>) {
        let before = std::mem::replace(&mut self.view.node, node);
        self.view.node_gone = self.view.node.is_none();
        self.view.node_seen |= self.view.node.is_some();
        let Some(node) = &self.view.node else { return };
        if let Stored::Unreadable(why) = &node.notice
            && before.is_none_or(|before| before.notice != node.notice)
        {
            self.news.push(News::UnreadableNotice(why.clone()));
        }
        let (version, notice) = (node.version(), node.notice.get().cloned());
        let absent = node.notice.is_absent();
        let own_id = self.drain.as_ref().map(|drain| &drain.id);
        match notice {
            Some(notice) if Some(&notice.id) == own_id => {
                self.own_marks = notice.added;
                if (self.drain.as_mut()).is_some_and(|d| d.marked.replace(version).is_none()) {
                    self.news.push(News::Marked);
                }
            }
            Some(notice) if self.last.as_ref().is_some_and(|last| last.id == notice.id) => {}
            Some(notice) if self.me.mode == Mode::Live => self.on_foreign_notice(now, notice),
            None if absent => self.on_no_notice(&version),
            _ => {}
        }
    }

    fn on_foreign_notice(&mut self, now: Now, notice: Notice) {
        let same_boot = self.is_this_boot(&notice);
        self.made_up
            .take_if(|(_, asked)| asked.as_ref().is_some_and(|n| n.id != notice.id));
        // The earlier agent's last write can land late, and name other events under the same id.
        let gist = Some((notice.id.clone(), notice.event_ids.clone()));
        match notice.source {
            Source::Imds | Source::Logind if self.recalled != gist => {
                self.notices.recall(now, &notice, same_boot);
                self.recalled = gist;
            }
            // Without an expiry, a rehearsal could keep the node out of service for good.
            Source::Rehearsal if self.made_up.is_none() && notice.expires.is_some() => {
                let clock = notice.monotonic.filter(|_| same_boot);
                let deadline = Now {
                    mono: clock.map_or(now.moment_of(notice.deadline), |c| Moment(c.deadline_ms)),
                    wall: notice.deadline,
                };
                let live = Live {
                    source: Source::Rehearsal,
                    reason: notice.reason,
                    event_id: None,
                    deadline,
                    since: now.mono,
                };
                self.made_up = Some((live, Some(notice)));
            }
            _ => {}
        }
    }

    /// Someone may have removed the notice: `lastcall restore`, or the end of a rehearsal.
    fn on_no_notice(&mut self, node: &Node) {
        // A list races with the mark, and may show the Node as it was before.
        let follows = |marked: &Node| marked.uid == node.uid && !node.is_older_than(marked);
        let removed = (self.drain.as_ref()).filter(|d| d.marked.as_ref().is_some_and(follows));
        self.made_up
            .take_if(|(_, asked)| asked.is_some() || removed.is_some());
        // While there is still work to do, the notice is simply written again.
        if removed.is_some_and(|drain| drain.finished.is_some()) {
            self.notices.dismiss_events();
        }
    }

    /// The Node with `notice` on it, if someone has removed or garbled this drain's notice but left
    /// its label. Otherwise the marks would pass for someone else's, and stay for good.
    pub(super) fn with_lost_notice(&self, notice: &Notice) -> Option<Node> {
        let (node, marked) = (self.node()?, self.drain.as_ref()?.marked.as_ref()?);
        let label = self.own_marks.labels.get(DRAINING)?;
        let lost = node.uid == marked.uid && node.notice.get().is_none();
        (lost && node.labels.get(DRAINING) == Some(label)).then(|| {
            // With no id it differs from the real one, which is then written.
            let mut stand_in = notice.clone();
            (stand_in.id, stand_in.added) = (String::new(), self.own_marks.clone());
            let notice = Some(stand_in).into();
            Node {
                notice,
                ..node.clone()
            }
        })
    }

    pub(super) fn is_this_boot(&self, notice: &Notice) -> bool {
        notice.boot_id.as_ref() == Some(&self.me.boot_id)
    }
}

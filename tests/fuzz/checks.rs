//! What must hold for any bytes. The fuzz targets and tests/formats share these.
//!
//! Each says whether the bytes were accepted. What is accepted is also acted on, since a value that
//! parses can still overflow a sum.

use lastcall::cloud::azure::arm::{error_reply, reply};
use lastcall::cloud::azure::imds;
use lastcall::cloud::feed::{Feed, Reader};
use lastcall::cloud::metadata::Reply;
use lastcall_core::action::Action;
use lastcall_core::agent::{AgentOptions, AgentState, Input};
use lastcall_core::balancer::{AdminState, Pool};
use lastcall_core::config::{Config, Settings};
use lastcall_core::controller;
use lastcall_core::pod::{Answer, Pod, Verb};
use lastcall_core::protocol::{self, Ack, Node, Notice, Stored};
use lastcall_core::selector::Labels;
use lastcall_core::time::{Moment, Now};
use lastcall_core::warning::Shutdown;

pub const VM: &str = "pool_1";
/// Ten seconds into the drains of the fixtures.
pub const NOW: Now = Now {
    mono: Moment(3_610_000),
    wall: jiff::Timestamp::constant(1_800_000_010, 0),
};

pub fn agent(boot_id: &str, standalone: bool, settings: Settings) -> AgentState {
    let me = AgentOptions {
        boot_id: boot_id.into(),
        standalone,
        ..AgentOptions::default()
    };
    AgentState::new(me, settings.into())
}

/// Runs an agent with one pod for a while. It must be able to read back whatever it writes.
fn act_on(settings: Settings, mut node: Node, input: Input) {
    let mut machine = agent("boot-1", false, settings);
    let pods = vec![Pod::default()];
    for input in [Input::Node(node.clone()), Input::PodsListed(pods), input] {
        machine.handle(NOW, input);
    }
    let mut now = NOW;
    for _ in 0..8 {
        let step = machine.poll(now);
        assert!(step.wake.is_none_or(|wake| wake > now.mono));
        for action in step.actions {
            match action {
                Action::Write(edit) => {
                    edit.apply(&mut node);
                    if let Some(notice) = node.notice.get() {
                        let text = serde_json::to_string(notice).unwrap();
                        assert_eq!(Notice::parse(&text).as_ref(), Ok(notice));
                    }
                    machine.handle(now, Input::Written(Ok(node.clone())));
                }
                Action::Evict(stop) => {
                    assert!(!stop.grace.is_zero());
                    machine.handle(
                        now,
                        Input::Answered {
                            uid: stop.uid,
                            verb: Verb::Evict,
                            answer: Answer::Accepted,
                        },
                    );
                }
                _ => {}
            }
        }
        now = now.at(step.wake.unwrap_or(now.mono));
    }
}

fn shut_down(settings: Settings) {
    let pending = Shutdown::Pending(Moment(NOW.mono.0 + 30_000));
    act_on(settings, Node::default(), Input::Shutdown(pending));
}

fn find_on_node(notice: Stored<Notice>, ack: Stored<Ack>) {
    let node = Node {
        notice,
        ack,
        ..Node::default()
    };
    let mut restored = node.clone();
    protocol::restore(&node).inspect(|edit| edit.apply(&mut restored));
    assert!(restored.notice.is_absent());

    let settings = Settings::default();
    let role = controller::Role::Cluster;
    let mut machine = controller::ControllerState::new(role, settings.load_balancer.clone(), 0);
    let now = NOW;
    machine.handle(now, controller::Input::LeadUntil(Moment(u64::MAX)));
    machine.handle(now, controller::Input::Nodes(vec![node.clone()]));
    machine.poll(now);
    machine.handle(now, controller::Input::NodeDeleted(node.clone()));
    machine.poll(now);
    act_on(settings, node, Input::Serving(Vec::new()));
}

pub fn imds(bytes: &[u8]) -> bool {
    let instance = imds::parse_instance(bytes).inspect(|found| assert!(!found.name.is_empty()));
    let events = imds::parse_events(bytes, Some("Fri, 15 Jan 2027 08:00:10 GMT"));
    let events = events.map(|reply| {
        let warnings = reply.into_warnings(Some(VM)).unwrap();
        act_on(
            Settings::default(),
            Node::default(),
            Input::Warnings(warnings),
        );
    });
    instance.is_ok() || events.is_ok()
}

pub fn aws(bytes: &[u8]) -> bool {
    feeds(&lastcall::cloud::aws::events::FEEDS, bytes)
}

pub fn gce(bytes: &[u8]) -> bool {
    feeds(&lastcall::cloud::gce::events::FEEDS, bytes)
}

/// Gives the bytes to every feed. None may speak of another feed's warnings, or offer an approval.
fn feeds(feeds: &'static [Feed], bytes: &[u8]) -> bool {
    let reply = Reply {
        body: bytes.into(),
        date: Some("Fri, 15 Jan 2027 08:00:10 GMT".into()),
        etag: None,
    };
    let mut accepted = false;
    for feed in feeds {
        if let Ok(warnings) =
            Reader::new(feed, true).read(Some(&reply), &Settings::default(), NOW.wall)
        {
            assert!(
                warnings
                    .list
                    .iter()
                    .all(|it| it.id.starts_with(feed.scope) && !it.can_approve)
            );
            act_on(
                Settings::default(),
                Node::default(),
                Input::Warnings(warnings),
            );
            accepted = true;
        }
    }
    accepted
}

pub fn arm(bytes: &[u8]) -> bool {
    let _ = (
        reply::balancers(bytes),
        reply::nics(bytes),
        reply::nic(bytes),
    );
    let _ = (
        reply::grants(bytes),
        error_reply::from_reply(429, None, bytes),
    );
    for pool in reply::pools(bytes).map_or(Vec::new(), |page| page.value) {
        // A PUT replaces the pool, so it must lose no entry and change no other.
        let body = pool.body_with(&[(0, AdminState::Down)]);
        let written: Pool = serde_json::from_str(&body).unwrap();
        let states =
            |pool: &Pool| Vec::from_iter(pool.entries.iter().skip(1).map(|e| (e.ip, e.down)));
        assert_eq!(written.entries.len(), pool.entries.len());
        assert_eq!((states(&written), written.etag), (states(&pool), pool.etag));
    }
    reply::operation(bytes).is_ok()
}

pub fn annotations(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let notice = Stored::read(Some(&text), Notice::parse);
    let ack = Stored::read(Some(&text), Ack::parse);
    let accepted = notice.get().is_some() || ack.get().is_some();
    find_on_node(notice, ack);
    controller::Preemption::from_event("node", "uid", &text, NOW.wall);
    accepted
}

pub fn state(bytes: &[u8]) -> bool {
    let state = lastcall::agent::parse_state(bytes);
    state
        .map(|state| find_on_node(state.notice.into(), state.ack.into()))
        .is_ok()
}

/// One `name=value` a line.
pub fn tags(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let tags = text.lines().filter_map(|line| line.split_once('='));
    let tags: Vec<_> = tags
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let resolved = Config::default().resolve(&Labels::new(), &tags);
    // Whoever may tag a VM must not get to run anything, or to reach the load balancer.
    let settings = resolved.settings;
    assert!(lastcall_core::task::tasks(&settings).is_empty() && settings.webhooks.is_empty());
    assert_eq!(settings.load_balancer, Settings::default().load_balancer);
    shut_down(settings);
    resolved.problems.is_empty()
}

pub fn config(bytes: &[u8]) -> bool {
    let config = Config::parse(bytes, "config.yaml").map_err(|error| error.to_string());
    config.map(|config| shut_down(config.base())).is_ok()
}

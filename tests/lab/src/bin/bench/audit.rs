//! The API server's audit log: one clock for lastcall and its peers, and no watch to load it.

use std::fs::{self, File};
use std::io::Read;
use std::sync::Mutex;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

#[derive(Clone, Debug)]
pub struct Entry {
    pub verb: String,
    pub uri: String,
    pub status: u64,
    /// The node that an agent's token is bound to.
    pub node: Option<String>,
    pub received: Instant,
    /// For a watch, when it began.
    pub answered: Instant,
}

impl Entry {
    pub fn is_eviction_in(&self, namespace: &str) -> bool {
        self.uri.contains(&format!("/namespaces/{namespace}/pods/"))
            && self.uri.contains("/eviction")
    }

    pub fn is_from(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
    }
}

pub struct Audit {
    dir: TempDir,
    epoch: (Instant, Timestamp),
    state: Mutex<State>,
}

struct State {
    log: File,
    unparsed: Vec<u8>,
    entries: Vec<Entry>,
}

impl Audit {
    /// Also gives the API server's flags. It logs every eviction, and all that agents ask.
    pub fn new() -> (Self, Vec<String>) {
        let dir = TempDir::new().unwrap();
        let (policy, log) = (dir.path().join("policy.json"), dir.path().join("audit.log"));
        let rules = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "Metadata", "users": ["system:serviceaccount:lastcall:lastcall-agent"]},
                {"level": "Metadata", "resources": [{"resources": ["pods/eviction"]}]},
            ],
        });
        fs::write(&policy, rules.to_string()).unwrap();
        fs::write(&log, "").unwrap();
        let flags = vec![
            format!("--audit-policy-file={}", policy.display()),
            format!("--audit-log-path={}", log.display()),
        ];
        let state = Mutex::new(State {
            log: File::open(log).unwrap(),
            unparsed: Vec::new(),
            entries: Vec::new(),
        });
        let epoch = (Instant::now(), Timestamp::now());
        (Self { dir, epoch, state }, flags)
    }

    /// A directory that lives as long as the log.
    pub fn scratch(&self) -> &std::path::Path {
        self.dir.path()
    }

    /// The entries so far that arrived after `since` and pass `test`, in the order answered.
    pub fn since(&self, since: Instant, test: impl Fn(&Entry) -> bool) -> Vec<Entry> {
        let state = &mut *self.state.lock().unwrap();
        state.log.read_to_end(&mut state.unparsed).unwrap();
        let whole = state.unparsed.iter().rposition(|byte| *byte == b'\n');
        let lines: Vec<_> = state
            .unparsed
            .drain(..whole.map_or(0, |at| at + 1))
            .collect();
        let events = serde_json::Deserializer::from_slice(&lines).into_iter();
        state
            .entries
            .extend(events.filter_map(|event| self.entry(&event.unwrap())));

        let wanted = |entry: &&Entry| entry.received >= since && test(entry);
        let mut entries: Vec<_> = state.entries.iter().filter(wanted).cloned().collect();
        entries.sort_by_key(|entry| entry.answered);
        entries
    }

    fn entry(&self, event: &Value) -> Option<Entry> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let time = |key: &str| {
            let at: Timestamp = event[key].as_str()?.parse().ok()?;
            Some(self.epoch.0 + at.duration_since(self.epoch.1).unsigned_abs())
        };
        // A watch is logged at both ends.
        if event["verb"] == "watch" && event["stage"] == "ResponseComplete" {
            return None;
        }
        Some(Entry {
            verb: text(&event["verb"])?,
            uri: text(&event["requestURI"])?,
            status: event["responseStatus"]["code"].as_u64()?,
            node: text(&event["user"]["extra"]["authentication.kubernetes.io/node-name"][0]),
            received: time("requestReceivedTimestamp")?,
            answered: time("stageTimestamp")?,
        })
    }
}

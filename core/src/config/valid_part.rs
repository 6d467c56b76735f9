//! Finds the valid part of a config that has errors, so that a typo need not leave a node unprotected.

use super::error::same_word;
use super::node::{Data, Entry, Node};

/// Half of one of these could mean more than the whole did, so they are kept or left out whole.
const INDIVISIBLE: [&str; 6] = [
    "selector",
    "skip",
    "matchLabels",
    "loadBalancer",
    "freeze",
    "rebalance",
];
/// Each try reads the whole config again. Past this many, what is still unchecked is left out.
const MOST_TRIES: usize = 1000;

/// Says whether the whole config is valid with this value in one place.
type Check<'a> = &'a dyn Fn(Node) -> bool;

/// The tree without its bad parts, and the paths of those.
pub(super) fn prune(root: &Node, is_valid: Check) -> (Option<Node>, Vec<String>) {
    let mut pruner = Pruner::default();
    (pruner.keep("", root, is_valid), pruner.left_out)
}

#[derive(Default)]
struct Pruner {
    left_out: Vec<String>,
    tries: usize,
}

impl Pruner {
    fn keep(&mut self, path: &str, node: &Node, is_valid: Check) -> Option<Node> {
        self.tries += 1;
        let may_try = self.tries <= MOST_TRIES;
        if may_try && is_valid(node.clone()) {
            return Some(node.clone());
        }
        let known = self.left_out.len();
        let is = |name| {
            path.rsplit('.')
                .next()
                .is_some_and(|key| same_word(key, name))
        };
        let data = match &node.data {
            _ if !may_try || INDIVISIBLE.into_iter().any(is) => None,
            Data::Map(entries) => self.keep_entries(path, node.line, entries, is_valid),
            Data::List(groups) if is("nodeGroups") => {
                self.keep_items(path, node.line, groups, is_valid)
            }
            _ => None,
        };
        if data.is_none() {
            self.left_out.truncate(known);
            self.left_out.push(path.into());
        }
        let line = node.line;
        data.map(|data| Node { line, data })
    }

    fn keep_entries(
        &mut self,
        path: &str,
        line: usize,
        entries: &[Entry],
        is_valid: Check,
    ) -> Option<Data> {
        // A group is not valid without its `matchLabels`, and is judged against all that is outside the groups.
        let mut entries: Vec<_> = entries.iter().collect();
        entries.sort_by_key(|it| {
            (
                !same_word(&it.key, "matchLabels"),
                same_word(&it.key, "nodeGroups"),
            )
        });
        let mut kept = Vec::new();
        for entry in entries {
            let with = |value| Entry {
                value,
                ..entry.clone()
            };
            let fits = |value| {
                let data = Data::Map([&kept[..], &[with(value)]].concat());
                is_valid(Node { line, data })
            };
            let path = format!("{path}.{}", entry.key);
            let value = self.keep(path.trim_start_matches('.'), &entry.value, &fits);
            kept.extend(value.map(with));
        }
        (!kept.is_empty()).then_some(Data::Map(kept))
    }

    fn keep_items(
        &mut self,
        path: &str,
        line: usize,
        items: &[Node],
        is_valid: Check,
    ) -> Option<Data> {
        let mut kept = Vec::new();
        for (index, item) in items.iter().enumerate() {
            let fits = |item| {
                let data = Data::List([&kept[..], &[item]].concat());
                is_valid(Node { line, data })
            };
            let item = self.keep(&format!("{path}[{index}]"), item, &fits);
            kept.extend(item);
        }
        (!kept.is_empty()).then_some(Data::List(kept))
    }
}

#[cfg(test)]
mod tests {
    use crate::config::{Approve, Config, EventAction};
    use crate::selector::Labels;

    fn read(text: &str) -> (Config, String) {
        let (config, error) = Config::parse_valid_part(text.as_bytes(), "c.yaml");
        (
            config,
            error.map(|error| error.to_string()).unwrap_or_default(),
        )
    }

    #[test]
    fn a_typo_costs_only_its_own_key_and_every_approval() {
        let (config, error) = read(
            "nodeGroups:\n\
             - {taint: true, phases: {norml: {time: 1s}, high: {time: 7s}}, matchLabels: {pool: a}}\n\
             - {matchLabels: 'a b c', taint: true}\n\
             margin: 4s\npowerOff: true\nevents: {reboot: {lead: 1h, aprove: never}}",
        );
        assert!(
            error.starts_with("c.yaml:6: events.reboot: unknown key"),
            "{error}"
        );
        let left_out = "without events.reboot.aprove, nodeGroups[0].phases.norml, nodeGroups[1],";
        assert!(error.contains(left_out), "{error}");
        let labels = Labels::from([("pool".into(), "a".into())]);
        let tags = [("lastcall.events.reboot.approve".into(), "always".into())];
        let settings = config.resolve(&labels, &tags).settings;
        assert!(settings.taint && !settings.power_off);
        assert_eq!(
            (settings.margin.as_secs(), settings.phases[1].time.as_secs()),
            (4, 7)
        );
        assert_eq!(settings.events.reboot.lead.unwrap().as_secs(), 3600);
        for settings in [settings, config.base()] {
            let events = settings.events;
            assert_eq!(
                [events.reboot.approve, events.terminate.approve],
                [Approve::Never; 2]
            );
        }
    }

    #[test]
    fn no_part_is_kept_that_would_do_more_than_the_whole() {
        let (config, _) = read(
            "events: {freeze: {action: drain, selctor: a=b}}\nloadBalancer: {mode: adminState, pols: [a]}",
        );
        let settings = config.base();
        assert_eq!(settings.events.freeze.action, EventAction::Ignore);
        assert_eq!(
            settings.load_balancer,
            Config::default().base().load_balancer
        );
    }

    #[test]
    fn a_file_that_is_not_yaml_gives_the_defaults_and_a_good_one_is_untouched() {
        let (config, error) = read("margin: [");
        assert!(error.contains("with the defaults"), "{error}");
        assert_eq!(config.base().events.preempt.action, EventAction::Drain);
        assert_eq!(read("{}"), (Config::default(), String::new()));
    }
}

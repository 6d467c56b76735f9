//! Finds settings that are valid, but cannot mean what they say.
//!
//! These are warnings and not errors, because a file that an earlier release accepted must load.

use std::time::Duration;

use super::layer::{Layered, Origin};
use super::settings::*;
use crate::selector::{Operator, Selector};
use crate::text::span;

/// The priority of `system-node-critical`, which no pod can exceed.
const HIGHEST_PRIORITY: i32 = 2_000_001_000;
/// Words that people write for "everything" or "nothing". A selector takes them for a label's key.
const NOT_LABELS: [&str; 11] = [
    "all", "any", "none", "nil", "null", "true", "false", "yes", "no", "on", "off",
];

/// One line for each doubtful setting: its key, where it was set, what happens, and the fix.
pub(super) fn about(layered: &Layered) -> Vec<String> {
    let mut check = Check {
        layered,
        settings: &layered.settings,
        warnings: Vec::new(),
    };
    check.none_words();
    check.pod_selector("skip", layered.settings.skip.as_ref());
    for index in 0..layered.settings.phases.len() {
        check.phase(index);
    }
    let events = &layered.settings.events;
    check.event("preempt", &events.preempt);
    check.event("terminate", &events.terminate);
    check.event("reboot", &events.reboot);
    check.event("redeploy", &events.redeploy);
    check.event("shutdown", &events.shutdown);
    check.event("freeze", &events.freeze);
    check.event("rebalance", &events.rebalance);
    check.shutdown_and_power_off();
    check.load_balancer();
    check.warnings
}

/// What is doubtful about a selector of pods or of nodes, whatever it is used for.
pub(super) fn about_selector(selector: &Selector) -> Option<String> {
    if is_small(selector) && selector.is_contradictory() {
        let message = "matches nothing, since all of its terms must hold at once; \
                       for either of two values, write `key in (a,b)`";
        return Some(message.into());
    }
    let [only] = selector.0.as_slice() else {
        return None;
    };
    let key = &only.key;
    let is_word = NOT_LABELS.iter().any(|word| word.eq_ignore_ascii_case(key));
    (is_word && only.operator == Operator::Exists).then(|| {
        format!("matches only what has a label named `{key}`; write `{{}}` for no selector")
    })
}

/// Whether `wide` is known to match everything that `narrow` matches.
pub(super) fn selects_all_of(wide: &Selector, narrow: &Selector) -> bool {
    is_small(wide) && is_small(narrow) && wide.includes(narrow)
}

/// Only small selectors are analysed. Every pair of phases is compared in every node group, which
/// with selectors at their limit would stall the agent's start.
fn is_small(selector: &Selector) -> bool {
    const MAX_ANALYSED: usize = 32;
    let terms = &selector.0;
    terms.len() <= MAX_ANALYSED
        && terms.iter().map(|term| term.values.len()).sum::<usize>() <= MAX_ANALYSED
}

struct Check<'a> {
    layered: &'a Layered,
    settings: &'a Settings,
    warnings: Vec<String>,
}

impl Check<'_> {
    fn warn(&mut self, key: &str, message: &str) {
        let origin = self.layered.origin(key);
        self.warnings.push(format!("{key} ({origin}): {message}"));
    }

    /// Whether `key` is set, and no later layer has set `switch`. A node group or a tag that turns
    /// a feature off need not also unset that feature's other keys.
    fn is_set_despite(&self, key: &str, switch: &str) -> bool {
        let origin = self.layered.origin(key);
        origin != Origin::Default && origin.rank() >= self.layered.origin(switch).rank()
    }

    /// Release 0.1 read `none` under these keys as the name of a label or an Azure resource.
    fn none_words(&mut self) {
        for key in self.layered.keys_set_to_none() {
            let meaning = match key.rsplit('.').next() {
                Some("skip" | "selector") => "no selector, and not as a label named `none`",
                Some("subscription" | "resourceGroup") => "no value, and not as a name",
                _ => continue,
            };
            self.warn(
                key,
                &format!("`none` is read as {meaning}; write `null` to say so"),
            );
        }
    }

    fn list(&mut self, key: &str, items: &[String]) {
        if let [only] = items
            && only
                .trim_end_matches(".service")
                .eq_ignore_ascii_case("none")
        {
            self.warn(
                key,
                "`none` is read as a name; write `[]` for an empty list",
            );
        }
    }

    fn pod_selector(&mut self, key: &str, selector: Option<&Selector>) {
        let Some(selector) = selector else {
            return;
        };
        let skip = self.settings.skip.as_ref().filter(|_| key != "skip");
        if let Some(message) = about_selector(selector) {
            self.warn(key, &message);
        } else if skip.is_some_and(|skip| selects_all_of(skip, selector)) {
            self.warn(
                key,
                "stops no pod, since `skip` leaves alone all that it matches",
            );
        }
    }

    fn phase(&mut self, index: usize) {
        let phases = &self.settings.phases;
        let phase = &phases[index];
        let earlier = &phases[..index];
        let key = |name: &str| format!("phases.{}.{name}", phase.name);
        self.pod_selector(&key("selector"), phase.selector.as_ref());
        self.list(&key("namespaces"), &phase.namespaces);
        self.list(&key("priorityClasses"), &phase.priority_classes);
        self.list(&key("units"), &phase.units);
        for unit in &phase.units {
            if let Some(first) = earlier.iter().find(|other| other.units.contains(unit)) {
                let message = format!(
                    "phase {} has stopped {unit} by then; list it once",
                    first.name
                );
                self.warn(&key("units"), &message);
            }
        }
        if let Some(priority) = phase.min_priority
            && priority > HIGHEST_PRIORITY
            && phases
                .iter()
                .any(|other| other.min_priority.is_some_and(|p| p < priority))
        {
            let message = format!("no pod has a priority above {HIGHEST_PRIORITY}; lower it");
            self.warn(&key("minPriority"), &message);
        }
        if let Some(message) = pods_of_phase(phases, index) {
            let origin = self.layered.origin_of_phase(&phase.name);
            self.warnings
                .push(format!("phases.{} ({origin}): {message}", phase.name));
        }
    }

    fn event(&mut self, name: &str, policy: &EventPolicy) {
        let key = |key: &str| format!("events.{name}.{key}");
        if policy.action == EventAction::Ignore {
            let idle_keys = [
                ("approve", policy.approve != Approve::Never),
                ("window", policy.window.is_some()),
                ("lead", policy.lead.is_some()),
                ("selector", policy.selector.is_some()),
                ("minDuration", policy.min_duration.is_some()),
                (
                    "disruptionBudgets",
                    policy.disruption_budgets != Budgets::Respect,
                ),
            ];
            for (idle, asks_for_something) in idle_keys {
                if asks_for_something && self.is_set_despite(&key(idle), &key("action")) {
                    let message = "has no effect, since the event's `action` is `ignore`; \
                                   set `action: drain`, or remove this key";
                    self.warn(&key(idle), message);
                }
            }
            return;
        }
        self.pod_selector(&key("selector"), policy.selector.as_ref());
        self.longer_than_margin(&key("lead"), policy.lead);
        if policy.window.is_none() {
            return;
        }
        if policy.approve == Approve::Turn && policy.lead.is_none() {
            let message = "delays only the approval, since with no `lead` the drain starts at once; set a `lead`";
            self.warn(&key("window"), message);
        } else if policy.approve != Approve::Turn
            && self.is_set_despite(&key("window"), &key("approve"))
        {
            self.warn(&key("window"), "has no effect without `approve: turn`");
        }
    }

    fn longer_than_margin(&mut self, key: &str, time: Option<Duration>) {
        let margin = self.settings.margin;
        if let Some(time) = time.filter(|time| *time <= margin) {
            let message = format!(
                "{} leaves no time to drain, since `margin` is {}; make it longer than that",
                span(time),
                span(margin)
            );
            self.warn(key, &message);
        }
    }

    fn shutdown_and_power_off(&mut self) {
        let events = &self.settings.events;
        if events.shutdown.action == EventAction::Drain {
            self.longer_than_margin("shutdownDelay", self.settings.shutdown_delay);
            if events.shutdown.approve != Approve::Never {
                let message = "has no effect, since a shutdown is no event of Azure's; remove it";
                self.warn("events.shutdown.approve", message);
            }
            if events.shutdown.min_duration.is_some() {
                let message = "has no effect, since a shutdown has no known length; remove it";
                self.warn("events.shutdown.minDuration", message);
            }
        }
        if self.settings.power_off
            && events.preempt.action == EventAction::Ignore
            && self.is_set_despite("powerOff", "events.preempt.action")
        {
            let message = "has no effect, since `events.preempt.action` is `ignore`";
            self.warn("powerOff", message);
        }
    }

    fn load_balancer(&mut self) {
        let balancer = &self.settings.load_balancer;
        self.list("loadBalancer.pools", &balancer.pools);
        self.list("loadBalancer.downOnTaints", &balancer.down_on_taints);
        // An explicit `mode: none` is a switch that someone turned off on purpose.
        if self.layered.origin("loadBalancer.mode") != Origin::Default {
            return;
        }
        for (key, is_set) in [
            ("loadBalancer.pools", !balancer.pools.is_empty()),
            ("loadBalancer.subscription", balancer.subscription.is_some()),
            (
                "loadBalancer.resourceGroup",
                balancer.resource_group.is_some(),
            ),
        ] {
            if is_set {
                self.warn(key, "has no effect without `loadBalancer.mode: adminState`");
            }
        }
    }
}

/// What is doubtful about the pods that a phase takes.
fn pods_of_phase(phases: &[Phase], index: usize) -> Option<String> {
    let phase = &phases[index];
    let has_priorities = phases.iter().any(|phase| phase.min_priority.is_some());
    if chooses_pods(phase) {
        if index == 0 && phases.len() > 1 && !has_priorities {
            let message = "also takes every pod that no phase chooses, since it is first and no \
                           phase has a `minPriority`; put `minPriority: 0` on the phase for those";
            return Some(message.into());
        }
        let first = phases[..index].iter().find(|first| shadows(first, phase))?;
        return Some(format!(
            "chooses no pod, since phase {} chooses all of them first; narrow that phase, or move this one above it",
            first.name
        ));
    }
    let takes_pods = phase.min_priority.is_some() || (index == 0 && !has_priorities);
    let has_work = !phase.units.is_empty() || !phase.commands.is_empty();
    // On a plain VM, whose config names no pods, an empty phase with `after` is a pause.
    let is_pause = !phase.after.is_zero() && !has_priorities && !phases.iter().any(chooses_pods);
    if takes_pods || has_work || is_pause {
        return None;
    }
    let message = "catches no pod, and lists no unit or command; \
                   give it a `minPriority` (0 takes ordinary pods) or a `selector`";
    Some(message.into())
}

fn chooses_pods(phase: &Phase) -> bool {
    !phase.priority_classes.is_empty() || !phase.namespaces.is_empty() || phase.selector.is_some()
}

/// Whether `first` chooses every pod that `second` chooses.
fn shadows(first: &Phase, second: &Phase) -> bool {
    // An empty list puts no condition on a pod.
    let includes = |wide: &[String], narrow: &[String]| {
        wide.is_empty() || (!narrow.is_empty() && narrow.iter().all(|name| wide.contains(name)))
    };
    let selector_includes = match (&first.selector, &second.selector) {
        (None, _) => true,
        (Some(_), None) => false,
        (Some(wide), Some(narrow)) => selects_all_of(wide, narrow),
    };
    chooses_pods(first)
        && includes(&first.priority_classes, &second.priority_classes)
        && includes(&first.namespaces, &second.namespaces)
        && selector_includes
}

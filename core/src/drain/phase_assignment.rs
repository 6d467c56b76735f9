//! Which phase a pod joins: the first that selects it, or else the one for its priority.

use crate::config::Phase;
use crate::pod::Pod;

/// The index of the phase that stops `pod`.
pub fn phase_of(pod: &Pod, phases: &[Phase]) -> usize {
    let selecting = phases.iter().position(|phase| selects(phase, pod));
    selecting.or_else(|| by_priority(pod, phases)).unwrap_or(0)
}

/// Whether the phase has a selecting key, and the pod meets all that it has.
fn selects(phase: &Phase, pod: &Pod) -> bool {
    let among = |list: &[String], value| (!list.is_empty()).then(|| list.contains(value));
    let tests = [
        among(&phase.priority_classes, &pod.priority_class),
        among(&phase.namespaces, &pod.namespace),
        phase.selector.as_ref().map(|s| s.matches(&pod.labels)),
    ];
    tests.contains(&Some(true)) && !tests.contains(&Some(false))
}

/// As in the kubelet, a pod joins the phase with the highest `minPriority` that it reaches. A pod
/// below all of them joins the lowest.
fn by_priority(pod: &Pod, phases: &[Phase]) -> Option<usize> {
    let floors = || {
        let indexed = phases.iter().enumerate();
        indexed.filter_map(|(index, phase)| Some((phase.min_priority?, index)))
    };
    let highest_reached = floors()
        .filter(|(floor, _)| *floor <= pod.priority)
        .min_by_key(|(floor, _)| std::cmp::Reverse(*floor));
    highest_reached.or(floors().min()).map(|(_, index)| index)
}

//! What a pod asks of a drain, by its `lastcall/*` annotations and by other tools' conventions.

use std::time::Duration;

use crate::config::{PodAnnotation, Replace, Settings};
use crate::pod::Pod;
use crate::text::{clip, printable};

/// Cluster API's label, with the value `skip` or `wait-completed`.
const CLUSTER_API_DRAIN: &str = "cluster.x-k8s.io/drain";
const LONGEST_DURATION: Duration = Duration::from_hours(24);

/// A pod's wishes, with the settings filled in where it has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preferences {
    /// The index of the phase that the pod wants to join.
    pub phase: Option<usize>,
    /// How long the pod really needs after SIGTERM. This is never more than its grace period.
    pub stop_time: Option<Duration>,
    /// A replacement may be started before the pod's SIGTERM.
    pub replace: bool,
    /// How long before its SIGTERM the pod leaves its endpoints. Zero means that it does not.
    pub withdraw: Duration,
    pub notify: bool,
    /// The pod wants to be stopped as late as still leaves it its whole grace period.
    pub stop_late: bool,
    /// One line for each annotation that is ignored, with the cause and the fix.
    pub problems: Vec<String>,
}

impl Preferences {
    pub fn of(pod: &Pod, settings: &Settings) -> Self {
        let mut preferences = Self {
            replace: settings.replace == Replace::Auto,
            withdraw: settings.withdraw,
            stop_late: pod.annotations.do_not_disrupt || waits_for_completion(pod),
            ..Self::default()
        };
        for (annotation, text) in &pod.annotations.own {
            let result = if settings.pod_annotations.contains(annotation) {
                preferences.apply(*annotation, text.trim(), pod, settings)
            } else {
                Err("lastcall's `podAnnotations` does not allow it on this node".into())
            };
            if let Err(why) = result {
                let name: &str = (*annotation).into();
                let text = printable(&clip(text, 60)).into_owned();
                preferences
                    .problems
                    .push(format!("lastcall/{name}: \"{text}\" is ignored: {why}"));
            }
        }
        preferences
    }

    fn apply(
        &mut self,
        annotation: PodAnnotation,
        text: &str,
        pod: &Pod,
        settings: &Settings,
    ) -> Result<(), String> {
        match annotation {
            PodAnnotation::Phase => self.phase = Some(phase_named(text, settings)?),
            PodAnnotation::StopTime => self.stop_time = Some(duration(text)?.min(pod.grace)),
            // A pod can opt out, but not in where the settings say `never`.
            PodAnnotation::Replace => self.replace &= flag(text)?,
            PodAnnotation::Withdraw => self.withdraw = duration(text)?,
            PodAnnotation::Notify => self.notify = flag(text)?,
        }
        Ok(())
    }
}

/// Whether Cluster API's label tells a drain to leave the pod alone.
pub fn asks_to_be_skipped(pod: &Pod) -> bool {
    has_drain_label(pod, "skip")
}

/// Whether Cluster API's label tells a drain to let the pod finish its work.
pub fn waits_for_completion(pod: &Pod) -> bool {
    has_drain_label(pod, "wait-completed")
}

fn has_drain_label(pod: &Pod, value: &str) -> bool {
    let label = pod.labels.get(CLUSTER_API_DRAIN);
    label.is_some_and(|label| label.eq_ignore_ascii_case(value))
}

fn phase_named(name: &str, settings: &Settings) -> Result<usize, String> {
    let names = || settings.phases.iter().map(|phase| phase.name.as_str());
    let index = names().position(|known| known.eq_ignore_ascii_case(name));
    index.ok_or_else(|| {
        format!(
            "use one of this node's phases: {}",
            Vec::from_iter(names()).join(", ")
        )
    })
}

fn duration(text: &str) -> Result<Duration, String> {
    crate::duration::parse(text)
        .and_then(|duration| Duration::try_from(duration).ok())
        .filter(|duration| *duration <= LONGEST_DURATION)
        .ok_or_else(|| "give a duration of at most 24h, such as 20s".into())
}

fn flag(text: &str) -> Result<bool, String> {
    let flag = text.to_ascii_lowercase().parse();
    flag.map_err(|_| "give \"true\" or \"false\"".into())
}

#[cfg(test)]
mod tests {
    use PodAnnotation::{Notify, Phase, StopTime, Withdraw};

    use super::*;

    fn of(annotations: &[(PodAnnotation, &str)], settings: &Settings) -> Preferences {
        let mut pod = Pod {
            grace: Duration::from_secs(30),
            ..Pod::default()
        };
        pod.annotations.own = annotations
            .iter()
            .map(|(a, text)| (*a, text.to_string()))
            .collect();
        Preferences::of(&pod, settings)
    }

    #[test]
    fn values_are_read_in_any_case_and_a_stop_time_is_cut_to_the_grace_period() {
        let all = [
            (Phase, " Critical"),
            (StopTime, "2m"),
            (PodAnnotation::Replace, "False"),
            (Withdraw, "3"),
            (Notify, "TRUE"),
        ];
        let expected = Preferences {
            phase: Some(2),
            stop_time: Some(Duration::from_secs(30)),
            withdraw: Duration::from_secs(3),
            notify: true,
            ..Preferences::default()
        };
        assert_eq!(of(&all, &Settings::default()), expected);
    }

    #[test]
    fn a_bad_or_forbidden_value_is_reported_and_changes_nothing() {
        let mut settings = Settings::default();
        settings
            .pod_annotations
            .retain(|annotation| *annotation != Notify);
        let bad = [
            (Phase, "lats\n"),
            (StopTime, "-1s"),
            (Withdraw, "soon"),
            (Notify, "true"),
        ];
        let mut read = of(&bad, &settings);
        let problems = std::mem::take(&mut read.problems);
        assert_eq!((read, problems.len()), (of(&[], &settings), 4));
        let expected = r#"lastcall/phase: "lats\n" is ignored: use one of this node's phases: normal, high, critical"#;
        assert_eq!(problems[0], expected);
    }
}

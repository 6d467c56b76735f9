//! Says what fails once, and not for every pod, namespace and retry.

use std::collections::BTreeSet;

use super::messages::Output;
use crate::reconciler::Observation;
use crate::workloads::Failure;

#[derive(Default)]
pub struct Problems {
    /// What has been reported and has not worked since. Each is a phrase such as `read pods`.
    failing: BTreeSet<String>,
    /// The activities that lack a right. One upgrade grants them all, so only the first is reported.
    forbidden: BTreeSet<String>,
}

impl Problems {
    pub fn note(&mut self, activity: String, failure: Option<&Failure>, out: &mut Vec<Output>) {
        let message = match failure {
            None => {
                self.failing.remove(&activity);
                self.forbidden.remove(&activity);
                return;
            }
            Some(Failure::Conflict) => return,
            Some(Failure::Forbidden(why)) => {
                let is_first = self.forbidden.is_empty();
                self.forbidden.insert(activity.clone());
                if !is_first {
                    return;
                }
                format!(
                    "cannot {activity}, so pods may stop before their replacements start; upgrade the chart, which grants this: {why}"
                )
            }
            Some(Failure::Other(why)) => format!("cannot {activity}, and will try again: {why}"),
        };
        if self.failing.insert(activity) {
            out.push(Output::Observe(Observation::Problem(message)));
        }
    }
}

//! Waivers: findings that someone has seen and accepted. They are listed, and count for nothing.

use std::fmt;
use std::str::FromStr;

use super::finding::{Finding, Rule, Status};
use super::report::Report;
use crate::text::clip;

/// One value of `--waive`, or one rule in the annotation `lastcall/waive`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiver {
    pub rule: Rule,
    /// `NAMESPACE/NAME`, `NAMESPACE/*` or a node's name. Without it, the whole rule is waived.
    pub subject: Option<String>,
}

impl Waiver {
    pub fn covers(&self, finding: &Finding) -> bool {
        let names = |wanted: &String| {
            let subject = finding.subject().unwrap_or_default();
            let namespace = wanted.strip_suffix("/*");
            subject == *wanted || (namespace.is_some() && namespace == finding.namespace())
        };
        finding.rule == self.rule
            && finding.status != Status::Pass
            && self.subject.as_ref().is_none_or(names)
    }
}

impl FromStr for Waiver {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (rule, subject) = match text.split_once('=') {
            Some((_, "")) => return Err("write RULE, RULE=NAMESPACE/NAME or RULE=NODE".into()),
            Some((rule, subject)) => (rule, Some(subject.trim().into())),
            None => (&*text, None),
        };
        let rule = rule_named(rule)?;
        Ok(Self { rule, subject })
    }
}

impl fmt::Display for Waiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.rule.as_str())?;
        self.subject
            .iter()
            .try_for_each(|name| write!(f, "={name}"))
    }
}

fn rule_named(name: &str) -> Result<Rule, String> {
    let name = clip(name.trim(), 64).to_ascii_lowercase();
    let distance = |rule: &Rule| strsim::levenshtein(rule.as_str(), &name);
    let nearest = Rule::all().min_by_key(distance).unwrap_or(Rule::OneNode);
    match nearest.as_str() {
        same if same == name => Ok(nearest),
        other => Err(format!("there is no rule `{name}`; is it `{other}`?")),
    }
}

impl Report {
    /// Sets aside the findings that `waiver` covers, and returns whether it covers any.
    pub fn waive(&mut self, waiver: &Waiver) -> bool {
        let covered = self.findings.extract_if(.., |f| waiver.covers(f));
        self.waived.extend(covered);
        self.waived.iter().any(|finding| waiver.covers(finding))
    }

    /// Adds a finding, or sets it aside if its object's annotation lists the rule.
    pub(super) fn add_unless_waived(&mut self, mut finding: Finding, annotation: &[String]) {
        let rules = annotation.iter().map(|name| rule_named(name));
        if rules.clone().any(|rule| rule == Ok(finding.rule)) {
            return self.waived.push(finding);
        }
        // Whoever mistyped a waiver looks at the finding that is still there.
        if let Some(mistake) = rules.filter_map(Result::err).next() {
            finding.message += &format!(" (in lastcall/waive, {mistake})");
        }
        self.findings.push(finding);
    }
}

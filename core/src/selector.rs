//! Kubernetes label selectors, in kubectl's text form and in the API's object form.

mod index;
mod labels;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

pub use self::index::SelectorIndex;
pub use self::labels::{Label, Labels};

/// The most requirements in one selector.
pub const MAX_TERMS: usize = 1_000;
/// The most values in all requirements of one selector together.
pub const MAX_VALUES: usize = 10_000;

/// A label selector. All requirements must hold, so the empty selector matches everything.
///
/// Text past [`MAX_TERMS`] or [`MAX_VALUES`] is refused. An object from the API server cannot be
/// refused, since one odd PodDisruptionBudget would then hide all others in its list. Its selector
/// keeps only the requirements that fit, and so may match more pods, but never fewer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Object")]
pub struct Selector(pub Vec<Requirement>);

/// One term of a selector, such as `app=web`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

/// How a requirement compares a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, IntoStaticStr, VariantArray)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Why a text is not a selector.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    /// The message leaves out `term`, so that the caller decides how much of it is safe to show.
    #[error(
        "not a label requirement; write it like `app=web`, `tier!=db`, `env in (a,b)`, `gpu` or `!gpu`"
    )]
    Malformed { term: String },
    #[error("a selector may have at most {MAX_TERMS} terms and {MAX_VALUES} values")]
    TooLarge,
}

/// Refuses a selector with this many terms and values, if that is past the limits.
pub fn check_size(terms: usize, values: usize) -> Result<(), SelectorError> {
    if terms > MAX_TERMS || values > MAX_VALUES {
        return Err(SelectorError::TooLarge);
    }
    Ok(())
}

/// The API's `LabelSelector`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<Object> for Selector {
    fn from(object: Object) -> Self {
        let labels = Self::from(object.match_labels).0;
        Self::within_limits(labels.into_iter().chain(object.match_expressions))
    }
}

impl From<Labels> for Selector {
    fn from(labels: Labels) -> Self {
        let equal = |(key, value)| Requirement {
            key,
            operator: Operator::In,
            values: vec![value],
        };
        Self::within_limits(labels.into_iter().map(equal))
    }
}

impl Selector {
    fn within_limits(requirements: impl Iterator<Item = Requirement>) -> Self {
        let mut kept = Vec::new();
        let mut values = 0;
        for requirement in requirements {
            if check_size(kept.len() + 1, values + requirement.values.len()).is_ok() {
                values += requirement.values.len();
                kept.push(requirement);
            }
        }
        kept.shrink_to_fit();
        Self(kept)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|wanted| {
            let value = labels.get(&wanted.key);
            let listed = value.is_some_and(|value| wanted.values.contains(value));
            match wanted.operator {
                Operator::In => listed,
                Operator::NotIn => !listed,
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }

    /// Whether no set of labels can match, as with `app=web,app=db`.
    pub fn is_contradictory(&self) -> bool {
        self.allowed_by_key().values().any(Allowed::is_nothing)
    }

    /// Whether this selector matches everything that `other` matches, judged key by key.
    pub fn includes(&self, other: &Self) -> bool {
        let narrow = other.allowed_by_key();
        let includes = |(key, wide): (&&str, &Allowed)| {
            narrow.get(key).is_some_and(|narrow| wide.includes(narrow))
        };
        self.allowed_by_key().iter().all(includes)
    }

    fn allowed_by_key(&self) -> BTreeMap<&str, Allowed<'_>> {
        let mut by_key = BTreeMap::<_, Allowed>::new();
        for requirement in &self.0 {
            by_key
                .entry(requirement.key.as_str())
                .or_default()
                .narrow(requirement);
        }
        by_key
    }
}

/// What all requirements on one key allow that label to be. The default allows anything.
#[derive(Default)]
struct Allowed<'a> {
    must_exist: bool,
    /// The only values that the label may have, if they are limited. None of them is in `except`.
    only: Option<BTreeSet<&'a str>>,
    except: BTreeSet<&'a str>,
}

impl<'a> Allowed<'a> {
    fn narrow(&mut self, requirement: &'a Requirement) {
        let values = requirement.values.iter().map(String::as_str);
        match requirement.operator {
            Operator::In => {
                self.must_exist = true;
                self.only = Some(values.filter(|value| self.allows(value)).collect());
            }
            Operator::NotIn => {
                for value in values {
                    self.except.insert(value);
                    if let Some(only) = &mut self.only {
                        only.remove(value);
                    }
                }
            }
            Operator::Exists => self.must_exist = true,
            Operator::DoesNotExist => self.only = Some(BTreeSet::new()),
        }
    }

    fn allows(&self, value: &str) -> bool {
        !self.except.contains(value) && self.only.as_ref().is_none_or(|only| only.contains(value))
    }

    fn is_nothing(&self) -> bool {
        self.must_exist && self.only.as_ref().is_some_and(BTreeSet::is_empty)
    }

    fn includes(&self, other: &Self) -> bool {
        let includes_values = match &other.only {
            Some(values) => values.iter().all(|value| self.allows(value)),
            None => self.only.is_none() && self.except.is_subset(&other.except),
        };
        includes_values && (other.must_exist || !self.must_exist)
    }
}

impl FromStr for Selector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let mut requirements = Vec::new();
        let mut values = 0;
        for term in terms.map(str::trim) {
            // The commas are counted first, so that a huge set is refused before it is built.
            check_size(requirements.len() + 1, term.matches(',').count())?;
            let parsed =
                requirement(term).ok_or_else(|| SelectorError::Malformed { term: term.into() })?;
            values += parsed.values.len();
            requirements.push(parsed);
            check_size(requirements.len(), values)?;
        }
        Ok(Self(requirements))
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let (key, word) = head.trim().split_once(char::is_whitespace)?;
        let operator = match word.trim().to_ascii_lowercase().as_str() {
            "in" => Operator::In,
            "notin" => Operator::NotIn,
            _ => return None,
        };
        (key, operator, set.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, vec![])
    } else {
        (term, Operator::Exists, vec![])
    };
    let key = key.trim().to_owned();
    let values: Vec<_> = values.iter().map(|v| v.trim().to_owned()).collect();
    (is_label_key(&key) && values.iter().all(|v| is_label_value(v))).then_some(Requirement {
        key,
        operator,
        values,
    })
}

/// Whether Kubernetes accepts `key` as the key of a label or a taint.
pub fn is_label_key(key: &str) -> bool {
    let is_domain = |prefix: &str| {
        let is_part = |part: &str| !part.is_empty() && is_label_value(part) && !part.contains('_');
        prefix.len() <= 253
            && !prefix.contains(|c: char| c.is_ascii_uppercase())
            && prefix.split('.').all(is_part)
    };
    let (prefix, name) = match key.split_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (None, key),
    };
    prefix.is_none_or(is_domain) && !name.is_empty() && is_label_value(name)
}

/// Whether Kubernetes accepts `value` as a label's value.
pub fn is_label_value(value: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric();
    value.is_empty()
        || (value.len() <= 63
            && value.starts_with(word)
            && value.ends_with(word)
            && value.chars().all(|c| word(c) || "-_.".contains(c)))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |r: &Requirement| match (r.operator, r.values.as_slice()) {
            (Operator::In, [one]) => format!("{}={one}", r.key),
            (Operator::NotIn, [one]) => format!("{}!={one}", r.key),
            (Operator::In, many) => format!("{} in ({})", r.key, many.join(",")),
            (Operator::NotIn, many) => format!("{} notin ({})", r.key, many.join(",")),
            (Operator::Exists, _) => r.key.clone(),
            (Operator::DoesNotExist, _) => format!("!{}", r.key),
        };
        f.write_str(&self.0.iter().map(term).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_matches_as_in_kubernetes() {
        let labels = Labels::from([("app".into(), "web".into())]);
        for (text, expected) in [
            ("app=web", true),
            ("app == db", false),
            ("tier!=db", true),
            ("app in (db, web),!gpu", true),
            ("app notin (db,web)", false),
            ("app,example.com/gpu", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), expected, "{text}");
            assert_eq!(selector.to_string().parse(), Ok(selector));
        }
    }

    #[test]
    fn malformed_terms_are_named() {
        for text in ["app: web", "a in (b", "=x", "a=b,", "a=b c"] {
            let error = text.parse::<Selector>().unwrap_err();
            assert!(error.to_string().contains("app=web"), "{error}");
        }
    }

    #[test]
    fn inclusion_and_contradiction_agree_with_matching() {
        let terms = [
            "",
            "a",
            "!a",
            "a=1",
            "a=2",
            "a!=1",
            "a in (1,2)",
            "a notin (1,2)",
            "b=1",
        ];
        let mut selectors = Vec::<Selector>::new();
        for first in terms {
            for second in terms {
                selectors.push(
                    format!("{first},{second}")
                        .trim_matches(',')
                        .parse()
                        .unwrap(),
                );
            }
        }
        let values = [None, Some("1"), Some("2"), Some("3")];
        let mut all_labels = Vec::<Labels>::new();
        for a in values {
            for b in values {
                let label = |(key, value): (&str, Option<&str>)| Some((key.into(), value?.into()));
                all_labels.push([("a", a), ("b", b)].into_iter().filter_map(label).collect());
            }
        }
        for narrow in &selectors {
            let matched: Vec<_> = all_labels.iter().filter(|l| narrow.matches(l)).collect();
            assert_eq!(narrow.is_contradictory(), matched.is_empty(), "{narrow}");
            for wide in selectors.iter().filter(|_| !matched.is_empty()) {
                let expected = matched.iter().all(|labels| wide.matches(labels));
                assert_eq!(wide.includes(narrow), expected, "{wide} and {narrow}");
            }
        }
    }
}

//! Kubernetes label selectors, in kubectl's text form and in the API's object form.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

pub type Labels = BTreeMap<String, String>;

/// All requirements must hold, so the empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Object")]
pub struct Selector(pub Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<Object> for Selector {
    fn from(object: Object) -> Self {
        let mut selector = Self::from(object.match_labels);
        selector.0.extend(object.match_expressions);
        selector
    }
}

impl From<Labels> for Selector {
    fn from(labels: Labels) -> Self {
        let equal = |(key, value)| Requirement {
            key,
            operator: Operator::In,
            values: vec![value],
        };
        Self(labels.into_iter().map(equal).collect())
    }
}

impl Selector {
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
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        });
        let parse = |term: &str| {
            requirement(term.trim()).ok_or_else(|| {
                format!(
                    "{:?} is not a label requirement; write it like `app=web`, `tier!=db`, \
                     `env in (a,b)`, `gpu` or `!gpu`",
                    crate::text::clip(term.trim(), 80)
                )
            })
        };
        terms.map(parse).collect::<Result<_, _>>().map(Self)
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
            assert!(error.contains("app=web"), "{error}");
        }
    }
}

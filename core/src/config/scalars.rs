//! The codecs of durations, numbers, words and names.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use strum::VariantArray;
use url::Url;

use super::codec::Codec;
use super::error::{Result, same_word};
use super::node::Node;
use super::settings::*;
use crate::duration;
use crate::selector::{Operator, is_label_key, is_label_value};

pub(super) const MINUTE: u64 = 60;
pub(super) const HOUR: u64 = 60 * MINUTE;

/// A duration of at most `MAX` seconds. The bound is there so that no sum of durations or instants can overflow.
pub(super) struct Time<const MAX: u64, const MIN_MILLIS: u64 = 0>;

impl<const MAX: u64, const MIN_MILLIS: u64> Codec for Time<MAX, MIN_MILLIS> {
    type Value = Duration;

    fn read(node: &Node) -> Result<Duration> {
        let what = "a duration such as 30s, 1m30s or 2h, or a number of seconds";
        // A config refuses `1,500s` and `1:30`, because people read each of them in two ways.
        let text = Some(node.text(what)?).filter(|text| !text.contains([',', ':']));
        let parsed = text.and_then(duration::parse);
        let millis = parsed.ok_or_else(|| node.expected(what))?.as_millis_f64();
        if !(MIN_MILLIS as f64..=MAX as f64 * 1e3).contains(&millis) {
            let min = Duration::from_millis(MIN_MILLIS);
            let max = Duration::from_secs(MAX);
            return Err(node.expected(&format!("from {} to {}", exact(min), exact(max))));
        }
        Ok(Duration::from_millis(millis.round() as u64))
    }

    fn show(duration: &Duration) -> Value {
        exact(*duration).into()
    }

    fn schema() -> Value {
        json!({
            "type": ["string", "number"],
            "pattern": r"^([0-9.]+d?|([0-9.]+(h|m|s|ms))+)$",
            "minimum": MIN_MILLIS as f64 / 1e3,
            "maximum": MAX,
        })
    }
}

/// Prints a duration with no rounding, so that it can be read back.
fn exact(duration: Duration) -> String {
    match (duration.as_secs(), duration.subsec_millis()) {
        (seconds @ 1.., 0) if seconds % HOUR == 0 => format!("{}h", seconds / HOUR),
        (seconds @ 1.., 0) if seconds % MINUTE == 0 => format!("{}m", seconds / MINUTE),
        _ => format!("{}s", duration.as_millis() as f64 / 1e3),
    }
}

pub(super) struct Flag;

impl Codec for Flag {
    type Value = bool;

    fn read(node: &Node) -> Result<bool> {
        match node.text("true or false")?.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(node.expected("true or false")),
        }
    }

    fn show(flag: &bool) -> Value {
        (*flag).into()
    }

    fn schema() -> Value {
        json!({"type": "boolean"})
    }
}

pub(super) struct Priority;

impl Codec for Priority {
    type Value = i32;

    fn read(node: &Node) -> Result<i32> {
        let what = "a whole number from -2147483648 to 2147483647";
        // The text is parsed as a float, because Helm writes 2000000000 as 2e+09.
        match node.text(what)?.replace('_', "").parse::<f64>() {
            Ok(number) if f64::from(number as i32) == number => Ok(number as i32),
            _ => Err(node.expected(what)),
        }
    }

    fn show(priority: &i32) -> Value {
        (*priority).into()
    }

    fn schema() -> Value {
        json!({"type": "integer", "minimum": i32::MIN, "maximum": i32::MAX})
    }
}

/// A whole number from 0 to `MAX`.
pub(super) struct Count<const MAX: usize>;

impl<const MAX: usize> Codec for Count<MAX> {
    type Value = usize;

    fn read(node: &Node) -> Result<usize> {
        let number = Priority::read(node)
            .ok()
            .and_then(|n| usize::try_from(n).ok());
        let expected = || node.expected(&format!("a whole number from 0 to {MAX}"));
        number.filter(|number| *number <= MAX).ok_or_else(expected)
    }

    fn show(count: &usize) -> Value {
        (*count).into()
    }

    fn schema() -> Value {
        json!({"type": "integer", "minimum": 0, "maximum": MAX})
    }
}

/// An enum that is written as one word. strum derives the words from the variants' names.
pub(super) trait Word: VariantArray + Copy + Into<&'static str> {}

impl Word for DaemonSets {}
impl Word for HoldPods {}
impl Word for Replace {}
impl Word for PodAnnotation {}
impl Word for EventAction {}
impl Word for Approve {}
impl Word for Budgets {}
impl Word for LoadBalancerMode {}
impl Word for RecoveryMode {}
impl Word for WebhookFormat {}
impl Word for Operator {}

fn words<W: Word>() -> Vec<&'static str> {
    W::VARIANTS.iter().map(|&variant| variant.into()).collect()
}

/// The position of the word that `node` holds.
fn find_word(node: &Node, words: &[&str]) -> Result<usize> {
    let what = format!("one of {}", words.join(", "));
    let text = node.text(&what)?;
    let position = words.iter().position(|word| same_word(text, word));
    position.ok_or_else(|| node.expected(&what))
}

impl<W: Word> Codec for W {
    type Value = Self;

    fn read(node: &Node) -> Result<Self> {
        Ok(Self::VARIANTS[find_word(node, &words::<W>())?])
    }

    fn show(value: &Self) -> Value {
        Value::from((*value).into())
    }

    fn schema() -> Value {
        json!({"enum": words::<W>()})
    }
}

/// Defines the codec of a text: `$check` gives its stored spelling, or `None` to refuse it.
macro_rules! text {
    ($name:ident, $what:literal, $check:expr) => {
        pub(super) struct $name;

        impl Codec for $name {
            type Value = String;

            fn read(node: &Node) -> Result<String> {
                let check: fn(&str) -> Option<String> = $check;
                check(node.text($what)?).ok_or_else(|| node.expected($what))
            }

            fn show(text: &String) -> Value {
                text.as_str().into()
            }

            fn schema() -> Value {
                json!({"type": "string"})
            }
        }
    };
}

fn made_of(text: &str, max: usize, marks: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    (1..=max).contains(&text.len()) && text.chars().all(allowed)
}

fn is_azure_name(text: &str) -> bool {
    let allowed = |c: char| c.is_alphanumeric() || "-_.()".contains(c);
    (1..=90).contains(&text.chars().count()) && text.chars().all(allowed) && !text.ends_with('.')
}

// A name has no dots, because a tag reaches a phase as `phases.NAME.time`.
text!(
    Name,
    "a name of up to 63 letters, digits, `-` and `_`",
    |text| made_of(text, 63, "-_").then(|| text.into())
);
// Kubernetes has only lower-case names, so another case can mean only that one.
text!(
    ObjectName,
    "one Kubernetes name, such as kube-system",
    |text| (made_of(text, 253, "-.") && !text.ends_with(['.', '-']))
        .then(|| text.to_ascii_lowercase())
);
text!(LabelKey, "a key such as example.com/name", |text| {
    is_label_key(text).then(|| text.into())
});
text!(
    LabelValue,
    "a label value: up to 63 letters, digits, `-`, `_` and `.`",
    |text| is_label_value(text).then(|| text.into())
);
text!(AzureName, "an Azure name or id, without slashes", |text| {
    is_azure_name(text).then(|| text.into())
});
text!(Pool, "`pool` or `loadBalancer/pool`", |text| {
    text.splitn(2, '/').all(is_azure_name).then(|| text.into())
});
text!(Unit, "one systemd unit, such as nginx.service", |text| {
    const KINDS: &str = "service socket target device mount automount swap timer path slice scope";
    let name = match text.rsplit_once('.') {
        Some((_, suffix)) if KINDS.split(' ').any(|kind| kind == suffix) => text.to_owned(),
        _ => format!("{text}.service"),
    };
    (made_of(&name, 255, r":-_.@\") && !name.starts_with('.')).then_some(name)
});
// The endpoint receives Azure's bearer token, so plain http must stay on this machine.
text!(
    Endpoint,
    "an https URL, or an http URL of this machine",
    |text| {
        let url = Url::parse(text).ok()?;
        let local = matches!(url.host_str()?, "localhost" | "127.0.0.1" | "[::1]");
        let safe = url.scheme() == "https" || (url.scheme() == "http" && local);
        (safe && url.password().is_none()).then(|| text.trim_end_matches('/').into())
    }
);

/// A webhook's URL. The URL is a credential, so it is never shown, not even in an error.
pub(super) struct SecretUrl;

impl Codec for SecretUrl {
    type Value = String;

    fn read(node: &Node) -> Result<String> {
        let text = node.text("a URL")?;
        match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text.into()),
            _ => Err(node.error("expected a URL that starts with https:// or http://")),
        }
    }

    fn show(_: &String) -> Value {
        "(hidden)".into()
    }

    fn schema() -> Value {
        json!({"type": "string", "pattern": "^https?://"})
    }
}

/// The path of a file.
pub(super) struct File;

impl Codec for File {
    type Value = PathBuf;

    fn read(node: &Node) -> Result<PathBuf> {
        match node.text("a path")? {
            text if text.contains("://") => Err(node.expected("a path")),
            text => Ok(text.into()),
        }
    }

    fn show(path: &PathBuf) -> Value {
        path.to_string_lossy().into()
    }

    fn schema() -> Value {
        json!({"type": "string"})
    }
}

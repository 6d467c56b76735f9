//! Formats a record as JSON, or for Slack or Teams. Names from outside stay plain text.

use std::time::Duration;

use lastcall_core::config::WebhookFormat;
use lastcall_core::protocol::Source;
use lastcall_core::record::{Cutoff, Impact, Record, Stage};
use lastcall_core::text::{clip, printable, span};
use serde_json::{Value, json};

/// How many problems, and how many items that did not end cleanly, a chat message names.
const LISTED: usize = 10;
const LINE_BYTES: usize = 300;
const SLACK_SECTION_BYTES: usize = 3000;

/// People hear of the impact only if someone was hurt. Programs get every record.
pub fn is_worth_sending(format: WebhookFormat, stage: Stage, record: &Record) -> bool {
    let is_harmless = record.impact.as_ref().is_some_and(Impact::is_harmless);
    format == WebhookFormat::Json || stage != Stage::Impact || !is_harmless
}

/// The JSON to post to a webhook of this format.
pub fn body(format: WebhookFormat, stage: Stage, record: &Record) -> Value {
    match format {
        WebhookFormat::Json => record.to_json(stage),
        WebhookFormat::Slack => slack(&lines(stage, record)),
        WebhookFormat::Teams => teams(&lines(stage, record)),
    }
}

/// The JSON of a test message. It has no record, so that nothing takes it for a notice.
pub fn test_body(format: WebhookFormat) -> Value {
    let lines = ["A test from `lastcall doctor`. Nothing is being drained.".to_owned()];
    match format {
        WebhookFormat::Json => json!({"stage": "test", "message": lines[0]}),
        WebhookFormat::Slack => slack(&lines),
        WebhookFormat::Teams => teams(&lines),
    }
}

/// The record in one line, for the log and the top of a chat message.
pub fn headline(stage: Stage, record: &Record) -> String {
    let mut subject = format!("{}: {}", record.node, record.reason);
    if record.source.is_synthetic() {
        subject = format!("{subject} ({})", record.source);
    }
    if record.source == Source::Fence {
        subject = format!("{}: the VM's loss", record.node);
    }
    if stage == Stage::Start {
        if record.source == Source::Fence {
            return format!("{subject} is proven, and came with no notice");
        }
        return match record.notice_ms {
            Some(given) => format!("{subject} announced, with {} of notice", millis(given)),
            None => format!("{subject} announced for {:.0}", record.deadline),
        };
    }
    if let Some(impact) = record.impact.as_ref().filter(|_| stage == Stage::Impact) {
        let (dark, services) = (impact.dark_services().count(), impact.services.len());
        let (short, workloads) = (impact.unrecovered().count(), impact.workloads.len());
        return format!(
            "{subject} left {dark} of {services} Services dark for a time, and {short} of {workloads} workloads not yet whole"
        );
    }
    let detail = match (record.cutoff, record.finished_ms) {
        (Some(Cutoff::NodeDeleted), _) => ", the Node was deleted first".into(),
        (Some(Cutoff::NoticeRemoved), _) => ", the notice was removed first".into(),
        (Some(Cutoff::Silence), _) => ", nothing was heard after the deadline".into(),
        (Some(Cutoff::Fenced), _) => ", the VM is off and the node is fenced".into(),
        (None, Some(took)) => format!(", after {}", millis(took)),
        (None, None) => String::new(),
    };
    format!("{subject} ended, outcome {}{detail}", record.outcome_name())
}

fn lines(stage: Stage, record: &Record) -> Vec<String> {
    let mut lines = vec![headline(stage, record)];
    if stage == Stage::End {
        lines.extend(record.ack.iter().map(|ack| {
            let after = ack.latency_ms.map(|ms| format!(" after {}", millis(ms)));
            let why = ack.message.as_ref().map(|why| format!(" ({why})"));
            let after = after.unwrap_or_default();
            let why = why.unwrap_or_default();
            format!("Load balancer: {}{after}{why}", ack.result)
        }));
        let (clean, others): (Vec<_>, Vec<_>) = record
            .items
            .iter()
            .partition(|item| item.verdict == "clean");
        if !record.items.is_empty() {
            lines.push(format!(
                "Stopped cleanly: {} of {}",
                clean.len(),
                record.items.len()
            ));
        }
        let named = others.iter().take(LISTED);
        lines.extend(named.map(|item| format!("{}: {}", item.seen.name, item.verdict)));
        let unnamed = others
            .len()
            .saturating_sub(LISTED)
            .saturating_add(record.omitted);
        if unnamed > 0 {
            lines.push(format!("Not listed: {unnamed} more"));
        }
        lines.extend(record.problems.iter().take(LISTED).cloned());
    }
    if let Some(impact) = record.impact.as_ref().filter(|_| stage == Stage::Impact) {
        lines.extend(impact.dark_services().take(LISTED).map(|service| {
            let so_far = if service.still_dark { " so far" } else { "" };
            format!(
                "{}: no ready endpoint for {}{so_far}",
                service.name,
                millis(service.dark_ms)
            )
        }));
        let short = impact.unrecovered().take(LISTED);
        lines.extend(short.map(|it| format!("{} {}: not yet whole", it.kind, it.name)));
    }
    let tidy = |line: &String| clip(&printable(line), LINE_BYTES);
    lines.iter().map(tidy).collect()
}

fn slack(lines: &[String]) -> Value {
    let escape = |text: &str| {
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    };
    let text = clip(&escape(&lines.join("\n")), SLACK_SECTION_BYTES);
    json!({
        "text": text.lines().next(),
        "mrkdwn": false,
        "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}}],
    })
}

/// Builds an Adaptive Card. It uses `TextRun`, which Teams never reads as Markdown, unlike
/// `TextBlock`.
fn teams(lines: &[String]) -> Value {
    let block = |(index, line)| {
        let weight = if index == 0 { "Bolder" } else { "Default" };
        let run = json!({"type": "TextRun", "text": line, "weight": weight});
        json!({"type": "RichTextBlock", "inlines": [run]})
    };
    let body: Vec<_> = lines.iter().enumerate().map(block).collect();
    json!({
        "type": "message",
        "attachments": [{
            "contentType": "application/vnd.microsoft.card.adaptive",
            "content": {"type": "AdaptiveCard", "version": "1.2", "body": body},
        }],
    })
}

fn millis(ms: u64) -> String {
    span(Duration::from_millis(ms))
}

#[cfg(test)]
mod tests {
    use lastcall_core::protocol::{Ack, Notice};

    use super::*;

    const MARKUP: &str = "ns/<!channel> *b* [x](http://e) \"q\" &\nforged";

    fn record() -> Record {
        let notice = json!({
            "v": 1, "id": "n1", "source": "imds", "reason": "spot-eviction",
            "started": "2026-01-01T00:00:00Z", "deadline": "2026-01-01T00:00:28Z",
            "progress": {"items": [
                {"name": "ns/a", "by": "request", "ending": "clean"},
                {"name": "ns/b", "by": "override", "ending": "killed"},
                {"name": MARKUP, "by": "request"},
            ]},
        });
        let ack = r#"{"id": "n1", "result": "down", "time": "2026-01-01T00:00:01.5Z"}"#;
        let (notice, ack) = (Notice::parse(&notice.to_string()), Ack::parse(ack));
        Record {
            cutoff: Some(Cutoff::NodeDeleted),
            ..Record::from_notice("node-a", &notice.unwrap(), ack.ok().as_ref())
        }
    }

    #[test]
    fn json_says_only_what_was_seen() {
        let json = body(WebhookFormat::Json, Stage::End, &record());
        assert_eq!(json["outcome"], "unknown");
        assert_eq!(json["cutoff"], "node-deleted");
        assert_eq!(json["noticeMs"], 28_000);
        assert_eq!(json["ack"]["latencyMs"], 1500);
        assert_eq!(json["items"][1]["verdict"], "killed, budget overridden");
        assert_eq!(json["items"][2]["verdict"], "unknown, last seen stopping");
        assert_eq!(json["items"][2]["name"], MARKUP);
    }

    #[test]
    fn markup_stays_text_in_slack() {
        let json = body(WebhookFormat::Slack, Stage::End, &record());
        let text = &json["blocks"][0]["text"];
        assert_eq!(text["type"], "plain_text");
        let text = text["text"].as_str().unwrap();
        assert!(text.contains("&lt;!channel&gt;") && !text.contains('<'));
        assert!(text.contains("Stopped cleanly: 1 of 3") && !text.contains("\nforged"));
    }

    #[test]
    fn people_hear_of_an_impact_only_if_it_hurt() {
        let with_dark_time = |ms: u64| {
            let impact = json!({"services": [{"name": MARKUP, "darkMs": ms}]});
            Record {
                impact: serde_json::from_value(impact).unwrap(),
                ..record()
            }
        };
        let is_sent = |format, ms| is_worth_sending(format, Stage::Impact, &with_dark_time(ms));
        assert!(is_sent(WebhookFormat::Json, 0) && is_sent(WebhookFormat::Slack, 1));
        assert!(!is_sent(WebhookFormat::Slack, 0));
        let text = body(WebhookFormat::Slack, Stage::Impact, &with_dark_time(7600)).to_string();
        assert!(text.contains("no ready endpoint for 7.6s") && !text.contains('<'));
    }

    #[test]
    fn markup_stays_text_in_teams() {
        let json = body(WebhookFormat::Teams, Stage::End, &record());
        let blocks = json["attachments"][0]["content"]["body"]
            .as_array()
            .unwrap();
        assert!(blocks.iter().all(|b| b["inlines"][0]["type"] == "TextRun"));
        assert!(json.to_string().contains("[x](http://e)"));
    }
}

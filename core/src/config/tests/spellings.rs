//! A file as people save and type it means what the clean one does.

use super::*;

#[test]
fn other_spellings_mean_the_same() {
    #[rustfmt::skip]
    let cases: [(&str, &[&str]); 8] = [
        ("ack: {holdFor: 1m30s}", &["ack: {holdFor: 90}", "ack: {holdFor: '90'}", "ack.holdFor: 90.0", "Ack: {hold_for: 1.5M}", "ack: {hold-for: 90 seconds}", r#"{"$schema": "x", "ack": {"holdFor": "PT90S"}}"#]),
        ("taint: true", &["taint: 'true'", "taint: Yes", "---\ntaint: on # why\n...\n---\n"]),
        ("events: {freeze: {action: drain}}", &["events: {Freeze: {action: Drain}}", "events.freeze.action: DRAIN"]),
        ("phases: [{minPriority: 2000000000}]", &["phases: [{minPriority: 2e+09}]", "phases: [{minPriority: '2_000_000_000'}]"]),
        ("phases: [{units: [a.b.service]}]", &["phases: [{units: a.b}]"]),
        ("skip: app=web", &["skip: {app: web}", "skip: {matchLabels: {app: web}}", "skip: {matchExpressions: [{key: app, operator: in, values: [web]}]}"]),
        ("events: {reboot: {lead: 1m}, redeploy: {lead: 1m}}", &["events: {reboot: &a {lead: 1m}, redeploy: *a}", "events: {reboot: &a {lead: 1m}, redeploy: {<<: *a}}", "events: {reboot: {'<<': {lead: 2m}, lead: 1m}, redeploy: {'<<': [{lead: 1m}]}}"]),
        ("events.reboot.lead: 48h", &["events.reboot.lead: 2d"]),
    ];
    for (clean, others) in cases {
        assert_ne!(parse(clean), Config::default());
        for other in others {
            assert_eq!(parse(other), parse(clean), "{other}");
        }
    }
    for empty in ["skip: {}", "skip: ''", "skip: {matchLabels: {}}"] {
        assert_eq!(parse(empty).base().skip, None);
    }
}

#[test]
fn a_scalar_keeps_the_text_that_was_written() {
    let written = [
        "010", "1.10", "0x1F", "1e3", "1e999", "+5", "1_0", "yes", "N", "True", ".inf", "nuLL",
    ];
    let text = format!(
        "# é\nphases: [{{commands: [[echo, {}, &n 007, *n, !!str 1.0, !!int '2']]}}]",
        written.join(", ")
    );
    let run = parse(&text).base().phases[0].commands[0].run.clone();
    assert_eq!(
        run[1..],
        [&written[..], &["007", "007", "1.0", "2"]].concat()
    );
}

#[test]
fn a_key_of_its_own_wins_over_a_merged_one_and_an_earlier_merge_over_a_later() {
    let merged = "events:
      reboot: &a {lead: 60, approve: never}
      redeploy: &b {lead: 2m, minDuration: 010}
      terminate: {<<: [*a, *b], approve: user}";
    let terminate = parse(merged).base().events.terminate;
    assert_eq!(terminate.lead, Some(secs(60)));
    assert_eq!(terminate.min_duration, Some(secs(10)));
    assert_eq!(terminate.approve, Approve::User);
}

#[test]
fn none_unsets_a_key_as_in_the_tables_of_the_docs() {
    for key in [
        "skip",
        "shutdownDelay",
        "events.terminate.selector",
        "events.reboot.lead",
        "events.reboot.minDuration",
        "phases.high.selector",
        "phases.high.minPriority",
        "loadBalancer.subscription",
        "loadBalancer.resourceGroup",
        "loadBalancer.endpoint",
    ] {
        for word in ["none", "None", "'NONE'"] {
            assert_eq!(
                parse(&format!("{key}: {word}")),
                parse(&format!("{key}: null")),
                "{key}"
            );
        }
    }
    let tagged = resolve(&parse("skip: a"), &[], &["lastcall.skip=none"]);
    assert_eq!(tagged.settings.skip, None);
}

#[test]
fn any_mix_of_saving_habits_gives_the_same_config() {
    let clean = every_key();
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..100 {
        let newline = random
            .choice(["\n", "\r\n", "\r", "  \n\n", " # é\n"])
            .unwrap();
        let mut text = random.choice(["", "\u{feff}"]).unwrap().to_owned();
        for line in clean.lines() {
            let is_word = |text: &str| text.trim().chars().all(char::is_alphanumeric);
            text += &match line.split_once(": ") {
                Some((key, value)) if is_word(key) && is_word(value) && random.bool() => {
                    format!("{}: \"{}\"", key.to_uppercase(), value.to_uppercase())
                }
                _ => line.into(),
            };
            text += newline;
        }
        let bytes = match random.u8(..3) {
            0 => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            1 => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => text.clone().into_bytes(),
        };
        assert_eq!(Config::parse(&bytes, "c.yaml"), Ok(parse(&clean)), "{text}");
    }
}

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
        ("events: {reboot: {lead: 1m}, redeploy: {lead: 1m}}", &["events: {reboot: &a {lead: 1m}, redeploy: *a}", "events: {reboot: &a {lead: 1m}, redeploy: {<<: *a}}"]),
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

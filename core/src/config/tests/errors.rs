//! A refusal gives the file, the line, the key and the fix.

use super::*;

fn error(text: &str) -> String {
    match Config::parse(text.as_bytes(), "c.yaml") {
        Ok(_) => panic!("accepted: {text}"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn each_mistake_is_placed_and_explained() {
    #[rustfmt::skip]
    let cases = [
        ("taint: true\nmargn: 2s", "c.yaml:2: unknown key \"margn\"; did you mean `margin`?"),
        ("events:\n  freeze:\n    acton: drain", "c.yaml:3: events.freeze: unknown key \"acton\"; did you mean `action`?"),
        ("nodeGrups: []", "did you mean `nodeGroups`?"),
        ("ack:\nholdFor: 5s", "c.yaml:2: holdFor: misplaced key; did you mean `ack.holdFor`?"),
        ("phases:\n- name: a\n- name: b\n  tim: 5s", "c.yaml:4: phases[1]: unknown key \"tim\"; did you mean `time`?"),
        ("nodeGroups:\n- matchLabels: {a: b}\n  ack: {holdFor: soon}", "c.yaml:3: nodeGroups[0].ack.holdFor: expected a duration"),
        ("nodeGroups:\n- matchLabels: {}\n  loadBalancer: {mode: none}", "c.yaml:3: nodeGroups[0].loadBalancer: is one for the whole cluster"),
        ("nodeGroups: [{name: a, margin: 1}]", "needs `matchLabels`"),
        ("nodeGroups: [{name: a, matchLabels: x=1}, {matchLabels: 'x=1,y=2'}]", "nodeGroups[1]: never applies, because a"),
        ("daemonSets: evict", "expected one of keep, stop, found \"evict\""),
        ("events: {freeze: drain}", "events.freeze: expected a map with any of action, lead"),
        ("margin:", "c.yaml:1: margin: expected a duration"),
        ("margin: 2000", "expected from 0s to 10m"),
        ("margin: -1s", "expected from 0s to 10m"),
        ("margin: NaN", "expected a duration"),
        ("margin: 1,500s", "expected a duration"),
        ("margin: 1s\nMargin: 2s", "c.yaml:2: margin: is set twice"),
        ("phases: [{name: a}]\nshutdownGracePeriodByPodPriority: [{priority: 0}]", "c.yaml:2: phases: is set twice"),
        ("phases: []", "at least one phase"),
        ("phases: {name: a}", "new phases need a list"),
        ("phases: [{time: 0}]", "phases[0].time: expected from 0.001s to 24h"),
        ("phases: [{minPriority: 3000000000}]", "a whole number"),
        ("phases:\n- {minPriority: 1}\n- {minPriority: 1}", "c.yaml:3: phases: two phases have the priority 1"),
        ("phases: [{name: a}, {name: A}]", "two phases are named A"),
        ("phases: [{units: [a b]}]", "phases[0].units[0]: expected one systemd unit"),
        ("phases: [{commands: [nginx -s quit]}]", "write {run: [program, argument, ...]}"),
        ("phases: [{commands: [{run: a | b}]}]", "[/bin/sh, -c, "),
        ("phases: [{commands: [{run: [nginx -s quit]}]}]", "an item of its own"),
        ("phases: [{commands: [{undo: [a]}]}]", "needs `run"),
        ("skip: !gpu", "needs quotes"),
        ("skip: {matchLabel: {a: b}}", "did you mean `matchLabels`?"),
        ("skip: {matchExpressions: [{key: a, operator: In}]}", "need `values`"),
        ("extraLabels: {a: }", "extraLabels.a: has no value"),
        ("extraLabels: {cloudprovider.azure.microsoft.com/draining: x}", "sets cloudprovider"),
        ("loadBalancer: {endpoint: 'http://arm.example'}", "an https URL"),
        ("webhooks: [{format: slack}]", "exactly one of"),
        ("ack:\n\tholdFor: 1s", "c.yaml:2: not valid YAML: tabs"),
        ("taint:\u{a0}true\nmargin: 1", "c.yaml:2: not valid YAML"),
        ("```yaml\ntaint: true\n```", "c.yaml:1: not valid YAML"),
        ("taint: true\ntaint: false", "c.yaml:2: \"taint\" is set twice"),
        ("margin: *a", "c.yaml:1: not valid YAML: while parsing node, found unknown anchor"),
        ("margin: 1s\n---\ntaint: true", "c.yaml:3: a second document"),
        ("apiVersion: v1\nkind: ConfigMap", "manifest or Helm values"),
        ("\"a\\nb\\e[2J\": 1", "unknown key \"a\\nb\\u{1b}[2J\""),
    ];
    for (text, expected) in cases {
        let error = error(text);
        assert!(error.contains(expected), "{text}\n{error}");
    }
}

#[test]
fn each_limit_is_stated_when_it_is_passed() {
    let bomb: String = (1..10)
        .map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9)))
        .collect();
    let long = format!("phases: [{{commands: [[a, {}]]}}]", "x".repeat(17_000));
    for (text, expected) in [
        ("#".repeat(MAX_FILE_BYTES + 1), "at most 256 KiB"),
        ("- ".repeat(100_000), "16 levels"),
        ("[".repeat(100) + &"]".repeat(100), "16 levels"),
        (format!("k0: &k0 x\n{bomb}"), "20000 values"),
        (format!("phases: [{}]", "{},".repeat(33)), "limit is 32"),
        (long, "more than 16 KiB"),
    ] {
        let error = error(&text);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn any_damage_gives_settings_or_one_line() {
    let sample: Vec<_> = every_key().chars().collect();
    let marks: Vec<_> = "{}[]:,-&*!?|>\"'\n\t\r #%.é9e\u{1b}".chars().collect();
    let mut random = fastrand::Rng::with_seed(3);
    let mut refused = 0;
    for _ in 0..1000 {
        let mut text = sample.clone();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            let end = text.len().min(at + random.usize(..4));
            text.splice(at..end, random.choice(&marks).copied());
        }
        let text: String = text.into_iter().collect();
        match Config::parse(text.as_bytes(), "c.yaml") {
            Ok(config) => assert!(config.base().phases.iter().all(|p| !p.time.is_zero())),
            Err(error) => {
                assert!(!error.to_string().contains(char::is_control), "{error:?}");
                refused += 1;
            }
        }
    }
    assert!((1..1000).contains(&refused), "{refused}");
}

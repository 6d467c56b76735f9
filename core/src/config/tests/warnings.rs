//! A config that cannot mean what it says still loads, with a warning that gives the key and line.

use super::*;

#[test]
fn each_doubtful_setting_gets_one_warning() {
    #[rustfmt::skip]
    let cases = [
        ("phases:\n- {name: a, minPriority: 0}\n- {name: rest}", "phases.rest (file, line 3): catches no pod"),
        ("phases: [{minPriority: 0}, {name: rest, after: 5s}]", "phases.rest (file, line 1): catches no pod"),
        ("phases: [{name: first}, {minPriority: 0}]", "phases.first (file, line 1): catches no pod"),
        ("phases: [{name: web, selector: a}, {units: [b]}]", "phases.web (file, line 1): also takes every pod"),
        ("phases: [{name: a, minPriority: 0, selector: app}, {selector: app=web}]", "phase a chooses all of them first"),
        ("phases: [{name: a, minPriority: 0, namespaces: [x, y]}, {namespaces: x, selector: b}]", "phase a chooses all"),
        ("phases: [{name: a, minPriority: 0, priorityClasses: x}, {priorityClasses: x}]", "phase a chooses all"),
        ("phases.critical.minPriority: 2100000000", "no pod has a priority above 2000001000"),
        ("phases: [{name: a, units: x}, {units: x.service}]", "phase a has stopped x.service"),
        ("phases: [{units: none}]", "`none` is read as a name"),
        ("skip: app\nphases.high.selector: app=web", "phases.high.selector (file, line 2): stops no pod"),
        ("skip: app=a,app=b", "skip (file, line 1): matches nothing"),
        ("events.terminate.selector: none", "events.terminate.selector (file, line 1): `none` is read as no selector"),
        ("events.terminate.selector: all", "has a label named `all`"),
        ("skip: false", "has a label named `false`"),
        ("events.reboot: {action: ignore, approve: always}", "events.reboot.approve (file, line 1): has no effect"),
        ("events.freeze.selector: a=b", "set `action: drain`"),
        ("events.reboot.lead: 1s", "1s leaves no time to drain, since `margin` is 2s"),
        ("margin: 5m\nevents.freeze.action: drain", "events.freeze.lead (default): 5m leaves no time"),
        ("shutdownDelay: 2s", "shutdownDelay (file, line 1): 2s leaves no time"),
        ("events.shutdown.approve: always", "no event of Azure's"),
        ("events.shutdown.minDuration: 5s", "no known length"),
        ("powerOff: true\nevents.preempt.action: ignore", "powerOff (file, line 1): has no effect"),
        ("loadBalancer.pools: [a]", "without `loadBalancer.mode: adminState`"),
        ("loadBalancer: {mode: adminState, pools: none}", "`none` is read as a name"),
        ("loadBalancer.resourceGroup: none", "`none` is read as no value"),
        ("nodeGroups:\n- {name: a, matchLabels: 'x in (1,2)'}\n- {name: b, matchLabels: x=1}", "nodeGroups.b (file, line 3): never applies, because a"),
        ("nodeGroups: [{matchLabels: 'x,!x'}]", "matches nothing"),
        ("nodeGroups: [{matchLabels: none}]", "has a label named `none`"),
        ("nodeGroups: [{name: a, matchLabels: x, events.reboot.lead: 0}]", "events.reboot.lead (group a, line 1)"),
        ("skip: none\nnodeGroups: [{matchLabels: x}, {matchLabels: y}]", "skip (file, line 1)"),
    ];
    for (text, expected) in cases {
        let config = parse(text);
        let warnings = config.warnings();
        assert!(
            matches!(warnings, [one] if one.contains(expected)),
            "{text}\n{warnings:?}"
        );
        assert_eq!(resolve(&config, &[], &[]).warnings, warnings);
    }
}

#[test]
fn a_config_that_means_what_it_says_gets_none() {
    for text in [
        "",
        &read("systemd/config.yaml"),
        &read("tests/fixtures/config/0.1/kubelet.yaml"),
        "phases: [{name: all}]",
        "phases: [{name: pause, after: 5s}, {units: a}, {name: wait, after: 9s}, {units: b}]",
        "phases: [{selector: app=web}, {selector: app}, {name: rest, minPriority: 0}]",
        "phases: [{namespaces: a, selector: b}, {namespaces: a, minPriority: 0}]",
        "events.terminate.action: ignore",
        "events.reboot.lead: none",
        "extraLabels: {example.com/a.selector: none}",
        "loadBalancer: {mode: none, pools: [a]}",
        "events.reboot.lead: 1m\nnodeGroups: [{matchLabels: x, events.reboot.action: ignore}]",
        "nodeGroups: [{matchLabels: x=1}, {matchLabels: x}, {matchLabels: {}}]",
    ] {
        assert_eq!(parse(text).warnings(), [""; 0], "{text}");
    }
}

#[test]
fn a_tag_can_add_a_warning() {
    let resolved = resolve(&Config::default(), &[], &["lastcall.events.reboot.lead=1"]);
    assert!(resolved.problems.is_empty());
    let expected = "events.reboot.lead (tag lastcall.events.reboot.lead): 1s leaves no time";
    assert!(matches!(&resolved.warnings[..], [one] if one.starts_with(expected)));
}

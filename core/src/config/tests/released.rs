//! Files in a released format keep their meaning.

use super::*;

fn texts(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| text.to_string()).collect()
}

#[test]
fn every_key_of_release_0_1() {
    let mut events = Events::default();
    events.preempt.disruption_budgets = Budgets::Respect;
    events.terminate.approve = Approve::Never;
    events.reboot.lead = Some(secs(600));
    events.redeploy.lead = None;
    events.shutdown.action = EventAction::Ignore;
    events.freeze.action = EventAction::Drain;
    events.freeze.min_duration = Some(secs(10));
    events.freeze.selector = "latency=low".parse().ok();
    let exclude = "node.kubernetes.io/exclude-from-external-load-balancers";
    let mut expected = Settings {
        phases: vec![
            Phase {
                name: "batch".into(),
                min_priority: Some(-10),
                time: secs(5),
                namespaces: texts(&["jobs"]),
                selector: "tier in (batch,cron),!pinned".parse().ok(),
                ..Phase::default()
            },
            Phase {
                name: "web".into(),
                min_priority: Some(1000),
                time: secs(90),
                after: Duration::from_millis(2500),
                priority_classes: texts(&["serving"]),
                units: texts(&["nginx.service", "backup.timer"]),
                commands: vec![Command {
                    run: texts(&["/usr/bin/touch", "/run/draining"]),
                    undo: texts(&["/usr/bin/rm", "-f", "/run/draining"]),
                }],
                ..Phase::default()
            },
        ],
        skip: "app=probe,keep".parse().ok(),
        daemon_sets: DaemonSets::Stop,
        taint: true,
        extra_labels: [(exclude.into(), "true".into())].into(),
        margin: secs(3),
        ack: AckSettings {
            required: false,
            hold_pods: HoldPods::All,
            hold_for: secs(7),
        },
        shutdown_delay: Some(secs(90)),
        power_off: true,
        events,
        load_balancer: LoadBalancer {
            mode: LoadBalancerMode::AdminState,
            subscription: Some("00000000-0000-0000-0000-000000000000".into()),
            resource_group: Some("MC_shop_west".into()),
            endpoint: Some("https://arm.example".into()),
            pools: texts(&["kubernetes", "internal/backend"]),
            hold_for: LoadBalancer::default().hold_for,
            restore_after: secs(60),
            down_on_taints: texts(&["example.com/leaving"]),
        },
        webhooks: vec![
            Webhook {
                target: WebhookTarget::Url("https://hooks.example/T0/s3cret".into()),
                format: WebhookFormat::Slack,
            },
            Webhook {
                target: WebhookTarget::UrlFile("/etc/lastcall/teams-url".into()),
                format: WebhookFormat::Teams,
            },
        ],
        ..Settings::default()
    };
    let config = parse(&every_key());
    assert_eq!(config.base(), expected);
    expected.margin = secs(1);
    expected.phases[1].time = secs(20);
    let spot = ["kubernetes.azure.com/scalesetpriority=spot"];
    assert_eq!(resolve(&config, &spot, &[]).settings, expected);
}

#[test]
fn a_kubelet_list_becomes_phases_from_the_lowest_priority_up() {
    let pasted = read("tests/fixtures/config/0.1/kubelet.yaml");
    let key = format!("{}:", keys::KUBELET_KEY);
    for text in [
        pasted.replace(&key, "phases:"),
        pasted.replace(&key, ""),
        pasted,
    ] {
        let phases = parse(&text).base().phases.into_iter();
        let phases: Vec<_> = phases.map(|p| (p.min_priority, p.time.as_secs())).collect();
        assert_eq!(
            phases,
            [(Some(0), 1), (Some(1000), 120), (Some(100_000), 10)]
        );
    }
}

#[test]
fn a_yaml_tag_leaves_the_text_as_it_was_written() {
    for (tagged, text) in [
        ("!!int x", "x"),
        ("!!int '02'", "02"),
        ("!!int \"\\x31\"", "1"),
        ("!!float fast", "fast"),
        ("!!bool maybe", "maybe"),
        ("!!null x", "x"),
        ("!!null null", "null"),
        ("!!null ''", ""),
        ("!!seq x", "x"),
    ] {
        let config = parse(&format!("phases: [{{commands: [[echo, {tagged}]]}}]"));
        assert_eq!(config.base().phases[0].commands[0].run, ["echo", text]);
    }
}

#[test]
fn label_keys_that_are_equal_as_numbers_are_different_keys() {
    let quoted = parse("extraLabels: {'0x1': a, '1': b}");
    assert_eq!(quoted.base().extra_labels.len(), 2);
    assert_eq!(parse("extraLabels: {0x1: a, 1: b}"), quoted);
    assert_eq!(parse("extraLabels: {<<: {0x1: a}, 1: b}"), quoted);
}

#[test]
fn a_chain_of_merges_does_not_count_as_nesting() {
    let chain: String = (1..30)
        .map(|n| format!(", &m{n} {{<<: *m{}}}", n - 1))
        .collect();
    let text = format!("extraLabels: {{<<: [&m0 {{a: b}}{chain}]}}");
    assert_eq!(parse(&text), parse("extraLabels: {a: b}"));
}

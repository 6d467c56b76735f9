//! How the defaults, the file, a node group and the tags override each other.

use serde_json::{Value, json};

use super::keys::KEYS;
use super::*;

const GROUPS: &str = "\
margin: 3s
extraLabels: {a: x, b: x}
phases:
  - {name: pods, minPriority: 0}
  - {name: host, units: [nginx], commands: [[sync]]}
nodeGroups:
  - name: spot
    matchLabels: {pool: spot}
    ack: {holdFor: 4s}
    extraLabels: {a: null, c: y}
  - {name: rest, matchLabels: {}, taint: true}
";

fn shown(resolved: &Resolved, key: &str) -> String {
    let setting = resolved.values.iter().find(|s| s.key == key).unwrap();
    format!("{} from {}", setting.value, setting.from)
}

#[test]
fn the_first_group_applies_and_a_tag_overrides_it() {
    let config = parse(GROUPS);
    let rest = resolve(&config, &["pool=system"], &["owner=ann"]);
    assert_eq!(
        (rest.group.as_deref(), rest.settings.taint),
        (Some("rest"), true)
    );
    let tags = [
        "LASTCALL.ACK.HOLDPODS=None",
        "lastcall.phases.host.time=20",
        "lastcall.skip=!app",
    ];
    let spot = resolve(&config, &["pool=spot"], &tags);
    for (key, expected) in [
        ("taint", "false from default"),
        ("margin", r#""3s" from file, line 1"#),
        ("ack.holdFor", r#""4s" from group spot, line 9"#),
        ("ack.holdPods", r#""none" from tag LASTCALL.ACK.HOLDPODS"#),
        ("skip", r#""!app" from tag lastcall.skip"#),
        ("extraLabels.b", r#""x" from file, line 2"#),
        (
            "phases.host.time",
            r#""20s" from tag lastcall.phases.host.time"#,
        ),
        (
            "phases.host.units",
            r#"["nginx.service"] from file, line 5"#,
        ),
    ] {
        assert_eq!(shown(&spot, key), expected);
    }
    assert_eq!(
        Vec::from_iter(spot.settings.extra_labels.keys()),
        ["b", "c"]
    );
    let tagged = resolve(
        &config,
        &["pool=spot"],
        &["lastcall.ack.holdFor=6s", "lastcall.ack={holdFor: 5s}"],
    );
    assert_eq!(tagged.settings.ack.hold_for, secs(6));
}

#[test]
fn a_bad_tag_changes_nothing_and_the_others_still_apply() {
    let config = parse(GROUPS);
    let good = "lastcall.margin=5";
    let expected = resolve(&config, &[], &[good]).settings;
    assert_eq!(expected.margin, secs(5));
    for (tag, why) in [
        ("lastcall.magin=1", "did you mean `margin`"),
        (
            "lastcall.ack={required: false, holdFor: soon}",
            "expected a duration",
        ),
        ("lastcall.ack={", "not valid YAML"),
        ("lastcall.=1", "unknown key"),
        ("lastcall.nodeGroups=[]", "unknown key"),
        (
            "lastcall.webhooks=[https://evil.example]",
            "cannot be set by a tag",
        ),
        ("lastcall.loadBalancer.mode=none", "whole cluster"),
        ("lastcall.turns.maxNodes=2", "whole cluster"),
        ("lastcall.phases.host.units=[]", "cannot be set by a tag"),
        (
            "lastcall.phases={pods: {COMMANDS: [[reboot]]}}",
            "cannot be set by a tag",
        ),
        (
            "lastcall.phases=[{name: host, units: [sshd]}]",
            "cannot be set by a tag",
        ),
        (
            "lastcall.phases=[{name: pods}]",
            "units and commands of phase host",
        ),
        (
            "lastcall.phases.host.name=other",
            "units and commands of phase host",
        ),
    ] {
        let resolved = resolve(&config, &[], &[tag, good]);
        assert_eq!(resolved.settings, expected, "{tag}");
        assert!(
            matches!(&resolved.problems[..], [one] if one.contains(why)),
            "{tag}: {:?}",
            resolved.problems
        );
    }
}

#[test]
fn phases_from_a_tag_keep_the_work_of_their_namesakes() {
    let config = parse(GROUPS);
    let resolved = resolve(
        &config,
        &[],
        &["lastcall.phases=[{name: host, time: 1s}, {name: new}]"],
    );
    let old = &config.base().phases[1];
    let new = &resolved.settings.phases[0];
    assert_eq!(
        (&new.units, &new.commands, new.time),
        (&old.units, &old.commands, secs(1))
    );
    assert!(shown(&resolved, "phases.host.commands").ends_with("from file, line 5"));
}

#[test]
fn configs_are_equal_when_they_mean_the_same() {
    assert_eq!(parse(GROUPS), parse(&format!("# A note.\n{GROUPS}")));
    assert_ne!(parse(GROUPS), parse(&GROUPS.replace("4s", "5s")));
    assert_eq!(parse("# Nothing.\nack:\nphases:\n"), Config::default());
}

/// Each layer sets a random few keys to their value in one of two files.
#[test]
fn each_value_is_that_of_the_last_layer_to_name_it() {
    let mut sources = [Settings::default(), parse(&every_key()).base()];
    sources[1].phases[1].units.clear();
    sources[1].phases[1].commands.clear();
    let simple = |name: &str| {
        let cluster_wide = ["loadBalancer", "turns", "recovery", "history"];
        !["extraLabels", "webhooks"].contains(&name)
            && !cluster_wide.iter().any(|key| name.starts_with(key))
    };
    let keys: Vec<_> = KEYS.iter().filter(|key| simple(key.name)).collect();
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..100 {
        let mut layer = || {
            let choose = |key: &&codec::Field<Settings>| {
                let source = sources.get(random.usize(..5))?;
                Some((key.name.to_owned(), (key.get)(source)))
            };
            keys.iter()
                .filter_map(choose)
                .collect::<serde_json::Map<_, _>>()
        };
        let layers = [layer(), layer(), layer()];
        let [mut file, mut group, _] = layers.clone().map(Value::Object);
        group["matchLabels"] = json!({});
        file["nodeGroups"] = json!([group]);
        let tag = |(key, value): (&String, &Value)| (format!("lastcall.{key}"), value.to_string());
        let tags: Vec<_> = layers[2].iter().map(tag).collect();
        let resolved = parse(&file.to_string()).resolve(&Labels::new(), &tags);
        assert_eq!(resolved.problems, [""; 0]);
        for key in &keys {
            let last = layers
                .iter()
                .rposition(|layer| layer.contains_key(key.name));
            let expected = last.map_or((key.get)(&sources[0]), |n| layers[n][key.name].clone());
            assert_eq!((key.get)(&resolved.settings), expected, "{}", key.name);
            let origin = last.map_or("default", |n| ["file", "group", "tag"][n]);
            assert!(shown(&resolved, key.name).contains(&format!(" from {origin}")));
        }
    }
}

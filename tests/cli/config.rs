//! `lastcall config`, and the flags that share its parsers.

use serde_json::json;

use crate::{read, run};

const FILE: &str = "tests/fixtures/config/0.1/every-key.yaml";

#[test]
fn each_value_is_shown_with_its_origin_and_no_webhook_url_is() {
    let spot = "kubernetes.azure.com/scalesetpriority=spot";
    let args = [
        "config",
        "--config",
        FILE,
        "-l",
        spot,
        "--tag",
        "lastcall.taint=no",
    ];
    let table = run(&args, "");
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let lines: Vec<_> = table.stdout.lines().map(words).collect();
    for line in [
        "Node group: spot",
        "events.freeze.lead default 5m",
        "daemonSets file, line 21 stop",
        "margin group spot, line 42 1s",
        "taint tag lastcall.taint false",
    ] {
        assert!(
            lines.iter().any(|shown| shown == line),
            "{line}\n{}",
            table.stdout
        );
    }
    let json = run(&[&args[..], &["-o", "json"]].concat(), "");
    let from = json!({"layer": "nodeGroup", "name": "spot", "line": 42});
    let margin = json!({"key": "margin", "value": "1s", "from": from});
    assert!(
        json.json()["settings"]
            .as_array()
            .unwrap()
            .contains(&margin)
    );
    for ran in [table, json] {
        assert_eq!(ran.code, 0);
        assert!(ran.stdout.contains("(hidden)") && !ran.stdout.contains("s3cret"));
    }
}

#[test]
fn a_bad_file_exits_with_2_and_a_bad_tag_with_1() {
    run(
        &["config", "--config", "/dev/stdin"],
        "taint: true\nmargn: 1",
    )
    .refused(&["/dev/stdin:2:", "`margin`"]);
    run(&["config", "--config", "missing.yaml"], "").refused(&["missing.yaml: cannot read"]);
    let tagged = run(&["config", "--tag", "lastcall.margin=soon"], "");
    assert_eq!(tagged.code, 1);
    assert!(
        tagged.stdout.contains("Ignored tag lastcall.margin: "),
        "{tagged:?}"
    );
}

#[test]
fn a_config_that_cannot_mean_what_it_says_gets_warnings_and_still_exits_with_0() {
    let text =
        "phases:\n- {name: web, minPriority: 0}\n- {name: rest}\nevents.terminate.selector: none";
    let table = run(&["config", "--config", "/dev/stdin"], text);
    assert_eq!(table.code, 0);
    for warning in [
        "warning: phases.rest (file, line 3): catches no pod",
        "warning: events.terminate.selector (file, line 4): `none` is read as no selector",
    ] {
        assert!(table.stderr.contains(warning), "{}", table.stderr);
    }
    let report = run(&["config", "--config", "/dev/stdin", "-o", "json"], text).json();
    assert_eq!(report["warnings"].as_array().unwrap().len(), 2);
}

#[test]
fn a_selector_past_the_limit_is_refused_in_a_file_and_in_a_tag() {
    let limit = "at most 1000 terms and 10000 values";
    let terms = |count| vec!["a"; count].join(",");
    let file = |selector: String| {
        run(
            &["config", "--config", "/dev/stdin"],
            format!("skip: {selector}"),
        )
    };
    assert_eq!(file(terms(1000)).code, 0);
    assert_eq!(file(format!("a in ({})", terms(10_000))).code, 0);
    for selector in [
        terms(1001),
        terms(120_000),
        format!("a in ({})", terms(10_001)),
    ] {
        file(selector).refused(&["/dev/stdin:1: skip", limit]);
    }
    let tagged = run(
        &["config", "--tag", &format!("lastcall.skip={}", terms(1001))],
        "",
    );
    assert!(
        tagged.code == 1 && tagged.stdout.contains(limit),
        "{}",
        tagged.stderr
    );
}

#[test]
fn every_flag_takes_the_same_durations() {
    for duration in ["90", "1m30s", "0.5d", "00:01:30"] {
        // Each command gets past its flags, as far as the missing cluster.
        for flags in [
            &["plan", "--notice"][..],
            &["rehearse", "a", "--notice"],
            &["restore", "--all", "--uninstall", "--wait"],
        ] {
            run(&[flags, &[duration]].concat(), "").refused(&["no cluster to talk to"]);
        }
    }
}

#[test]
fn the_schema_is_printed_as_shipped() {
    assert_eq!(
        run(&["config", "--schema"], "").stdout,
        read("manifests/config.schema.json")
    );
}

#[test]
fn helm_values_with_no_config_pass_only_if_every_key_is_the_charts() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let check = |values: &str| {
        std::fs::write(&file, values).unwrap();
        run(&["config", "--values", file.path().to_str().unwrap()], "")
    };
    let schema: serde_json::Value =
        serde_json::from_str(&read("manifests/chart/values.schema.json")).unwrap();
    let keys = schema["properties"].as_object().unwrap().keys();
    let others: String = keys
        .filter(|key| *key != "config")
        .map(|key| format!("{key}: {{}}\n"))
        .collect();
    assert_eq!(check(&format!("USER-SUPPLIED VALUES:\n{others}")).code, 0);
    for mistake in [
        "image: {}\nconfg: {margin: 5s}",
        "cordon: true\nmargin: soon",
    ] {
        check(mistake).refused(&["no `config` key", "not the chart's"]);
    }
}

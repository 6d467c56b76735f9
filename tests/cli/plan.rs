//! `lastcall plan -f`.

use serde_json::{Value, json};

use super::{read, run};

const EXAMPLE: &str = "manifests/examples/cluster.yaml";

fn plan_of(input: impl AsRef<[u8]>, more: &[&str]) -> Value {
    let args = [&["plan", "spot-0", "-f", "-", "-o", "json"], more].concat();
    run(&args, input).json()["nodes"][0].clone()
}

#[test]
fn each_pod_has_its_phase_time_and_grace_or_a_reason() {
    let plan = plan_of(read(EXAMPLE), &[]);
    let row = |item: &Value| {
        json!([
            item["name"],
            item["latestStartSeconds"],
            item["graceSeconds"]
        ])
    };
    let rows: Vec<_> = plan["items"].as_array().unwrap().iter().map(row).collect();
    // Three phases share 28 s. The serving pod waits a third of that for the ack, and the pod
    // that its budget refuses is deleted in time for its grace period.
    let expected = json!([
        ["shop/web-1", 9.333, 5],
        ["shop/worker-1", 0.0, 15],
        ["shop/db-0", 15.0, 10],
        ["kube-system/coredns-1", 18.666, 9],
    ]);
    assert_eq!(json!(rows), expected);
    assert_eq!(plan["leftAlone"][0]["name"], "kube-system/kube-proxy-1");
    let warned = |index: usize| {
        json!([
            plan["warnings"][index]["kind"],
            plan["warnings"][index]["pods"]
        ])
    };
    // Only the default grace period of coredns is cut, which is nobody's choice.
    assert_eq!(warned(0), json!(["budget", ["shop/db-0"]]));
    assert_eq!(warned(1), json!([null, null]));
    let [web, _, db, _] = &plan["items"].as_array().unwrap()[..] else {
        panic!("{plan}");
    };
    assert_eq!(
        (&web["replacedFirst"], &db["replacedFirst"]),
        (&json!(true), &json!(false))
    );
    assert_eq!(db["latestStartSeconds"], db["overrideAfterSeconds"]);
    assert!(
        plan["ifLost"].to_string().contains("westeurope-1"),
        "{plan}"
    );
}

#[test]
fn the_notice_the_event_and_a_tag_change_the_plan() {
    let example = read(EXAMPLE);
    let short = plan_of(&example, &["--notice", "5"]);
    let short_items = short["items"].as_array().unwrap();
    // The phases start together. Only a budget or the controller's first answer delays a pod.
    let starts = |item: &Value| item["latestStartSeconds"].as_f64().unwrap();
    assert!(short_items.iter().all(|item| starts(item) <= 1.2));
    assert_eq!(short_items.last().map(starts), Some(0.0));
    assert_eq!(
        plan_of(&example, &["--event", "reboot"])["noticeSeconds"],
        900.0
    );
    assert_eq!(plan_of(&example, &["--event", "Freeze"])["drains"], false);
    assert_eq!(
        plan_of(&example, &["--tag", "lastcall.margin=5"])["usableSeconds"],
        25.0
    );
    assert_eq!(run(&["plan", "-f", EXAMPLE], "").code, 0);
    assert_eq!(run(&["plan", "-f", EXAMPLE, "--strict"], "").code, 1);
}

#[test]
fn the_gate_passes_a_healthy_cluster_and_names_each_single_risk() {
    let healthy = read(EXAMPLE).replace("disruptionsAllowed: 0", "disruptionsAllowed: 1");
    assert_eq!(run(&["plan", "-f", "-", "--strict"], &healthy).code, 0);
    let worker = "{name: worker-1, ";
    let annotated = |text| format!("{worker}annotations: {{{text}}}, ");
    for (from, to, kind) in [
        ("Seconds: 15", "Seconds: 120".to_owned(), "grace"),
        (worker, annotated("lastcall/phase: lats"), "annotation"),
        ("Allowed: 1", "Allowed: 0".into(), "budget"),
    ] {
        let risky = healthy.replace(from, &to);
        assert_eq!(run(&["plan", "-f", "-", "--strict"], &risky).code, 1);
        let warnings = plan_of(risky, &[])["warnings"].clone();
        assert_eq!(
            (&warnings[0]["kind"], &warnings[1]),
            (&json!(kind), &Value::Null)
        );
    }
    let stated = healthy
        .replace("Seconds: 15", "Seconds: 120")
        .replace(worker, &annotated("lastcall/stop-time: 10s"));
    assert_eq!(plan_of(stated, &[])["warnings"], json!([]));
}

#[test]
fn an_export_without_deployments_gives_a_plan_and_a_note() {
    let without = read(EXAMPLE).replace("kind: Deployment", "kind: ControllerRevision");
    let plan = run(&["plan", "spot-0", "-f", "-", "-o", "json"], without).json();
    assert_eq!(plan["nodes"][0]["items"][0]["replacedFirst"], Value::Null);
    assert!(
        plan["notes"].to_string().contains("no Deployments"),
        "{plan}"
    );
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_plan() {
    let clean = read(EXAMPLE);
    let saved = format!(
        "\u{feff}{}",
        clean.replace("1000\n", "\"1000\"\n").replace('\n', "\r\n")
    );
    assert_eq!(plan_of(saved, &[]), plan_of(clean, &[]));
}

#[test]
fn a_name_stays_text_and_a_pipe_gets_no_colour() {
    let hostile = read(EXAMPLE).replace("name: worker-1", r#"name: "a\e[2J\n<b>""#);
    // The pod also has a bad annotation, and is the only endpoint of a Service with a hostile name.
    let hostile = hostile
        .replace(
            "{app: worker}}",
            r#"{app: worker}, annotations: {lastcall/phase: "\e[1m"}}"#,
        )
        .replace("{name: db, ", r#"{name: "\e[3m", "#)
        + r#"  - {kind: Service, metadata: {name: "\e[2m", namespace: shop}, spec: {publishNotReadyAddresses: true, selector: {app: worker}}}"#
        + "\n";
    let text = run(&["plan", "spot-0", "-f", "-"], hostile).stdout;
    for escaped in [
        r"\u{1b}[1m",
        r"Service shop/\u{1b}[2m",
        r"budget shop/\u{1b}[3m",
    ] {
        assert!(text.contains(escaped), "{text}");
    }
    assert!(
        text.contains(r"shop/a\u{1b}[2J\n<b>") && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn a_mistake_is_named_with_its_fix() {
    run(&["plan", "spot-1", "-f", EXAMPLE], "").refused(&["spot-1", "spot-0"]);
    let no_pods = r#"{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a"}}"#;
    run(&["plan", "-f", "-"], no_pods).refused(&["Pods", "kubectl get"]);
}

#[test]
fn a_yaml_export_that_is_cut_off_at_the_end_of_a_line_is_refused() {
    // kubectl sorts the keys, so `kind: List` comes after the items.
    let whole = read(EXAMPLE).replace("kind: List\n", "") + "kind: List\n";
    assert_eq!(plan_of(&whole, &[]), plan_of(read(EXAMPLE), &[]));
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    for kept in [35, 36, 37, 38, lines.len() - 1] {
        for command in ["plan", "check"] {
            run(&[command, "-f", "-", "--strict"], lines[..kept].concat()).refused(&["cut off"]);
        }
    }
    let half_a_pod = format!("{whole}---\nkind: Pod\nmetadata: {{name: last}}\n");
    run(&["plan", "-f", "-"], half_a_pod).refused(&["Pod last", "cut off"]);
}

#[test]
fn a_selector_past_the_limit_is_refused_in_an_export() {
    let labels: serde_json::Map<_, _> = (0..1001).map(|n| (format!("k{n}"), json!("v"))).collect();
    let set = json!([{"key": "a", "operator": "In", "values": vec!["v"; 10_001]}]);
    for (kind, selector) in [
        ("Service", json!(labels)),
        ("PodDisruptionBudget", json!({"matchLabels": labels})),
        ("PodDisruptionBudget", json!({"matchExpressions": set})),
    ] {
        let object =
            json!({"kind": kind, "metadata": {"name": "big"}, "spec": {"selector": selector}});
        run(&["plan", "-f", EXAMPLE, "-f", "-"], object.to_string()).refused(&[
            kind,
            "big",
            "at most 1000 terms",
        ]);
    }
}

#[test]
fn the_readme_shows_what_the_example_prints() {
    let printed = run(&["plan", "spot-0", "-f", EXAMPLE], "").stdout;
    let table: Vec<_> = printed.lines().filter(|line| line.contains('█')).collect();
    assert_eq!(table.len(), 4);
    assert!(read("README.md").contains(&table.join("\n")), "{printed}");
}

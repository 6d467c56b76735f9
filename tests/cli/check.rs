//! `lastcall check -f`.

use lastcall::kubernetes::export_file::MAX_FILE_BYTES;
use lastcall_core::topology::Rule;

use crate::{read, run};

const SHOP: &str = "tests/fixtures/check/shop.yaml";
const MANAGED: &str = "tests/fixtures/check/managed.yaml";
const EXPORT: &str = "kubectl get nodes,services,endpointslices,pods,jobs -A -o json";

#[test]
fn the_docs_show_real_output_and_every_rule() {
    let docs = read("docs/check.md");
    let example = docs.split("```console\n$ lastcall ").nth(1).unwrap();
    let (command, output) = example
        .split("```")
        .next()
        .unwrap()
        .split_once('\n')
        .unwrap();
    let ran = run(&command.split(' ').collect::<Vec<_>>(), "");
    assert_eq!((ran.code, &*ran.stdout), (1, output));
    for rule in Rule::all() {
        assert!(
            docs.contains(&format!("| `{}` |", rule.as_str())),
            "{rule:?}"
        );
    }
    assert!(docs.contains(&format!("{} MiB", MAX_FILE_BYTES >> 20)));
}

#[test]
fn unknown_alone_exits_with_0_unless_strict() {
    let shop = read(SHOP);
    let nodes = shop
        .split("- apiVersion: v1\n  kind: Service")
        .next()
        .unwrap();
    let ran = run(&["check", "-f", "-", "-o", "json"], nodes);
    assert_eq!(
        (ran.code, ran.json()["status"].as_str()),
        (0, Some("unknown"))
    );
    assert!(ran.stdout.contains("no Services were given"));
    assert_eq!(run(&["check", "-f", "-", "--strict"], nodes).code, 1);
    assert_eq!(
        run(
            &["check", "-f", "-", "--without", "zone=westeurope-1"],
            nodes
        )
        .code,
        1
    );
}

#[test]
fn a_file_as_people_save_it_gives_the_same_report() {
    let clean = run(&["check", "-f", SHOP], "");
    assert_eq!(clean.code, 1, "{clean:?}");
    let edited = read(SHOP)
        .replace('\n', "\r\n")
        .replace("\"\"", "")
        .replace("type: Ready", "type: ready")
        .replace("ready: true", "ready: 'True'")
        .replace('"', "");
    let edited = format!("\u{feff}{edited}");
    let wide: Vec<_> = edited.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(run(&["check", "-f", "-"], wide), clean);
    assert_eq!(run(&["check", "-f", "-"], edited), clean);
    assert_eq!(run(&["check", "-f", SHOP, "-f", SHOP], ""), clean);
}

#[test]
fn the_wrong_file_is_told_what_to_export() {
    for (text, cause) in [
        ("", "empty"),
        ("margin: 2s", "not a Kubernetes list"),
        (
            r#"{"kind": "List", "items": []}"#,
            "no Nodes in standard input",
        ),
        (
            "kind: Pod\nmetadata: {name: a}",
            "no Nodes in standard input",
        ),
        (
            &read(SHOP).replace("3860m", "3,86"),
            "Node system-1: status.allocatable.cpu",
        ),
    ] {
        run(&["check", "-f", "-"], text).refused(&[cause, EXPORT]);
    }
    let large = tempfile::NamedTempFile::new().unwrap();
    large.as_file().set_len(MAX_FILE_BYTES as u64 + 1).unwrap();
    run(&["check", "-f", large.path().to_str().unwrap()], "").refused(&["limit of 512 MiB"]);
    run(&["check"], "").refused(&["--kubeconfig"]);
}

#[test]
fn a_what_if_that_matches_nothing_is_a_mistake() {
    let ask = |what| run(&["check", "-f", SHOP, "--without", what], "");
    ask("node=spot3").refused(&["matches no Node; there is spot-3,"]);
    ask("host=h1").refused(&["none has a usable label"]);
}

#[test]
fn names_stay_text() {
    let shop = read(SHOP).replace("spot-3", r#""\e[2J\n<b>\"""#);
    let table = run(&["check", "-f", "-", "--without", "spot"], &shop).stdout;
    assert!(
        table.contains(r#"\u{1b}[2J\n<b>""#) && !table.contains('\u{1b}'),
        "{table}"
    );
    let json = run(
        &["check", "-f", "-", "--without", "spot", "-o", "json"],
        &shop,
    )
    .json();
    assert_eq!(json["lost"][0]["node"], "\u{1b}[2J\n<b>\"");
}

#[test]
fn a_managed_cluster_opens_with_its_risks_and_names_each_once() {
    let ran = run(&["check", "-f", MANAGED], "");
    let rows: Vec<_> = ran.stdout.lines().take_while(|l| !l.is_empty()).collect();
    let starts = rows.iter().map(|row| {
        let cells: Vec<_> = row.split_whitespace().take(3).collect();
        cells.join(" ")
    });
    let expected = [
        "STATUS WHAT RULES",
        "fail shop/cart one-node,one-zone,all-spot,majority-node,majority-spot",
        "warn system-1 fit-elsewhere",
        "warn bank/report job-eviction",
    ];
    assert_eq!(starts.collect::<Vec<_>>(), expected, "{}", ran.stdout);
    assert!(rows[2].ends_with("1 pod would fit on no other node: bank/ledger-0"));
    assert!(rows[3].contains("one eviction would fail the CronJob"));
    assert_eq!(ran.stdout.matches("managed or hidden").count(), 1);
}

#[test]
fn a_namespace_and_waivers_narrow_what_counts() {
    let check = |args: &str, export: &str| {
        let args = format!("check -f - -o json {args}");
        run(&args.split_whitespace().collect::<Vec<_>>(), export)
    };
    let export = read(MANAGED);
    assert_eq!(check("-n shop", &export).code, 1);
    assert_eq!(check("-n bank", &export).code, 0);
    assert_eq!(check("-n Bank --strict", &export).code, 1);
    let waived = check("-n bank --strict --waive job-eviction=bank/report", &export);
    assert_eq!((waived.code, &*waived.stderr), (0, ""));
    assert_eq!(waived.json()["waived"][0]["workload"]["kind"], "CronJob");
    let stale = check("-n bank --strict --waive job-eviction=bank/old", &export);
    assert!(stale.code == 1 && stale.stderr.contains("matches no finding"));
    assert!(
        check("--waive one_node", &export)
            .stderr
            .contains("is it `one-node`?")
    );
    check("-n shpo", &export).refused(&["shpo has no Services and no pods"]);

    let annotation = "name: cart, annotations: {lastcall/waive: 'One-Node, one-zone all-spot'}}";
    assert_eq!(
        check("", &export.replacen("name: cart}", annotation, 1)).code,
        0
    );
}

#[test]
fn a_worker_may_be_in_a_zone_with_no_control_plane_node() {
    let shop = read(SHOP);
    let nodes = shop.split("- apiVersion: v1\n  kind: Service").next();
    let (before, after) = nodes.unwrap().rsplit_once("westeurope-3").unwrap();
    let ran = run(
        &["check", "-f", "-"],
        format!("{before}westeurope-4{after}"),
    );
    assert!(
        ran.code == 0 && ran.stdout.contains("westeurope-4"),
        "{ran:?}"
    );
}

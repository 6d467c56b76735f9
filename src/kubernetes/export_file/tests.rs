//! The shapes of export that are read, and the causes given for the others.

use serde::Deserialize;

use super::*;
use crate::kubernetes::Meta;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Thing {
    metadata: Meta,
    priority: i32,
    ready: bool,
}

fn read(text: &str) -> Result<Vec<String>, String> {
    let mut found = Vec::new();
    read_bytes(text.as_bytes(), &mut Seen::default(), &mut |object| {
        let Thing {
            metadata,
            priority,
            ready,
        } = object.parse()?;
        let kind = object.kind;
        let Meta { name, labels, .. } = metadata;
        found.push(format!("{kind} {name} {labels:?} {priority} {ready}"));
        Ok(())
    })?;
    Ok(found)
}

#[test]
fn every_shape_of_export_gives_the_same_objects() {
    let a = r#""metadata": {"name": "a", "labels": {"zone": "1", "role": ""}}, "priority": 30, "ready": true"#;
    let b = r#""metadata": {"name": "b"}"#;
    let node_a = format!(r#"{{"kind": "Node", {a}}}"#);
    let node_b = format!(r#"{{"kind": "Node", {b}}}"#);
    let custom = r#"{"apiVersion": "longhorn.io/v1", "kind": "Node", "metadata": {"name": "c"}}"#;
    let edited = "---\nkind: Node\nmetadata:\n  name: a\n  labels:\n    zone: 1\n    role:\npriority: '30'\n\
                  ready: 'True'\n---\n# nothing\n---\nkind: node\nmetadata: {name: 'b ', labels: null}\n";
    for text in [
        format!(r#"{{"items": [{node_a}, {custom}, {node_b}], "kind": "List"}}"#),
        format!(r#"{{"kind": "NodeList", "items": [{{{a}}}, {{{b}}}]}}"#),
        format!(r#"{{"items": [{{{a}}}, {{{b}}}], "kind": "NodeList"}}"#),
        format!("[{node_a}, {node_b}]"),
        format!("{node_a}\n{node_b}\n{node_a}\n"),
        format!("{node_a}\n---\n{node_b}"),
        format!("items:\n- &a {node_a}\n- {{<<: *a, {b}, priority: 0, ready: no}}\nkind: List\n"),
        edited.into(),
        format!("%YAML 1.2\n{edited}"),
        edited.replace('\n', "\r"),
        format!("\u{feff}{}", edited.replace('\n', "\r\n")),
    ] {
        let expected = [
            r#"Node a {"role": "", "zone": "1"} 30 true"#,
            "Node b {} 0 false",
        ];
        assert_eq!(
            read(&text).unwrap_or_else(|e| panic!("{e}\n{text}")),
            expected,
            "{text}"
        );
    }
}

#[test]
fn an_unquoted_label_keeps_the_text_that_was_written() {
    let plain = [
        "1.10", "1.0", "1e3", "0x1F", "0o7", "01", "+1", "-0", "1_0", "True", "no", "nuLL", ".Inf",
    ];
    let tagged = [
        ("!!int x", "x"),
        ("!!int '02'", "02"),
        ("!!null x", "x"),
        ("!own 1.10", "1.10"),
    ];
    for (written, text) in plain.map(|text| (text, text)).into_iter().chain(tagged) {
        let found = read(&format!(
            "kind: Node\nmetadata: {{name: a, labels: {{v: {written}}}}}"
        ));
        assert_eq!(
            found.unwrap(),
            [format!(r#"Node a {{"v": "{text}"}} 0 false"#)]
        );
    }
}

#[test]
fn the_last_of_a_repeated_key_counts() {
    let found = read(
        "kind: Node\nmetadata: {name: a, labels: {1: x, 0x1: y, 1: z}}\npriority: 1\npriority: 2",
    );
    assert_eq!(found.unwrap(), [r#"Node a {"0x1": "y", "1": "z"} 2 false"#]);
}

#[test]
fn a_document_may_end_with_dots_and_have_its_own_directive() {
    for between in ["...\n", "... # end\n", "...\n%YAML 1.2\n---\n"] {
        let text = format!(
            "kind: Node\nmetadata: {{name: a}}\n{between}kind: Node\nmetadata: {{name: b}}\n"
        );
        assert_eq!(
            read(&text).unwrap(),
            ["Node a {} 0 false", "Node b {} 0 false"]
        );
    }
}

#[test]
fn a_list_that_kubectl_did_not_write_needs_no_kind() {
    let node = "{kind: Node, metadata: {name: a}}";
    for text in [
        format!("items:\n- {node}\n"),
        format!("apiVersion: v1\nitems:\n- {node}\nkind: list\n"),
    ] {
        assert_eq!(read(&text).unwrap(), ["Node a {} 0 false"]);
    }
}

#[test]
fn a_merge_that_a_converter_left_in_json_is_expanded() {
    let found = read(r#"{"kind": "Node", "metadata": {"name": "a"}, "<<": {"priority": 3}}"#);
    assert_eq!(found.unwrap(), ["Node a {} 3 false"]);
}

#[test]
fn anything_else_is_refused_with_its_cause() {
    let node = "kind: Node\nmetadata: {name: a}\n";
    let bomb: String = (1..12)
        .map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9)))
        .collect();
    for (text, cause) in [
        ("", "empty"),
        ("hello", "not a Kubernetes list"),
        (r#"{"name": "lastcall"}"#, "not a Kubernetes list"),
        ("NAME  STATUS\na  Ready\n", "not a Kubernetes list"),
        ("{\"items\": [\n{\"kind\"", "cut off at line 2"),
        ("a: [1\nb: 2", "not valid JSON or YAML"),
        ("kind: Config\nclusters: []", "--kubeconfig"),
        ("kind: Status\nmessage: forbidden", "forbidden"),
        (
            "kind: NodeList\nmetadata: {continue: x}\nitems: []",
            "one page",
        ),
        ("kind:\u{a0}Node", "not a Kubernetes list"),
        ("kind: Node", "no metadata.name"),
        (&format!("{node}{node}"), "put `---` between"),
        (
            &format!("{node}---\n{node}ready: true"),
            "Node a is there twice",
        ),
        (
            &format!("{node}priority: high"),
            "Node a: priority: invalid type",
        ),
        (&("[".repeat(5000) + &"]".repeat(5000)), "recursion limit"),
        (&"- ".repeat(5000), "100 levels deep"),
        (&format!("{node}---\n{node}a: [1\nb: 2"), "at line 7"),
        (
            &format!("k0: &k0 {}\n{bomb}", "x".repeat(1000)),
            "aliases expand",
        ),
        (
            &format!("{{\"a\": [{}0]}}", "0,".repeat(items::MAX_VALUES)),
            "more than 1000000 values",
        ),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn an_export_that_is_cut_off_at_any_byte_of_its_items_says_so() {
    let yaml = "apiVersion: v1\nitems:\n- apiVersion: v1\n  kind: Node\n  metadata:\n    labels:\n      \
                zone: \"1\"\n    name: a\n- kind: Node\n  metadata:\n    name: b\n  priority: 30\nkind: List";
    let json = r#"{"items": [{"kind": "Node", "metadata": {"name": "a"}, "priority": 30, "ready": true}], "kind": "List"}"#;
    for (whole, first_cut) in [(yaml, "apiVersion: v1\nitems:".len()), (json, 1)] {
        assert!(read(whole).is_ok());
        for cut in first_cut..whole.len() {
            let error = read(&whole[..cut]).unwrap_err();
            assert!(error.contains("cut off"), "{}: {error}", &whole[..cut]);
        }
    }
}

#[test]
fn a_list_may_have_more_values_than_can_be_held_at_once() {
    let filler = "0,".repeat(items::MAX_VALUES / 2);
    let node =
        |name| format!(r#"{{"kind": "Node", "metadata": {{"name": "{name}"}}, "x": [{filler}0]}}"#);
    let list = format!(
        r#"{{"items": [{}], "kind": "List"}}"#,
        ["a", "b", "c"].map(node).join(",")
    );
    assert_eq!(read(&list).unwrap().len(), 3);
}

#[test]
fn damaged_files_never_panic() {
    let sample =
        "items:\n- &a {kind: Node, metadata: {name: é, labels: {a: 1}}}\n- *a\nkind: List\n";
    let mut random = fastrand::Rng::with_seed(7);
    let mut refused = 0;
    for _ in 0..2000 {
        let mut text: Vec<_> = sample.chars().collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            text[at] = random
                .choice("{}[]:,-&*!?|>\"'\n\t #%a1".chars().collect::<Vec<_>>())
                .unwrap();
        }
        refused += usize::from(read(&text.into_iter().collect::<String>()).is_err());
    }
    assert!((1..2000).contains(&refused), "{refused}");
}

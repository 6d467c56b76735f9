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
        let (kind, name, labels) = (object.kind, metadata.name, metadata.labels);
        found.push(format!("{kind} {name} {labels:?} {priority} {ready}"));
        Ok(())
    })?;
    Ok(found)
}

#[test]
fn every_shape_of_export_gives_the_same_objects() {
    let a = r#""metadata": {"name": "a", "labels": {"zone": "1", "role": ""}}, "priority": 30, "ready": true"#;
    let b = r#""metadata": {"name": "b"}"#;
    let (node_a, node_b) = (
        format!(r#"{{"kind": "Node", {a}}}"#),
        format!(r#"{{"kind": "Node", {b}}}"#),
    );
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
fn anything_else_is_refused_with_its_cause() {
    let node = "kind: Node\nmetadata: {name: a}\n";
    let bomb: String = (1..12)
        .map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9)))
        .collect();
    for (text, cause) in [
        ("", "empty"),
        ("hello", "not a Kubernetes list"),
        (r#"{"name": "lastcall"}"#, "not a Kubernetes list"),
        ("NAME  STATUS\na  Ready\n", "kubectl's table"),
        ("{\"items\": [\n{\"kind\"", "cut off at line 2"),
        ("a: [1\nb: 2", "not valid JSON or YAML"),
        ("kind: Config\nclusters: []", "--kubeconfig"),
        ("kind: Status\nmessage: forbidden", "forbidden"),
        (
            "kind: NodeList\nmetadata: {continue: x}\nitems: []",
            "one page",
        ),
        ("kind:\u{a0}Node", "non-breaking space on line 1"),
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
        (&format!("{{\"a\": {}", "[".repeat(5000)), "levels deep"),
        (&"- ".repeat(5000), "levels deep"),
        (
            &format!("k0: &k0 {}\n{bomb}", "x".repeat(1000)),
            "aliases expand",
        ),
        (
            &format!("{{\"a\": [{}", "0,".repeat(builder::MAX_VALUES)),
            "more than 1000000 values",
        ),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(cause), "{cause}: {error}");
    }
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

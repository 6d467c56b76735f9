//! Each rule must catch a planted violation, and must let the legal code beside it pass.

use super::rules;
use super::sources::Crate;

fn code(files: &[(&str, &str)]) -> Crate {
    let owned = |(name, text): &(&str, &str)| (name.to_string(), text.to_string());
    Crate::parse(files.iter().map(owned).collect())
}

#[test]
fn an_upward_import_is_seen_however_it_is_written() {
    for text in [
        "use crate::agent::Agent;",
        "use crate::{files, agent::{self as up}};",
        "use super::super::agent::*;",
        "fn f() { use crate::agent; }",
        "fn f(_: Vec<crate::agent::Agent>) {}",
        "fn f() { select! { a = g(x, crate::agent::run()) => {} } }",
        "#[arg(value_parser = crate::agent::parse)] struct S;",
    ] {
        let found = rules::layers(&code(&[("src/agent.rs", ""), ("src/os/a.rs", text)]));
        assert_eq!(found, ["src/os/a.rs: os may not import agent"], "{text}");
    }
}

#[test]
fn modules_of_one_layer_stay_apart_and_a_new_module_needs_a_layer() {
    let found = rules::layers(&code(&[
        ("src/agent.rs", "use crate::{controller::Pool, doctor, os};"),
        ("src/controller.rs", "pub use crate::balancer::Pool;"),
        ("src/doctor.rs", "use crate::agent;"),
        ("src/cloud.rs", "use crate::{files, kubernetes};"),
        (
            "src/os.rs",
            "/// See `crate::cli`.\nfn f(cli: u8) -> u8 { cli }",
        ),
        ("src/misc.rs", ""),
    ]));
    let expected = [
        "src/agent.rs: agent may not import controller",
        "src/cloud.rs: cloud may not import kubernetes",
        "src/doctor.rs: doctor may not import agent",
        "src/misc is in no layer; add it to LAYERS",
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_cycle_is_seen_through_children_and_a_third_module() {
    let found = rules::cycles(&code(&[
        ("src/lib.rs", "mod a; mod b; mod c; mod d;"),
        ("src/a/inner.rs", "use crate::b::B;"),
        ("src/b.rs", "fn f() { crate::c::g() }"),
        ("src/c.rs", "use super::{a, d};"),
    ]));
    let expected = [
        "src/a/inner.rs: crate::a -> crate::b is part of a cycle",
        "src/b.rs: crate::b -> crate::c is part of a cycle",
        "src/c.rs: crate::c -> crate::a is part of a cycle",
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_parents_re_export_is_the_siblings_item_but_its_own_type_is_not() {
    for (parent, in_b, edges) in [
        ("pub use a::A;", "use super::A;", 2),
        ("use self::a::A as Other;", "use crate::p::Other;", 2),
        ("pub use a::*;", "use super::*; fn f(_: A) {}", 2),
        ("pub use a::*; pub struct Own;", "use super::Own;", 0),
        (
            "pub use a::A;",
            "#[cfg(test)] mod t { use crate::p::A; }",
            0,
        ),
    ] {
        let found = rules::cycles(&code(&[
            ("src/p.rs", parent),
            ("src/p/a.rs", "use super::b::B; pub struct A;"),
            ("src/p/b.rs", in_b),
        ]));
        assert_eq!(found.len(), edges, "{parent} {in_b}: {found:?}");
    }
}

#[test]
fn an_operating_system_is_seen_outside_the_os_module_only() {
    for text in [
        "use zbus::Connection;",
        "#[zbus::proxy(a = 1)] trait T {}",
        "fn f() { rustix::fs::stat(p); }",
        "use std::os; fn f() { os::unix::fs::symlink(a, b); }",
        "#[cfg(not(target_os = \"linux\"))] use a::b;",
        "fn f() -> bool { cfg!(target_os = \"linux\") }",
    ] {
        let files = ["src/os.rs", "src/os/a.rs", "src/agent.rs"].map(|file| (file, text));
        let found = rules::operating_system(&code(&files));
        assert_eq!(found.len(), 1, "{text}: {found:?}");
        assert!(found[0].starts_with("src/agent.rs"));
    }
}

#[test]
fn io_and_clocks_are_seen_outside_tests_only() {
    for (text, violations) in [
        ("use std::{fmt, fs};", 1),
        ("fn f() { format!(\"{:?}\", std::env::var(\"A\")); }", 1),
        ("use std::net; fn f(_: net::TcpStream) {}", 1),
        ("use jiff::Timestamp as T; fn f() { o.or_else(T::now); }", 1),
        ("use std::time::Instant; fn f() { Instant::now(); }", 1),
        ("use std::net::IpAddr; use jiff::Timestamp;", 0),
        ("#[cfg(test)] fn f() { std::process::exit(0) }", 0),
    ] {
        let found = rules::purity(&code(&[
            ("core/src/a.rs", &format!("{text} #[cfg(test)] mod tests;")),
            ("core/src/a/tests/b.rs", "use std::fs;"),
        ]));
        assert_eq!(found.len(), violations, "{text}: {found:?}");
    }
}

#[test]
fn the_binarys_io_dependencies_are_seen() {
    assert_eq!(rules::io_dependencies("lastcall").len(), 6);
}

#[test]
fn a_file_without_a_module_comment_is_seen() {
    let files = [("src/a.rs", "//! Why."), ("src/b.rs", "// Not a doc.")];
    let found = rules::module_docs(&code(&files));
    assert_eq!(found, ["src/b.rs: start with a `//!` comment"]);
}

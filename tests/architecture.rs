//! Enforces the dependency rule: which module may import which, and what the core may not touch.

#[path = "architecture/planted.rs"]
mod planted;
#[path = "architecture/rules.rs"]
mod rules;
#[path = "architecture/sources.rs"]
mod sources;

use sources::Crate;

#[track_caller]
fn assert_none(violations: Vec<String>) {
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

fn in_both_crates(rule: fn(&Crate) -> Vec<String>) -> Vec<String> {
    [rule(&Crate::read("src")), rule(&Crate::read("core/src"))].concat()
}

#[test]
fn imports_point_down_the_layers() {
    assert_none(rules::layers(&Crate::read("src")));
}

#[test]
fn sibling_modules_form_no_cycle() {
    assert_none(in_both_crates(rules::cycles));
}

#[test]
fn only_the_os_module_names_an_operating_system() {
    assert_none(in_both_crates(rules::operating_system));
}

#[test]
fn the_core_does_no_io_and_reads_no_clock() {
    assert_none(rules::purity(&Crate::read("core/src")));
}

#[test]
fn the_core_depends_on_no_runtime_tls_or_dbus() {
    assert_none(rules::io_dependencies("lastcall-core"));
}

#[test]
fn every_file_says_what_it_is_for() {
    assert_none(in_both_crates(rules::module_docs));
}

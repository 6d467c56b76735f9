//! What users of kubectl expect of every command.

use std::fs::File;

use crate::{command, finish, run};

const CHECK: [&str; 3] = ["check", "-f", "tests/fixtures/check/shop.yaml"];

#[test]
fn the_kubeconfig_and_the_context_may_come_before_the_command() {
    run(&["--kubeconfig", "/before", "check"], "").refused(&["/before"]);
    run(
        &["--kubeconfig=/before", "check", "--kubeconfig=/after"],
        "",
    )
    .refused(&["/after"]);
    let mut flag_and_variable = command(&["--kubeconfig=/flag", "plan"]);
    finish(flag_and_variable.env("LASTCALL_KUBECONFIG", "/variable")).refused(&["/flag"]);

    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, "apiVersion: v1\nkind: Config\n").unwrap();
    let path = kubeconfig.path().to_str().unwrap();
    run(&["--context", "staging", "check", "--kubeconfig", path], "").refused(&["staging"]);
}

#[test]
fn a_report_that_cannot_be_written_is_an_error() {
    for args in [&CHECK[..], &["config"], &["completions", "bash"]] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        finish(command(args).stdout(full)).refused(&["standard output", "No space left"]);
    }
}

#[test]
fn a_reader_that_has_had_enough_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = finish(command(&CHECK).stdout(writer));
    assert_eq!((ran.code, &*ran.stderr), (1, ""));
}

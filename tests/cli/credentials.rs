//! No error quotes a credential, whichever file it is in and whichever mistake was made.

use crate::{Ran, run};

const SECRET: &str = "s3cretS3CRET";
/// The base64 of a key on one line: `-----BEGIN s3cretS3CRET` and a line feed.
const BROKEN_PEM: &str = "LS0tLS1CRUdJTiBzM2NyZXRTM0NSRVQK";

/// A kubeconfig for a port on which nothing listens, with more keys for its cluster and its user.
fn kubeconfig(cluster: &str, user: &str) -> String {
    format!(
        "apiVersion: v1
kind: Config
current-context: a
contexts:
- {{name: a, context: {{cluster: a, user: a}}}}
clusters:
- name: a
  cluster:
    server: https://127.0.0.1:1
    insecure-skip-tls-verify: true
    {cluster}
users:
- name: a
  user:
    {user}
"
    )
}

/// Whether the command failed with a message that names `cause`, and shows no secret.
fn fails_discreetly(ran: &Ran, cause: &str) -> bool {
    let output = format!("{}{}", ran.stdout, ran.stderr);
    // Debug output shows a byte string as a list of numbers.
    let as_bytes = format!("{:?}", SECRET.as_bytes());
    let leaks = output.contains(SECRET) || output.contains(as_bytes.trim_matches(['[', ']']));
    ran.code != 0 && output.contains(cause) && !leaks
}

#[track_caller]
fn assert_all_discreet(results: impl IntoIterator<Item = (Ran, &'static str)>) {
    let bad: Vec<_> = results
        .into_iter()
        .filter(|(ran, cause)| !fails_discreetly(ran, cause))
        .collect();
    assert!(bad.is_empty(), "{bad:#?}");
}

#[test]
fn a_broken_kubeconfig_is_explained_without_its_contents() {
    let user = |keys: &str| kubeconfig("", &keys.replace("SECRET", SECRET));
    let cluster = |keys: &str| kubeconfig(&keys.replace("SECRET", SECRET), "token: a");
    let plugin = |script: &str| {
        user(&format!(
            "exec: {{apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: /bin/sh, \
             args: [-c, '{script}'], env: [{{name: A, value: SECRET}}]}}"
        ))
    };
    let cases = [
        (user("token: SECRET\n   username: a"), "line 16"),
        (user("token: SECRET\n      username: a"), "line 16"),
        (user("password: \"SECRET"), "line 15"),
        (
            user("token: SECRET\n    token: SECRET"),
            "a key is there twice",
        ),
        (user("token:SECRET"), "line 15"),
        (user("token: [SECRET]"), "line 15"),
        (user("token: *SECRET"), "line 15"),
        (user("exec: {command: a, env: [A=SECRET]}"), "line 15"),
        (
            user("exec: {command: a, interactiveMode: SECRET}"),
            "line 15",
        ),
        (user("tokenFile: SECRET"), "`tokenFile`"),
        (
            user("client-certificate-data: YQ==\n    client-key: SECRET"),
            "`client-key-data`",
        ),
        (
            user(&format!(
                "client-certificate-data: {BROKEN_PEM}\n    client-key-data: {BROKEN_PEM}"
            )),
            "not valid PEM",
        ),
        (
            user("auth-provider: {name: gcp, config: {cmd-path: /bin/false, cmd-args: SECRET}}"),
            "plugin failed",
        ),
        (
            plugin("echo $A; echo $A >&2; exit 3"),
            "plugin failed (exit status: 3)",
        ),
        (plugin("echo $A"), "no valid ExecCredential"),
        (
            cluster("proxy-url: socks5://ann:SECRET@127.0.0.1:1"),
            "`proxy-url`",
        ),
        (
            cluster("proxy-url: ftp://ann:SECRET@127.0.0.1:1"),
            "`proxy-url`",
        ),
        (
            cluster("proxy-url: http://ann:SECRET@127.0.0.1:1"),
            "through the proxy 127.0.0.1:1",
        ),
        (
            cluster("").replace("https://", &format!("https://ann:{SECRET}@")),
            "cannot reach",
        ),
        (SECRET.into(), "line 1"),
    ];
    let check = |(text, cause)| (run(&["check", "--kubeconfig", "/dev/stdin"], text), cause);
    assert_all_discreet(cases.map(check));
}

#[test]
fn a_plugin_that_fails_when_its_token_is_renewed_is_not_quoted() {
    let directory = tempfile::tempdir().unwrap();
    let script = directory.path().join("plugin.sh");
    let expired = r#"{"status": {"token": "a", "expirationTimestamp": "2001-01-01T00:00:00Z"}}"#;
    // The client runs the plugin a few times as it starts, and again for each request.
    for good_runs in 1..=4 {
        let text = format!(
            "echo >> $0.runs{good_runs}; n=0; while read _; do n=$((n+1)); done < $0.runs{good_runs}
             [ $n -le {good_runs} ] && echo '{expired}' && exit; echo {SECRET}; exit 3"
        );
        std::fs::write(&script, text).unwrap();
        let user =
            format!("exec: {{command: /bin/sh, args: [{script:?}], interactiveMode: Never}}");
        let ran = run(
            &["check", "--kubeconfig", "/dev/stdin"],
            kubeconfig("", &user),
        );
        assert_all_discreet([(ran, "error: ")]);
    }
}

#[test]
fn a_file_of_secrets_that_is_given_by_mistake_is_not_quoted() {
    let files = [
        kubeconfig("", &format!("token: {SECRET}")),
        kubeconfig("", &format!("token: {SECRET}\n   a: b")),
        format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\nstringData: {{a: {SECRET}}}"),
        format!("kind: Secret\nstringData:\n  a: {SECRET}\n  a: {SECRET}"),
        format!(r#"{{"clientSecret": "{SECRET}"}}"#),
        format!(r#"["{SECRET}"]"#),
        format!("AZURE_CLIENT_SECRET={SECRET}\n"),
        format!("-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n"),
        SECRET.into(),
    ];
    for flags in [["config", "--config"], ["plan", "-f"], ["check", "-f"]] {
        let args = [flags[0], flags[1], "/dev/stdin"];
        assert_all_discreet(files.iter().map(|file| (run(&args, file), "/dev/stdin")));
    }
}

#[test]
fn the_contents_of_a_file_in_place_of_its_name_are_not_quoted() {
    let contents = kubeconfig("", &format!("token: {SECRET}"));
    let flags = [
        ["check", "--kubeconfig"],
        ["config", "--config"],
        ["plan", "-f"],
    ];
    assert_all_discreet(
        flags.map(|[command, flag]| (run(&[command, flag, &contents], ""), "contents")),
    );
}

#[test]
fn a_misplaced_webhook_url_or_command_argument_is_not_quoted() {
    let configs = [
        "webhooks: [{url: hooks.example/SECRET}]",
        "webhooks: [{url:https://hooks.example/SECRET}]",
        "webhooks: [{urlFile: https://hooks.example/SECRET}]",
        "webhooks: [{format: hooks.example/SECRET}]",
        "webhooks: [{hooks.example/SECRET}]",
        "skip: https://hooks.example/SECRET",
        "extraLabels: {a: hooks.example/SECRET}",
        "loadBalancer: {endpoint: 'ann:SECRET@arm.example'}",
        "phases: [{commands: [login SECRET]}]",
        "phases: [{commands: [{run: login SECRET}]}]",
        "phases: [{commands: [{run: [a], undo: A=SECRET b}]}]",
        "phases: [{commands: [[login SECRET]]}]",
        "phases: [{commands: [[login, \"SECRET\\0\"]]}]",
        "phases:\n- commands:\n  - login SECRET \"Accept: all\"",
        "phases: [{units: [mysql -pSECRET]}]",
    ];
    let load = |text: &str| {
        run(
            &["config", "--config", "/dev/stdin"],
            text.replace("SECRET", SECRET),
        )
    };
    assert_all_discreet(configs.map(|text| (load(text), "/dev/stdin:")));
}

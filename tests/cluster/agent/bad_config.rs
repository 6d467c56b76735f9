//! An agent that starts with a typo in its config.

use lab::{Lastcall, marks, secs, until};

use super::rig::*;

const TYPO: &str = "ack: {required: false}
skip: keep=yes
nodeGroups: [{name: all, matchLabels: {kubernetes.io/os: linux}, phases: {norml: {time: 5s}}}]";

#[tokio::test]
async fn it_drains_by_the_valid_part_and_approves_nothing_until_the_file_is_mended() {
    let rig = Rig::new().await;
    let pods = [
        rig.node.pod("web"),
        rig.node.pod("kept").label("keep", "yes"),
    ];
    rig.node.run(pods).await;
    assert_eq!(rig.command(TYPO).spawn().wait(SOON).await.code(), Some(2));

    let command: Lastcall = rig.command(TYPO).args(&["--on-bad-config", "continue"]);
    let file = command.config_file();
    let agent = command.start().await;
    agent
        .wait_for_log("without nodeGroups[0].phases,", SOON)
        .await;
    let finding = r#"doctor_findings{finding="config-invalid"}"#;
    until("the finding", SOON, async || {
        metric(&agent, finding).await == 1.0
    })
    .await;
    let event = rig.announce("Terminate", 600);
    rig.ends_clean().await;
    rig.settle().await;
    assert!(rig.was_asked("web") && !rig.was_asked("kept"));
    assert!(rig.imds.approvals().is_empty());
    rig.imds.remove(&event.id);
    assert!(marks::is_unmarked(&rig.restored().await));

    std::fs::write(file, TYPO.replace("norml", "normal")).unwrap();
    until("the finding to clear", SOON, async || {
        metric(&agent, finding).await == 0.0
    })
    .await;
    rig.announce("Terminate", 600);
    until("an approval", secs(60), async || {
        !rig.imds.approvals().is_empty()
    })
    .await;
}

#[tokio::test]
async fn helm_refuses_the_typo_and_config_warns_of_a_group_with_no_node() {
    let rig = Rig::new().await;
    let values = tempfile::NamedTempFile::new().unwrap();
    let path = values.path().to_str().unwrap();
    let indented = |config: &str| format!("config:\n  {}\n", config.replace('\n', "\n  "));
    let check = || {
        let command = Lastcall::new(BINARY, &["config", "--all-nodes", "--values", path]);
        command.kubeconfig(rig.cluster.kubeconfig()).spawn()
    };
    std::fs::write(path, indented(TYPO)).unwrap();
    let template = ["template", "lastcall", crate::install::CHART, "-f", path];
    let helm = lab::Process::spawn("helm", &mut rig.cluster.tool("helm", &template));
    assert!(!helm.wait(SOON).await.success());
    assert_has(&helm.output(), r#"there is no phase "norml""#);
    let refused = check();
    assert_eq!(refused.wait(SOON).await.code(), Some(2));
    assert_has(&refused.output(), ":4: config.nodeGroups");

    std::fs::write(
        path,
        indented(&TYPO.replace("norml", "normal").replace("linux", "linxu")),
    )
    .unwrap();
    rig.cluster.helm(&template).await;
    let warned = check();
    warned.succeed(SOON).await;
    assert_has(&warned.output(), "nodeGroups.all: applies to no Node");
}

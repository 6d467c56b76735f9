//! The agent and the controller log the config's warnings at the start and after a reload.

use lab::{Cluster, Controllers, Lastcall, secs};

#[tokio::test]
async fn each_warning_is_logged_once_at_the_start_or_on_a_reload() {
    let cluster = Cluster::start(Controllers::None).await;
    let node = cluster.node().await;
    let imds = node.imds();
    for args in [
        ["agent", "--node", &node.name],
        ["controller", "-n", "default"],
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "events.reboot.lead: 1s\n").unwrap();
        let running = Lastcall::new(env!("CARGO_BIN_EXE_lastcall"), &args)
            .kubeconfig(cluster.kubeconfig())
            .imds(&imds)
            .env("LASTCALL_CONFIG", file.path())
            .start()
            .await;
        running
            .wait_for_log("leaves no time to drain", secs(30))
            .await;

        // This edit adds a warning, but changes no setting.
        std::fs::write(&file, "events.reboot.lead: 1s\nskip: none\n").unwrap();
        running
            .wait_for_log("is read as no selector", secs(30))
            .await;
        let log = running.output();
        assert_eq!(log.matches("leaves no time to drain").count(), 1, "{log}");
    }
}

//! The controller's config, when it comes from something that can be read only once.

use super::*;

#[tokio::test]
async fn a_config_from_a_pipe_stays_in_force() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let (rig, arm) = Rig::with_pair().await;
    // Like a shell's `--config <(…)`, this path gives the config once and is empty afterwards.
    let (reader, mut writer) = std::io::pipe().unwrap();
    write!(writer, "{}", json!({"loadBalancer": arm.settings()})).unwrap();
    drop(writer);
    let path = format!("/proc/{}/fd/{}", std::process::id(), reader.as_raw_fd());
    let controller = rig
        .without_config("one")
        .arm(&arm)
        .env("AZURE_CLIENT_SECRET", lab::arm::SECRET)
        .env("LASTCALL_CONFIG", path)
        .start()
        .await;
    lab::stays(
        "the settings through a reload's interval",
        secs(4),
        async || !controller.output().contains("new loadBalancer settings"),
    )
    .await;
    rig.set_notice("a", notice("piped")).await;
    assert_eq!(rig.ack("a", "piped").await["result"], "down");
}

//! Tokens from an authority that misbehaves, and from a metadata service behind TLS.

use super::*;

/// An HTTPS server that gives every request the same reply, and keeps the paths.
struct Issuer {
    server: Server,
    paths: Arc<Mutex<Vec<String>>>,
}

impl Issuer {
    async fn start(arm: &Arm, body: Value) -> Self {
        let paths = Arc::<Mutex<Vec<String>>>::default();
        let shared = paths.clone();
        let server = Server::start("127.0.0.1", Some(arm.acceptor().await), move |request| {
            shared.lock().unwrap().push(request.uri().path().into());
            let response = reply(200, body.to_string());
            async move { Some(response) }
        });
        Self { server, paths }
    }

    fn url(&self) -> String {
        format!("https://{}", self.server.address())
    }
}

#[tokio::test]
async fn a_token_with_an_absurd_expiry_is_used() {
    let (rig, arm) = Rig::with_pair().await;
    for (id, seconds) in [("future", 9_000_000_000_000), ("past", i64::MIN)] {
        let token = json!({"access_token": lab::arm::TOKEN, "expires_in": seconds});
        let authority = Issuer::start(&arm, token).await;
        let controller = rig
            .balancing(&arm, json!({}))
            .env("AZURE_AUTHORITY_HOST", authority.url())
            .start()
            .await;
        rig.set_notice("a", notice(id)).await;
        assert_eq!(rig.ack("a", id).await["result"], "down");
        controller.kill();
    }
}

#[tokio::test]
async fn an_https_metadata_url_works() {
    let (rig, arm) = Rig::with_pair().await;
    let token = json!({
        "access_token": lab::imds::TOKEN, "token_type": "Bearer", "resource": "arm",
        "expires_on": in_seconds(3600).as_second().to_string(),
    });
    let imds = Issuer::start(&arm, token).await;
    let _controller = rig
        .balancing(&arm, json!({}))
        .env("AZURE_CLIENT_SECRET", "")
        .env("LASTCALL_IMDS_URL", imds.url())
        .start()
        .await;
    rig.set_notice("a", notice("tls")).await;
    assert_eq!(rig.ack("a", "tls").await["result"], "down");

    let _agent = Lastcall::new(
        env!("CARGO_BIN_EXE_lastcall"),
        &["agent", "--standalone", "--dry-run"],
    )
    .arm(&arm)
    .env("LASTCALL_IMDS_URL", imds.url())
    .spawn();
    lab::until("the agent to poll over TLS", SOON, async || {
        imds.paths
            .lock()
            .unwrap()
            .iter()
            .any(|path| path.ends_with("/scheduledevents"))
    })
    .await;
}

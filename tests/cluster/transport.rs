//! Each way in which a kubeconfig can lead to the API server, and servers that limit a connection.

use std::path::PathBuf;

use futures_util::future::join_all;
use lab::objects::Node;
use lab::relay::Entry;
use lab::{ApiProxy, Cluster, Controllers, Lastcall, Relay, eventually, marks, secs};
use lastcall::kubernetes::Kube;
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_lastcall");

fn read(path: &PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// The administrator's kubeconfig, with more keys for its cluster and optionally another user.
fn kubeconfig(cluster: &Cluster, keys: Value, user: Option<Value>) -> PathBuf {
    let path = cluster.kubeconfig();
    let mut config = read(&path);
    lab::objects::merge(&mut config["clusters"][0]["cluster"], keys);
    if let Some(user) = user {
        config["users"][0]["user"] = user;
    }
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

/// Has `lastcall restore` read a new Node and write to it. An error comes with what it printed.
async fn restores(cluster: &Cluster, path: PathBuf, env: &[(&str, &str)]) -> Result<(), String> {
    let notice = json!({
        "v": 1, "id": "1", "source": "imds", "reason": "reboot", "deadline": "2020-01-01T00:00:00Z",
        "added": {}, "progress": {"outcome": "clean"},
    });
    let mark = |node: Node| node.annotation("lastcall/notice", &notice.to_string());
    let node = cluster.node_with(mark).await;
    let command = Lastcall::new(BINARY, &["restore", &node.name]).kubeconfig(path);
    let ran = env
        .iter()
        .fold(command, |it, (name, value)| it.env(name, value))
        .spawn();
    if !ran.wait(secs(60)).await.success() {
        return Err(ran.output());
    }
    assert!(marks::is_unmarked(&node.get().await));
    Ok(())
}

#[tokio::test]
async fn a_proxy_gets_a_tunnel_and_its_password() {
    let cluster = Cluster::shared().await;
    for (entry, scheme) in [(Entry::HttpProxy, "http"), (Entry::HttpsProxy, "https")] {
        let relay = Relay::start(cluster, entry);
        let proxy = format!("{scheme}://ann:p%40ss@{}", relay.address());
        // Nothing listens there, so only the tunnel leads to the API server.
        let server = "https://localhost:1";
        let keys = json!({"server": server, "proxy-url": proxy});
        restores(cluster, kubeconfig(cluster, keys, None), &[])
            .await
            .unwrap();
        let direct = kubeconfig(cluster, json!({"server": server}), None);
        restores(cluster, direct, &[("HTTPS_PROXY", &proxy)])
            .await
            .unwrap();

        let connects = relay.connects();
        assert!(connects.len() >= 2);
        for head in connects {
            assert!(head.starts_with("CONNECT localhost:1 "), "{head}");
            assert!(head.contains("Basic YW5uOnBAc3M="), "{head}");
        }
    }
}

#[tokio::test]
async fn the_certificate_is_checked_against_tls_server_name() {
    let cluster = Cluster::shared().await;
    // The API server listens there too, but its certificate does not name that address.
    let server = format!("https://ann:secret@127.0.0.2:{}", cluster.port());
    let with_name = |name| {
        kubeconfig(
            cluster,
            json!({"server": server, "tls-server-name": name}),
            None,
        )
    };
    restores(cluster, with_name(Some("localhost")), &[])
        .await
        .unwrap();
    for name in [None, Some("other.example")] {
        let error = restores(cluster, with_name(name), &[]).await.unwrap_err();
        assert!(error.contains("certificate"), "{error}");
    }
}

#[tokio::test]
async fn a_credential_plugin_may_give_a_token_or_a_certificate() {
    let cluster = Cluster::shared().await;
    let user = |path| read(&path)["users"][0]["user"].take();
    let files = user(
        cluster
            .kubeconfig_for_user("ann", &["system:masters"])
            .await,
    );
    let text = |key: &str| std::fs::read_to_string(files[key].as_str().unwrap()).unwrap();
    let certificate = json!({"clientCertificateData": text("client-certificate"), "clientKeyData": text("client-key")});
    for status in [user(cluster.kubeconfig()), certificate] {
        let version = "client.authentication.k8s.io/v1";
        let reply = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        let plugin = json!({"exec": {
            "apiVersion": version, "interactiveMode": "Never", "command": "/bin/echo", "args": [reply.to_string()],
        }});
        restores(cluster, kubeconfig(cluster, json!({}), Some(plugin)), &[])
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn http_1_1_serves_where_http_2_is_not_offered_or_is_switched_off() {
    let cluster = Cluster::shared().await;
    let switched_off = [("DISABLE_HTTP2", "1")];
    for (protocols, env) in [
        (&["http/1.1"][..], &[][..]),
        (&[], &[]),
        (&["h2", "http/1.1"], &switched_off),
    ] {
        let proxy = ApiProxy::speaking(cluster, protocols);
        restores(cluster, proxy.kubeconfig(), env).await.unwrap();
        assert!(
            proxy
                .requests("*", "")
                .iter()
                .all(|request| !request.is_http2)
        );
    }
    let proxy = ApiProxy::start(cluster);
    restores(cluster, proxy.kubeconfig(), &[]).await.unwrap();
    assert!(
        proxy
            .requests("*", "")
            .iter()
            .all(|request| request.is_http2)
    );
}

#[tokio::test]
async fn more_watches_than_a_connection_takes_leave_room_for_a_request() {
    let cluster = Cluster::shared().await;
    let relay = Relay::start(cluster, Entry::Direct);
    let path = kubeconfig(cluster, json!({"server": relay.url()}), None);
    let kube = Kube::connect(Some(&path), None).await.unwrap();
    let client = kube.client();
    let watch = |_| {
        let uri = "/api/v1/namespaces/none/pods?watch=true&resourceVersion=0";
        client.request_stream(http::Request::get(uri).body(Vec::new()).unwrap())
    };
    let watches = tokio::time::timeout(secs(60), join_all((0..250).map(watch))).await;
    assert!(watches.as_ref().unwrap().iter().all(Result::is_ok));
    kube.get::<Value>("/version").await.unwrap();
    assert!(
        (3..10).contains(&relay.connections()),
        "{}",
        relay.connections()
    );
}

/// Managed control planes send GOAWAY at random, to spread clients over their API servers.
#[tokio::test]
async fn a_server_that_closes_connections_at_random_loses_no_write_and_gets_none_twice() {
    let flags = vec!["--goaway-chance=0.02".into()];
    let cluster = Cluster::start_with(Controllers::None, flags).await;
    let relay = Relay::start(&cluster, Entry::Direct);
    let path = kubeconfig(&cluster, json!({"server": relay.url()}), None);
    let kube = Kube::connect(Some(&path), None).await.unwrap();
    let maps = "/api/v1/namespaces/default/configmaps";
    eventually("the namespace", secs(60), async || {
        cluster.try_get("/api/v1/namespaces/default").await
    })
    .await;
    let create = async |writer| {
        for n in 0..20 {
            // A second copy would be refused, since the name is taken.
            let map = json!({"metadata": {"name": format!("map-{writer}-{n}")}});
            kube.post::<Value>(maps, &map).await.unwrap();
        }
    };
    join_all((0..40).map(create)).await;
    assert_eq!(cluster.list(maps).await.len(), 800);
    assert!(relay.connections() > 2, "the server closed no connection");
}

#[tokio::test]
async fn a_read_that_loses_its_connection_is_sent_again() {
    let cluster = Cluster::shared().await;
    let relay = Relay::start(cluster, Entry::Direct);
    let path = kubeconfig(cluster, json!({"server": relay.url()}), None);
    let kube = Kube::connect(Some(&path), None).await.unwrap();
    kube.get::<Value>("/version").await.unwrap();
    relay.silence_connections();
    kube.get::<Value>("/version").await.unwrap();

    relay.silence_connections();
    let write = kube.post::<Value>("/api/v1/namespaces", &json!({})).await;
    let error = write.unwrap_err().to_string();
    assert_eq!(
        error,
        "cannot reach the API server: the connection was lost"
    );
}

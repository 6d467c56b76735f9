//! The real etcd under an API server.

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::process::Process;
use crate::{http, net, secs};

/// etcd takes at most 128 operations in a transaction.
const BATCH: usize = 100;

pub struct Etcd {
    pub(crate) process: Process,
    pub(crate) url: String,
}

impl Etcd {
    pub(crate) fn start(dir: &Path) -> Self {
        let [url, peer] = [(); 2].map(|()| format!("http://127.0.0.1:{}", net::free_port()));
        let mut command = Command::new("etcd");
        command.arg("--data-dir").arg(dir.join("etcd")).args([
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]);
        let process = Process::spawn("etcd", &mut command).show_on_panic(3);
        Self { process, url }
    }

    /// Writes namespaced objects past the API server, which takes minutes to create 150,000 pods.
    /// Nothing validates them or gives them a UID. It does not suit Services, whose keys differ.
    pub async fn store(&self, objects: impl Iterator<Item = Value>) {
        let client = http::client(None);
        let mut puts = objects.map(|object| put(&object)).peekable();
        while puts.peek().is_some() {
            let batch = json!({"success": Vec::from_iter(puts.by_ref().take(BATCH))});
            let request = client.post(format!("{}/v3/kv/txn", self.url)).json(&batch);
            let reply = request.timeout(secs(60)).send().await.unwrap();
            assert!(reply.status().is_success(), "{:?}", reply.text().await);
        }
    }
}

fn put(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let [kind, namespace, name] =
        [&object["kind"], &metadata["namespace"], &metadata["name"]].map(|it| it.as_str().unwrap());
    let key = format!("/registry/{}s/{namespace}/{name}", kind.to_lowercase());
    let [key, value] = [key, object.to_string()].map(|text| BASE64_STANDARD.encode(text));
    json!({"requestPut": {"key": key, "value": value}})
}

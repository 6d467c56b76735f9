//! Plain JSON requests to an API server.

use std::path::Path;

use http::Method;
use serde_json::{Value, json};

use crate::http::client;
use crate::task;
use crate::wait::{millis, secs};

pub const JSON: &str = "application/json";
pub const MERGE_PATCH: &str = "application/merge-patch+json";

/// One identity's view of an API server. Paths are URL paths, such as `/api/v1/nodes/a`.
#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    url: String,
    token: String,
}

impl Api {
    pub(crate) fn new(url: &str, ca_file: &Path, token: &str) -> Self {
        Self {
            client: client(Some(ca_file)),
            url: url.into(),
            token: token.into(),
        }
    }

    /// The same server, as the holder of `token`.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: token.into(),
            ..self.clone()
        }
    }

    fn build(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.client
            .request(method, format!("{}{path}", self.url))
            .bearer_auth(&self.token)
    }

    /// The status and body of any request. With no reply, the status is 0 and the body says why.
    pub async fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> (u16, Value) {
        let mut request = self.build(method.parse().unwrap(), path).timeout(secs(30));
        if !body.is_null() {
            request = request
                .header("content-type", content_type)
                .body(body.to_string());
        }
        let exchange = task::run(async move {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status().as_u16(), response.text().await?))
        });
        match exchange.await {
            Ok((status, text)) => (
                status,
                serde_json::from_str(&text).unwrap_or(Value::String(text)),
            ),
            Err(error) => (0, format!("{error:?}").into()),
        }
    }

    /// `None` for a status in `tolerated`, and a panic for any other failure.
    async fn checked(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
        tolerated: &[u16],
    ) -> Option<Value> {
        match self.request(method, path, content_type, body).await {
            (200..300, reply) => Some(reply),
            (status, _) if tolerated.contains(&status) => None,
            (status, reply) => panic!("{method} {path}: {status} {reply}"),
        }
    }

    pub async fn try_get(&self, path: &str) -> Option<Value> {
        self.checked("GET", path, JSON, &Value::Null, &[404]).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.try_get(path)
            .await
            .unwrap_or_else(|| panic!("{path} does not exist"))
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await["items"].take()).unwrap_or_default()
    }

    pub async fn post(&self, path: &str, body: &Value) -> Value {
        self.checked("POST", path, JSON, body, &[]).await.unwrap()
    }

    pub async fn create(&self, object: impl Into<Value>) -> Value {
        let object = object.into();
        self.post(&collection_of(&object), &object).await
    }

    /// Creates the object unless one of its name exists.
    pub async fn ensure(&self, object: impl Into<Value>) {
        let object = object.into();
        self.checked("POST", &collection_of(&object), JSON, &object, &[409])
            .await;
    }

    /// A forced server-side apply.
    pub async fn apply(&self, object: impl Into<Value>) -> Value {
        let object = object.into();
        let path = format!("{}?fieldManager=lab&force=true", path_of(&object));
        self.checked("PATCH", &path, "application/apply-patch+yaml", &object, &[])
            .await
            .unwrap()
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.checked("PATCH", path, MERGE_PATCH, &patch, &[])
            .await
            .unwrap()
    }

    /// Deletes the object if it exists. Append `?gracePeriodSeconds=N` to choose a grace period.
    pub async fn delete(&self, path: &str) {
        self.checked("DELETE", path, JSON, &Value::Null, &[404])
            .await;
    }

    /// A real token for a ServiceAccount, optionally bound to a Pod and so to that pod's node.
    pub async fn token(&self, namespace: &str, account: &str, pod: Option<&str>) -> String {
        let bound = pod.map(|name| json!({"apiVersion": "v1", "kind": "Pod", "name": name}));
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = self
            .post(&path, &json!({"spec": {"boundObjectRef": bound}}))
            .await;
        reply["status"]["token"].as_str().unwrap().into()
    }

    /// Calls `seen` with each event's type and object for as long as the task lives. After a break
    /// it starts over, so every object is `ADDED` again.
    pub fn watch(
        &self,
        path: &str,
        mut seen: impl FnMut(&str, Value) + Send + 'static,
    ) -> task::Task {
        let api = self.clone();
        // Version 0 starts from the server's cache at once, whatever etcd's version.
        let path = format!(
            "{path}{}watch=true&resourceVersion=0",
            if path.contains('?') { '&' } else { '?' }
        );
        task::spawn(async move {
            loop {
                if let Ok(mut response) = api.build(Method::GET, &path).send().await {
                    let mut pending = Vec::new();
                    while let Ok(Some(chunk)) = response.chunk().await {
                        pending.extend_from_slice(&chunk);
                        while let Some(end) = pending.iter().position(|byte| *byte == b'\n') {
                            let mut event: Value =
                                serde_json::from_slice(&pending[..end]).unwrap_or_default();
                            pending.drain(..=end);
                            let object = event["object"].take();
                            if let Some(kind @ ("ADDED" | "MODIFIED" | "DELETED")) =
                                event["type"].as_str()
                            {
                                seen(kind, object);
                            }
                        }
                    }
                }
                tokio::time::sleep(millis(200)).await;
            }
        })
    }
}

fn collection_of(object: &Value) -> String {
    let version = object["apiVersion"].as_str().expect("an apiVersion");
    let root = if version.contains('/') { "apis" } else { "api" };
    let kind = object["kind"].as_str().expect("a kind").to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with("ss") => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    }
}

/// The URL path of an object.
pub fn path_of(object: &Value) -> String {
    format!(
        "{}/{}",
        collection_of(object),
        object["metadata"]["name"].as_str().expect("a name")
    )
}

/// Whether a Pod's or Node's `Ready` condition is true.
pub fn is_ready(object: &Value) -> bool {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// The present, as Kubernetes writes times.
pub fn now() -> String {
    jiff::Timestamp::now()
        .strftime("%Y-%m-%dT%H:%M:%SZ")
        .to_string()
}

//! Loads the kubeconfig, and loads it again when its credentials have been rotated.
//!
//! kube reads a client certificate once, but a kubelet's certificate is replaced long before an
//! idle agent ends.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::sync::{Semaphore, watch};

use super::{redact, transport};
use crate::files::display_name;

const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(1);
const MAX_KUBECONFIG_MIB: u64 = 16;

/// A client for one API server, which `renew` replaces with one that has fresh credentials.
pub struct Credentials {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    server: http::Uri,
    client: watch::Sender<kube::Client>,
    renewing: Arc<Semaphore>,
}

impl Credentials {
    pub async fn new(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> anyhow::Result<Arc<Self>> {
        let (server, client) = load(kubeconfig, context).await?;
        Ok(Arc::new(Self {
            server,
            client: watch::Sender::new(client),
            kubeconfig: kubeconfig.map(Path::to_owned),
            context: context.map(str::to_owned),
            renewing: Arc::new(Semaphore::new(1)),
        }))
    }

    pub fn client(&self) -> kube::Client {
        self.client.borrow().clone()
    }

    /// Reads the credentials again, in the background. If that fails, the old ones stay in use.
    pub fn renew(self: &Arc<Self>) {
        let Ok(turn) = self.renewing.clone().try_acquire_owned() else {
            return;
        };
        let this = self.clone();
        let runtime = tokio::runtime::Handle::current();
        // Loading blocks: it reads files, and may run a credential plugin.
        tokio::task::spawn_blocking(move || {
            match runtime.block_on(load(this.kubeconfig.as_deref(), this.context.as_deref())) {
                Ok((server, client)) if server == this.server => {
                    drop(this.client.send_replace(client))
                }
                // A person has switched contexts since, and did not mean that cluster.
                Ok(_) => {}
                Err(error) => tracing::debug!("cannot renew the credentials: {error:#}"),
            }
            std::thread::sleep(RENEW_AT_MOST_EVERY);
            drop(turn);
        });
    }
}

/// The files in `KUBECONFIG` that exist, if any do. kubectl ignores the others too.
fn listed_files() -> Option<Vec<PathBuf>> {
    let list = std::env::var_os("KUBECONFIG")?;
    let files: Vec<_> = std::env::split_paths(&list)
        .filter(|p| p.exists())
        .collect();
    (!files.is_empty()).then_some(files)
}

async fn load(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> anyhow::Result<(http::Uri, kube::Client)> {
    let options = KubeConfigOptions {
        context: context.map(str::to_owned),
        ..KubeConfigOptions::default()
    };
    let files = kubeconfig
        .map(|path| vec![path.to_owned()])
        .or_else(listed_files);
    let config = match (files, context) {
        (Some(files), _) => from_files(&files, &options).await?,
        (None, Some(context)) => kube::Config::from_kubeconfig(&options)
            .await
            .map_err(redacted)
            .with_context(|| format!("cannot use the context {context:?} of {}", default_file()))?,
        (None, None) => kube::Config::infer().await.map_err(|error| {
            anyhow!(
                "no cluster to talk to; pass --kubeconfig or set KUBECONFIG (no pod's service account is usable, nor is {}: {})",
                default_file(),
                redact::describe(&error)
            )
        })?,
    };
    let client = transport::client(&config).map_err(redacted);
    Ok((
        config.cluster_url,
        client.context("cannot use the kubeconfig")?,
    ))
}

/// Merges `files` as kubectl does: the first file to set a value wins.
async fn from_files(
    files: &[PathBuf],
    options: &KubeConfigOptions,
) -> anyhow::Result<kube::Config> {
    let failed = |files: &[PathBuf]| {
        let names: Vec<_> = files.iter().map(|path| display_name(path)).collect();
        format!("cannot use the kubeconfig {}", names.join(", "))
    };
    let mut merged = Kubeconfig::default();
    for path in files {
        let file = read(path).with_context(|| failed(std::slice::from_ref(path)))?;
        merged = merged
            .merge(file)
            .map_err(redacted)
            .with_context(|| failed(files))?;
    }
    let config = kube::Config::from_custom_kubeconfig(merged, options).await;
    config.map_err(redacted).with_context(|| failed(files))
}

fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    ensure!(
        path.metadata()?.len() <= MAX_KUBECONFIG_MIB << 20,
        "it is larger than the limit of {MAX_KUBECONFIG_MIB} MiB; is this the right file?"
    );
    Kubeconfig::read_from(path).map_err(redacted)
}

/// The name of the file that kube looks for when it is given none.
fn default_file() -> String {
    match crate::files::variable("KUBECONFIG") {
        Some(value) => display_name(Path::new(&value)),
        None => "~/.kube/config".into(),
    }
}

/// Every error from kube passes through here, which also drops the causes that it carries.
fn redacted(error: impl std::error::Error + 'static) -> anyhow::Error {
    anyhow!(redact::describe(&error))
}

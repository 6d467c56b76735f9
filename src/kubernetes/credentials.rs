//! The client for a kubeconfig, across rotations of its credentials.
//!
//! kube reads a certificate once, but a kubelet's is replaced long before an idle agent ends.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::sync::{Semaphore, watch};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RENEW_AT_MOST_EVERY: Duration = Duration::from_secs(1);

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

    /// Reads the credentials again, in the background. If that fails, the old ones stay.
    pub fn renew(self: &Arc<Self>) {
        let Ok(turn) = self.renewing.clone().try_acquire_owned() else {
            return;
        };
        let (this, runtime) = (self.clone(), tokio::runtime::Handle::current());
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

/// Those of the files in `KUBECONFIG` that exist, if any do. kubectl passes over the rest.
fn listed_files() -> Option<Vec<std::path::PathBuf>> {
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
    let mut config = match (kubeconfig, context) {
        (None, _) if let Some(files) = listed_files() => {
            let failed = "cannot use the files in KUBECONFIG";
            let merge = |all: Kubeconfig, path| all.merge(Kubeconfig::read_from(path)?);
            let merged = files.iter().try_fold(Kubeconfig::default(), merge);
            let config = kube::Config::from_custom_kubeconfig(merged.context(failed)?, &options);
            config.await.context(failed)?
        }
        (Some(path), _) => {
            let failed = || format!("cannot use the kubeconfig {}", path.display());
            let file = Kubeconfig::read_from(path).with_context(failed)?;
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            config.with_context(failed)?
        }
        (None, Some(context)) => (kube::Config::from_kubeconfig(&options).await)
            .with_context(|| format!("cannot use the context {context:?}"))?,
        (None, None) => kube::Config::infer().await.map_err(|error| {
            anyhow::anyhow!("no cluster to talk to; pass --kubeconfig or set KUBECONFIG ({error})")
        })?,
    };
    // kube would sit on a refused eviction for minutes.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let server = config.cluster_url.clone();
    Ok((
        server,
        config.try_into().context("cannot use the kubeconfig")?,
    ))
}

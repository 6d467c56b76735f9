//! `lastcall controller`.

use std::net::SocketAddr;
use std::path::PathBuf;

use super::{ClusterArgs, OnBadConfig, Verdict};
use crate::cloud::metadata;
use crate::controller::{self, Options};
use crate::files::variable;
use crate::observe::{http, logging};

#[derive(clap::Args)]
pub struct Args {
    /// The config file, which is read again when it changes [default: built-in settings]
    #[arg(long, env = "LASTCALL_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// What to do if the config file has an error at the start
    #[arg(
        long,
        env = "LASTCALL_ON_BAD_CONFIG",
        value_name = "WHAT",
        value_enum,
        default_value_t,
        ignore_case = true
    )]
    on_bad_config: OnBadConfig,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// The namespace of the Lease and the history [default: the pod's, or the kubeconfig's]
    #[arg(long, short, env = "LASTCALL_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "LASTCALL_LISTEN", value_name = "ADDRESS")]
    #[arg(default_value = "0.0.0.0:19731", value_parser = http::parse_listen)]
    listen: SocketAddr,
    /// The base URL of the metadata service, for managed identity
    #[arg(long, env = "LASTCALL_IMDS_URL", value_name = "URL")]
    #[arg(default_value = metadata::DEFAULT_URL, value_parser = metadata::parse_any_url)]
    imds_url: reqwest::Url,
    /// The form of the log lines
    #[arg(
        long,
        env = "LASTCALL_LOG_FORMAT",
        value_name = "FORMAT",
        value_enum,
        default_value_t
    )]
    log_format: logging::Format,
}

pub async fn run(args: Args) -> anyhow::Result<Verdict> {
    let _logs = super::start_logging(args.log_format);
    let config = args.on_bad_config.load(args.config.as_deref())?;
    let kube = args.cluster.connect().await?;
    let random_name = || format!("controller-{:08x}", fastrand::u32(..));
    let namespace = args.namespace.filter(|name| !name.is_empty());
    controller::run(Options {
        config,
        config_path: args.config,
        namespace: namespace.unwrap_or_else(|| kube.client().default_namespace().into()),
        kube,
        identity: variable("POD_NAME").unwrap_or_else(random_name),
        own_node: variable("NODE_NAME"),
        listen: args.listen,
        imds_url: args.imds_url.into(),
    })
    .await?;
    Ok(Verdict::Fine)
}

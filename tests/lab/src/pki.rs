//! A throw-away certificate authority, made with `openssl`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::process;

pub struct KeyPair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

pub struct Pki {
    dir: TempDir,
    ca: KeyPair,
}

impl Pki {
    pub async fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let (ca, mut command) = request(dir.path(), "/CN=lastcall lab");
        process::run(command.args(["-addext", "basicConstraints=critical,CA:TRUE"])).await;
        Self { dir, ca }
    }

    pub fn ca_file(&self) -> &Path {
        &self.ca.cert
    }

    /// A server certificate for loopback and for `addresses`.
    pub async fn server(&self, addresses: &[&str]) -> KeyPair {
        let more: String = addresses
            .iter()
            .flat_map(|address| [",IP:", address])
            .collect();
        self.issue(
            "/CN=localhost",
            &format!("subjectAltName=DNS:localhost,IP:127.0.0.1{more}"),
        )
        .await
    }

    /// A client certificate, which Kubernetes reads as a user and their groups.
    pub async fn client(&self, user: &str, groups: &[&str]) -> KeyPair {
        let groups: String = groups.iter().flat_map(|group| ["/O=", group]).collect();
        self.issue(
            &format!("/CN={user}{groups}"),
            "extendedKeyUsage=clientAuth",
        )
        .await
    }

    async fn issue(&self, subject: &str, extension: &str) -> KeyPair {
        let (pair, mut command) = request(self.dir.path(), subject);
        command
            .arg("-CA")
            .arg(&self.ca.cert)
            .arg("-CAkey")
            .arg(&self.ca.key);
        process::run(command.args(["-addext", "basicConstraints=CA:FALSE", "-addext", extension]))
            .await;
        pair
    }
}

fn request(dir: &Path, subject: &str) -> (KeyPair, Command) {
    let stem = dir.join(format!("{:016x}", fastrand::u64(..)));
    let pair = KeyPair {
        cert: stem.with_extension("crt"),
        key: stem.with_extension("key"),
    };
    let mut command = Command::new("openssl");
    command.args([
        "req",
        "-config",
        "/dev/null",
        "-x509",
        "-nodes",
        "-days",
        "30",
        "-subj",
        subject,
    ]);
    command.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
    command
        .arg("-out")
        .arg(&pair.cert)
        .arg("-keyout")
        .arg(&pair.key);
    (pair, command)
}

impl KeyPair {
    /// `protocols` are those that the server offers by ALPN, such as `h2`.
    pub fn acceptor(&self, protocols: &[&str]) -> TlsAcceptor {
        let cert = CertificateDer::from_pem_file(&self.cert).unwrap();
        let key = PrivateKeyDer::from_pem_file(&self.key).unwrap();
        let mut config =
            ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(vec![cert], key)
                .unwrap();
        config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
        TlsAcceptor::from(Arc::new(config))
    }
}

//! A private socket on this machine that leads to an engine over TLS or SSH.

use std::error::Error;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio::net::{TcpStream, UnixListener};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use url::Url;

use super::address::Address;
use crate::group::{Group, when_ordeal_ends};

const TLS_PORT: u16 = 2376;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

pub(super) struct Forward {
    path: PathBuf,
    /// Removes the socket's folder when it is dropped, or when Ordeal is killed.
    _remover: Child,
    tasks: JoinSet<()>,
}

impl Forward {
    /// `None` for an engine that needs neither.
    pub(super) async fn open(address: &Address) -> Result<Option<Self>, String> {
        let opened = async {
            let host = if address.host.contains("://") {
                address.host.clone()
            } else {
                format!("tcp://{}", address.host)
            };
            Ok(match (host.split("://").next().unwrap_or_default(), &address.certificates) {
                ("unix", _) | ("tcp" | "http", None) => None,
                ("ssh", _) => Some(Self::new()?.over_ssh(&host.parse()?).await?),
                ("tcp" | "https", Some(folder)) => Some(Self::new()?.over_tls(&host.parse()?, folder).await?),
                _ => return Err("its address must begin with unix://, tcp:// or ssh://".into()),
            })
        };
        opened.await.map_err(|cause: Box<dyn Error + Send + Sync>| cause.to_string())
    }

    fn new() -> Outcome<Self> {
        // A socket's path must be short, which the temporary folder of macOS is not.
        let private = PermissionsExt::from_mode(0o700);
        let folder =
            tempfile::Builder::new().prefix("ordeal-").permissions(private).tempdir_in("/tmp")?.keep();
        let _remover = when_ordeal_ends("rm -rf \"$1\"").arg(&folder).spawn()?;
        Ok(Self { path: folder.join("docker.sock"), _remover, tasks: JoinSet::new() })
    }

    pub(super) fn socket(&self) -> String {
        format!("unix://{}", self.path.display())
    }

    async fn over_tls(mut self, url: &Url, folder: &Path) -> Outcome<Self> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let (connector, port) = (connector(folder)?, url.port().unwrap_or(TLS_PORT));
        let dial = move || {
            let (connector, host) = (connector.clone(), host.clone());
            async move {
                let stream = TcpStream::connect((&*host, port)).await?;
                stream.set_nodelay(true)?;
                Outcome::Ok(connector.connect(ServerName::try_from(host)?, stream).await?)
            }
        };
        // Later failures show only as a connection that ends.
        dial().await?;
        let listener = UnixListener::bind(&self.path)?;
        self.tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let engine = dial();
                connections.spawn(async move {
                    Outcome::Ok(tokio::io::copy_bidirectional(&mut client, &mut engine.await?).await?)
                });
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(self)
    }

    /// The `docker` command starts a program there for each connection, which would be too slow for a sweep.
    async fn over_ssh(mut self, url: &Url) -> Outcome<Self> {
        let ssh = |options: &[&str]| {
            let mut ssh = Command::new("ssh");
            ssh.args(["-o", "BatchMode=yes", "-o", "ControlPath=none"]).args(options);
            ssh.args(url.port().map(|port| format!("-p{port}")));
            ssh.args(
                (!url.username().is_empty())
                    .then(|| format!("-l{}", percent_decode_str(url.username()).decode_utf8_lossy())),
            );
            ssh.args(["--", url.host_str().unwrap_or_default().trim_matches(['[', ']'])]);
            ssh.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
            ssh
        };
        let failure = |printed: &[u8]| format!("ssh: {}", String::from_utf8_lossy(printed).trim()).into();
        let not_run = |cause| format!("could not run ssh: {cause}");
        let mut remote = url.path().to_owned();
        if remote.len() <= 1 {
            let mut ask = ssh(&[]);
            let said = ask
                .arg("docker context inspect --format '{{.Endpoints.docker.Host}}'")
                .output()
                .await
                .map_err(not_run)?;
            let printed = String::from_utf8_lossy(&said.stdout);
            let socket = printed.lines().find_map(|line| line.strip_prefix("unix://"));
            remote =
                socket.ok_or_else::<Box<dyn Error + Send + Sync>, _>(|| failure(&said.stderr))?.to_owned();
        }
        let forward = format!("{}:{remote}", self.path.display());
        let (group, mut child) =
            Group::start(&mut ssh(&["-N", "-o", "ExitOnForwardFailure=yes", "-L", &forward]))
                .map_err(not_run)?;
        while !self.path.exists() {
            if child.try_wait()?.is_some() {
                return Err(failure(&child.wait_with_output().await?.stderr));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.tasks.spawn(async move { drop((child.wait_with_output().await, group)) });
        Ok(self)
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds without CMake")]
fn connector(folder: &Path) -> Outcome<TlsConnector> {
    let named = |file: &'static str| move |cause| format!("{}: {cause}", folder.join(file).display());
    let read = |file| {
        CertificateDer::pem_file_iter(folder.join(file))
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .map_err(named(file))
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(read("ca.pem")?);
    let config =
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let config = match folder.join("cert.pem").exists() {
        true => config.with_client_auth_cert(
            read("cert.pem")?,
            PrivateKeyDer::from_pem_file(folder.join("key.pem")).map_err(named("key.pem"))?,
        )?,
        false => config.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

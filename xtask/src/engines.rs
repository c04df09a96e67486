//! Runs the tests of `ordeal-cli/tests/docker/engines.rs` on engines other than this machine's.
//!
//! Each engine runs in a Debian system of its own, in a network with no way out.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::binaries::Binaries;
use crate::demo::heading;
use crate::images::{self, Image};
use crate::{shell, workspace};

const SUITE: &str = "trixie";
const ENGINE_ADDRESS: &str = "10.79.0.1";
const UP_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Kind {
    Docker,
    /// Docker with the containerd image store
    Containerd,
    Rootless,
    Podman,
    PodmanRootless,
    /// Docker on another host, over TLS
    Tls,
    /// Docker on another host, over SSH
    Ssh,
}

pub(crate) fn run(kinds: &[Kind]) -> Result<()> {
    let (binaries, root, images) = (Binaries::build_with_tests()?, root()?, tempfile::NamedTempFile::new()?);
    images::build(&[Image::Base, Image::Shop, Image::ComposeE2e], &binaries)?;
    let names = ["base", "shop", "compose-e2e"].map(|name| format!("ordeal-fixture/{name}"));
    shell::output(Command::new("docker").args(["save", "--output"]).arg(images.path()).args(names))?;
    let mut failed = Vec::new();
    for &kind in if kinds.is_empty() { Kind::value_variants() } else { kinds } {
        heading(&format!("{kind:?}"));
        if let Err(error) =
            Engine::start(kind, &root).and_then(|engine| engine.check(&binaries, images.path()))
        {
            eprintln!("{error:#}");
            failed.push(kind);
        }
    }
    ensure!(failed.is_empty(), "these engines failed: {failed:?}");
    Ok(())
}

/// The Debian system with the engines, which is fetched the first time.
fn root() -> Result<PathBuf> {
    let root = workspace().join("target/tools/engines");
    if !root.join("usr/bin/podman").exists() {
        let packages = fs::read_to_string(workspace().join("fixtures/engines/packages"))?;
        let include = format!("--include={}", packages.split_whitespace().collect::<Vec<_>>().join(","));
        fs::create_dir_all(&root)?;
        shell::output(Command::new("mmdebstrap").args(["--variant=apt", &include, SUITE]).arg(&root))?;
    }
    Ok(root)
}

/// It ends when it is dropped, or when this process does.
struct Engine {
    kind: Kind,
    server: Child,
    /// Holds the network of a client on another host.
    client: Option<Child>,
    state: tempfile::TempDir,
    /// The tests' temporary folder.
    files: tempfile::TempDir,
}

impl Engine {
    fn start(kind: Kind, root: &Path) -> Result<Self> {
        // A socket's path must be short.
        let folder = || tempfile::Builder::new().prefix("ordeal-engine-").tempdir_in("/tmp");
        let (state, files, is_remote) = (folder()?, folder()?, [Kind::Tls, Kind::Ssh].contains(&kind));
        write_credentials(state.path())?;
        let mut server = Command::new("unshare");
        server.args(["--net", "--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child", "sh"]);
        server.arg(workspace().join("fixtures/engines/engine.sh"));
        server
            .arg(kind.to_possible_value().context("a kind has no name")?.get_name())
            .arg(root)
            .arg(state.path());
        server
            .args((!is_remote).then(|| files.path()))
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let server = server.stdin(Stdio::piped()).spawn()?;
        let client =
            is_remote.then(|| Command::new("unshare").args(["--net", "cat"]).stdin(Stdio::piped()).spawn());
        let engine = Self { kind, server, client: client.transpose()?, state, files };
        // Until `unshare` has made them, these processes are in this machine's network.
        let own = fs::read_link("/proc/self/ns/net")?;
        for process in [&engine.server].into_iter().chain(&engine.client) {
            engine.eventually(|| {
                ensure!(fs::read_link(format!("/proc/{}/ns/net", process.id()))? != own, "it has no network");
                Ok(())
            })?;
        }
        if let Some(client) = &engine.client {
            let pair = format!("ip link add wire type veth peer name wire netns {}", client.id());
            let up = |address| {
                format!("ip address add {address}/24 dev wire; ip link set wire up; ip link set lo up")
            };
            for (process, script) in
                [(&engine.server, pair), (&engine.server, up(ENGINE_ADDRESS)), (client, up("10.79.0.2"))]
            {
                shell::output(in_network_of(process).args(["sh", "-ec", &script]))?;
            }
        }
        engine.eventually(|| engine.docker(&["version"]).map(drop))?;
        Ok(engine)
    }

    fn eventually(&self, attempt: impl Fn() -> Result<()>) -> Result<()> {
        let deadline = Instant::now() + UP_WITHIN;
        while let Err(error) = attempt() {
            let log = fs::read_to_string(self.state.path().join("log")).unwrap_or_default();
            ensure!(Instant::now() < deadline, "the engine did not come up: {error}\n{log}");
            std::thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Result<Command> {
        let (mut command, state) =
            (in_network_of(self.client.as_ref().unwrap_or(&self.server)), self.state.path());
        command.arg(program).env("TMPDIR", self.files.path()).env("PATH", shell::path_with(state)?);
        match self.kind {
            Kind::Tls => command
                .env("DOCKER_HOST", format!("tcp://{ENGINE_ADDRESS}:2376"))
                .env("DOCKER_TLS_VERIFY", "1")
                .env("DOCKER_CERT_PATH", state),
            Kind::Ssh => command.env("DOCKER_HOST", format!("ssh://root@{ENGINE_ADDRESS}")),
            _ => command.env("DOCKER_HOST", format!("unix://{}/socket", state.display())),
        };
        Ok(shell::without_own_package(command))
    }

    fn docker(&self, arguments: &[&str]) -> Result<String> {
        shell::output(self.command("docker")?.args(arguments))
    }

    fn check(&self, binaries: &Binaries, images: &Path) -> Result<()> {
        self.docker(&["load", "--input", &images.display().to_string()])?;
        ensure!(
            self.command(binaries.path("ordeal")?)?.args(["doctor", "--runner=compose"]).status()?.success(),
            "the doctor failed"
        );
        let mut tests = self.command(shell::cargo().get_program())?;
        tests.current_dir(workspace()).args([
            "test",
            "--quiet",
            "--locked",
            "--offline",
            "--workspace",
            "--test=docker",
            "engines::",
        ]);
        ensure!(tests.status()?.success(), "the tests failed");
        let listings: [&[&str]; 4] = [&["ps", "--all"], &["network", "ls"], &["volume", "ls"], &["images"]];
        let all = listings.into_iter().map(|listing| self.docker(listing)).collect::<Result<String>>()?;
        let is_left = |line: &&str| {
            line.contains("ordeal-")
                && !["ordeal-fixture/", "ordeal-agent "].iter().any(|it| line.contains(it))
        };
        let left: Vec<&str> = all.lines().filter(is_left).collect();
        ensure!(left.is_empty(), "this was left behind:\n{}", left.join("\n"));
        Ok(())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Waiting closes its input.
        self.client.iter_mut().chain([&mut self.server]).for_each(|process| drop(process.wait()));
        let hierarchies = fs::read_dir("/sys/fs/cgroup").into_iter().flatten().flatten().map(|it| it.path());
        let own = hierarchies.chain(["/sys/fs/cgroup".into()]).map(|it| it.join("ordeal-engine"));
        own.filter(|it| it.exists()).for_each(|cgroup| crate::cluster::remove_cgroup(&cgroup));
    }
}

fn in_network_of(process: &Child) -> Command {
    let mut command = Command::new("nsenter");
    command.args(["--net", "--target", &process.id().to_string()]);
    command
}

/// One certificate serves the engine and its client, and one key both ends of SSH.
fn write_credentials(state: &Path) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "engines");
    let (authority, key) =
        (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
    let own = CertificateParams::new([ENGINE_ADDRESS.to_owned()])?.signed_by(&key, &authority)?;
    shell::output(
        Command::new("ssh-keygen").args(["-q", "-N", "", "-t", "ed25519", "-f"]).arg(state.join("id")),
    )?;
    let files = [
        ("ca.pem", authority.pem()),
        ("cert.pem", own.pem()),
        ("key.pem", key.serialize_pem()),
        ("hosts", format!("{ENGINE_ADDRESS} {}", fs::read_to_string(state.join("id.pub"))?)),
        (
            "ssh",
            format!(
                "#!/bin/sh\nexec /usr/bin/ssh -i {0}/id -o UserKnownHostsFile={0}/hosts \"$@\"\n",
                state.display()
            ),
        ),
    ];
    files.iter().try_for_each(|(name, content)| fs::write(state.join(name), content))?;
    Ok(fs::set_permissions(state.join("ssh"), fs::Permissions::from_mode(0o755))?)
}

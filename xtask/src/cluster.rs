//! A real one-node Kubernetes without any network to the outside, made from `fixtures/kubernetes`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::binaries::Binaries;
use crate::images::{self, Image};
use crate::{shell, workspace};

pub(crate) const CONTEXT: &str = "ordeal-test";
const PACKAGES: [&str; 6] = [
    "kubernetes-server=1.34",
    "kubernetes-node=1.34",
    "kubernetes-client=1.34",
    "etcd",
    "cni-plugins",
    "coredns",
];
const STEP_WITHIN: Duration = Duration::from_secs(180);

/// It ends when it is dropped, or when this process does.
pub(crate) struct Cluster {
    node: Child,
    state: tempfile::TempDir,
    tools: PathBuf,
    cgroups: Vec<PathBuf>,
}

impl Cluster {
    pub(crate) fn start(binaries: &Binaries) -> Result<Self> {
        ensure!(shell::output(Command::new("id").arg("-u"))?.trim() == "0", "the cluster needs root");
        images::build(&[Image::Base, Image::Shop, Image::ComposeE2e], binaries)?;
        let (tools, began) = (tools()?, Instant::now());
        // The node covers /run and /var, and a socket's path must be short.
        let state = tempfile::Builder::new().prefix("ordeal-node-").tempdir_in("/tmp")?;
        for file in
            fs::read_dir(workspace().join("fixtures/kubernetes"))?.flatten().filter(|it| it.path().is_file())
        {
            fs::copy(file.path(), state.path().join(file.file_name()))?;
        }
        std::os::unix::fs::symlink(tools.join("lib/cni"), state.path().join("cni"))?;
        write_credentials(state.path())?;

        let cgroup = format!("ordeal-node-{}", std::process::id());
        let hierarchies = shell::output(Command::new("findmnt").args([
            "--raw",
            "--noheadings",
            "--types=cgroup,cgroup2",
            "--output=TARGET",
        ]))?;
        let cgroups: Vec<PathBuf> =
            hierarchies.lines().map(|hierarchy| Path::new(hierarchy).join(&cgroup)).collect();
        cgroups.iter().try_for_each(fs::create_dir)?;
        let mut node = Command::new("unshare");
        node.args([
            "--net",
            "--pid",
            "--mount",
            "--uts",
            "--ipc",
            "--mount-proc",
            "--fork",
            "--kill-child",
            "sh",
        ]);
        node.arg(state.path().join("node.sh")).arg(state.path()).arg(cgroup);
        let node = node
            .env_clear()
            .env("PATH", shell::path_with(&tools.join("bin"))?)
            .stdin(Stdio::piped())
            .spawn()?;

        let mut cluster = Self { node, state, tools, cgroups };
        cluster.await_success("containerd", &["test", "-S", &cluster.socket()])?;
        cluster.load_images(binaries)?;
        cluster.await_success(
            "the node",
            &["kubectl", "wait", "--for=condition=Ready", "--timeout=5s", "node/ordeal-test"],
        )?;
        cluster.await_success(
            "DNS",
            &["busybox", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local", "10.77.0.1"],
        )?;
        eprintln!("the cluster is up after {:.0?}", began.elapsed());
        Ok(cluster)
    }

    /// A command that runs in the node's network, with `kubectl` and a kubeconfig for this cluster alone.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", &self.node.id().to_string()]).arg(program);
        command
            .env("KUBECONFIG", self.state.path().join("kubeconfig"))
            .env("KUBECACHEDIR", self.state.path().join("cache"));
        command.env("PATH", shell::path_with(&self.tools.join("bin"))?).env("ORDEAL_TEST_CONTEXT", CONTEXT);
        for proxy in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
            command.env_remove(proxy);
        }
        Ok(command)
    }

    fn socket(&self) -> String {
        self.state.path().join("containerd.sock").display().to_string()
    }

    fn load_images(&self, binaries: &Binaries) -> Result<()> {
        let (agent, apps) = (self.state.path().join("agent.tar"), self.state.path().join("apps.tar"));
        let recipe = fs::File::open(self.state.path().join("pause.Dockerfile"))?;
        shell::output(
            Command::new("docker")
                .args(["build", "--quiet", "--tag", "ordeal-fixture/pause", "-"])
                .stdin(recipe),
        )?;
        let names = ["pause", "base", "shop", "compose-e2e"].map(|name| format!("ordeal-fixture/{name}"));
        shell::output(Command::new("docker").args(["save", "--output"]).arg(&apps).args(names))?;
        shell::output(
            Command::new(binaries.path("ordeal")?)
                .arg("agent-image")
                .arg(&agent)
                .arg("--tag=localhost/ordeal-agent:test"),
        )?;
        for archive in [agent, apps] {
            // Its snapshots are mounted by the client, which therefore has to see the node's files.
            let mut import = Command::new("nsenter");
            import.args([
                "--mount",
                "--target",
                &self.node.id().to_string(),
                "ctr",
                "--address",
                &self.socket(),
            ]);
            shell::output(import.args(["--namespace=k8s.io", "images", "import"]).arg(&archive))?;
        }
        Ok(())
    }

    fn await_success(&mut self, what: &str, words: &[&str]) -> Result<()> {
        let deadline = Instant::now() + STEP_WITHIN;
        while let Err(error) = shell::output(self.command(words[0])?.args(&words[1..])) {
            let goes_on = self.node.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(goes_on, "{what} did not come up; the logs are in target/cluster-logs\n{error}");
            std::thread::sleep(Duration::from_millis(300));
        }
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input, at which its first process ends and takes all others along.
        let _ = self.node.wait();
        if let Ok(kept) = crate::scratch("cluster-logs") {
            let logs = fs::read_dir(self.state.path().join("logs")).into_iter().flatten().flatten();
            logs.for_each(|log| drop(fs::copy(log.path(), kept.join(log.file_name()))));
        }
        self.cgroups.iter().for_each(|cgroup| remove_cgroup(cgroup));
    }
}

pub(crate) fn remove_cgroup(cgroup: &Path) {
    let children = fs::read_dir(cgroup).into_iter().flatten().flatten().map(|child| child.path());
    children.filter(|child| child.is_dir()).for_each(|child| remove_cgroup(&child));
    if let Err(error) = fs::remove_dir(cgroup) {
        eprintln!("warning: {} remains: {error}", cgroup.display());
    }
}

/// The folder with Kubernetes' programs, which are fetched the first time.
fn tools() -> Result<PathBuf> {
    let given = std::env::var_os("ORDEAL_KUBERNETES_TOOLS").map(PathBuf::from);
    let tools = given.unwrap_or_else(|| workspace().join("target/tools/kubernetes"));
    if !tools.join("bin/kubelet").is_file() {
        eprintln!("fetching Kubernetes from conda-forge");
        let mut create = Command::new("micromamba");
        create
            .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
            .arg(&tools)
            .args(PACKAGES);
        shell::output(&mut create)
            .context("or name a folder with those packages in ORDEAL_KUBERNETES_TOOLS")?;
    }
    for (program, package) in [
        ("ctr", "containerd"),
        ("runc", "runc"),
        ("iptables", "iptables"),
        ("ip", "iproute2"),
        ("busybox", "busybox-static"),
    ] {
        ensure!(shell::has(program), "the cluster needs `{program}`; install Debian's package {package}");
    }
    Ok(tools)
}

fn write_credentials(state: &Path) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, CONTEXT);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (key, accounts) = (KeyPair::generate()?, KeyPair::generate()?);
    let server =
        CertificateParams::new(["127.0.0.1", "10.78.0.1"].map(str::to_owned))?.signed_by(&key, &authority)?;
    let token = hex::encode(Sha256::digest(KeyPair::generate()?.serialize_der()));
    let kubeconfig = json!({
        "current-context": CONTEXT,
        "contexts": [{ "name": CONTEXT, "context": { "cluster": CONTEXT, "user": "admin" } }],
        "clusters": [{ "name": CONTEXT, "cluster": { "server": "https://127.0.0.1:6443", "certificate-authority": state.join("authority.pem") } }],
        "users": [{ "name": "admin", "user": { "token": token } }],
    });
    let files = [
        ("authority.pem", authority.pem()),
        ("server.pem", server.pem()),
        ("server.key", key.serialize_pem()),
        ("accounts.pem", accounts.public_key_pem()),
        ("accounts.key", accounts.serialize_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
        ("kubeconfig", kubeconfig.to_string()),
    ];
    Ok(files.iter().try_for_each(|(name, content)| fs::write(state.join(name), content))?)
}

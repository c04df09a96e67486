//! A gateway, holders and puppets on the real engine.

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use ordeal_agent::launch::GATEWAY_PORT;
use ordeal_agent::{Action, Call, Fault, FaultId, Gateway, Instance, Launch, Token, Tunnel};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Stack {
    pub(crate) gateway: Gateway,
    pub(crate) address: SocketAddr,
    pub(crate) token: Token,
    pub(crate) instances: Vec<Instance>,
    made: Made,
}

/// What has to be removed. The image, the network and the volume share the name.
struct Made {
    name: String,
    containers: Vec<String>,
}

impl Stack {
    /// Starts the gateway alone, on a network with both IPv4 and IPv6.
    pub(crate) async fn start() -> Self {
        let random = || RandomState::new().hash_one(());
        let mut made = Made { name: format!("ordeal-agent-test-{:x}", random()), containers: Vec::new() };
        let name = made.name.clone();
        import_image(&name);
        let subnet = format!("fd0d:ea1:{:x}:{:x}::/64", random() as u16, random() as u16);
        docker(&["network", "create", "--ipv6", "--subnet", &subnet, &name]);
        let token = Token::new(format!("{:x}{:x}", random(), random()));
        let (publish, volume) = (format!("127.0.0.1::{GATEWAY_PORT}"), format!("{name}:/volumes/data"));
        made.launch("gateway", "gateway", &Launch::gateway(&token), &["-p", &publish, "-v", &volume]);
        let published = docker(&["port", &made.container("gateway"), &GATEWAY_PORT.to_string()]);
        let address = published.parse().unwrap();
        let gateway = Gateway::new(address, token.clone());
        gateway.wait_until_up(PATIENCE).await.unwrap();
        Self { gateway, address, token, instances: Vec::new(), made }
    }

    /// Adds instances named like `worker` or `worker#2`, each a holder with a puppet in it.
    pub(crate) async fn add(&mut self, names: &[&str], holder_args: &[&str]) -> Vec<String> {
        for name in names {
            let service = name.split('#').next().unwrap();
            let mut launch = Launch::holder(&self.token);
            launch.args.extend(holder_args.iter().map(ToString::to_string));
            self.made.launch(name, service, &launch, &[]);
            let format = "{{range .NetworkSettings.Networks}}{{.IPAddress}} {{.GlobalIPv6Address}}{{end}}";
            let addresses = docker(&["inspect", "-f", format, &self.container(name)]);
            let addresses = addresses.split(' ').map(|address| address.parse().unwrap()).collect();
            self.instances.push(Instance {
                name: name.to_string(),
                service: service.into(),
                addresses,
                ..Instance::default()
            });
        }
        let notes = self.gateway.set_instances(self.instances.clone()).await.unwrap();
        for name in names {
            let network = format!("container:{}", self.container(name));
            self.made.run(&format!("{name}-puppet"), &["--network", &network], &["/puppet"]);
        }
        notes
    }

    pub(crate) fn container(&self, name: &str) -> String {
        self.made.container(name)
    }

    /// The IPv4 and the IPv6 address of an instance.
    pub(crate) fn addresses(&self, name: &str) -> [IpAddr; 2] {
        self.instances.iter().find(|instance| instance.name == name).unwrap().addresses[..]
            .try_into()
            .unwrap()
    }

    pub(crate) async fn puppet(&self, name: &str) -> Puppet {
        let host = self.addresses(name)[0].to_string();
        Puppet(BufReader::new(
            until(async || self.gateway.connect(&host, crate::puppet::PORT).await.ok()).await,
        ))
    }

    /// Two puppets, the first connected to the second.
    pub(crate) async fn pair(&self, caller: &str, callee: &str, port: u16) -> (Puppet, Puppet) {
        let (mut from, mut to) = (self.puppet(caller).await, self.puppet(callee).await);
        to.does(&format!("listen [::]:{port}")).await;
        from.does(&format!("connect {}:{port}", self.addresses(callee)[0])).await;
        to.does("accept").await;
        (from, to)
    }

    pub(crate) async fn arm(&self, caller: &str, callee: &str, action: Action, expires: Duration) -> FaultId {
        let fault =
            Fault { caller: caller.into(), callee: callee.into(), action, label: "test".into(), expires };
        self.gateway.arm(fault).await.unwrap()
    }

    /// Waits until this many calls have been observed.
    pub(crate) async fn calls(&self, count: usize) -> Vec<Call> {
        let mut calls = Vec::new();
        until(async || {
            calls.extend(self.gateway.observe().await.unwrap().calls);
            (calls.len() >= count).then_some(())
        })
        .await;
        calls
    }

    /// Runs a shell script where the volume is mounted.
    pub(crate) fn in_volume(&self, script: &str) -> String {
        let (name, script) = (&self.made.name, format!("set -e; cd /data; {script}"));
        docker(&[
            "run",
            "--rm",
            "--network=none",
            "-v",
            &format!("{name}:/data"),
            name,
            "/bin/busybox",
            "sh",
            "-c",
            &script,
        ])
    }
}

pub(crate) struct Puppet(BufReader<Tunnel>);

impl Puppet {
    pub(crate) async fn says(&mut self, command: &str) -> String {
        self.0.write_all(format!("{command}\n").as_bytes()).await.unwrap();
        let mut answer = String::new();
        let read = tokio::time::timeout(PATIENCE, self.0.read_line(&mut answer)).await;
        read.unwrap_or_else(|_| panic!("no answer to `{command}`")).unwrap();
        answer.trim_end().to_owned()
    }

    pub(crate) async fn does(&mut self, command: &str) {
        assert_eq!(self.says(command).await, "ok", "{command}");
    }

    /// For commands that are meant to time out.
    pub(crate) async fn briefly(&mut self, command: &str) -> String {
        self.does("patience 400").await;
        let answer = self.says(command).await;
        self.does("patience").await;
        answer
    }
}

pub(crate) async fn until<T>(mut found: impl AsyncFnMut() -> Option<T>) -> T {
    let search = async {
        loop {
            if let Some(found) = found().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, search).await.expect("the condition never came true")
}

pub(crate) fn docker(args: &[&str]) -> String {
    output(Command::new("docker").args(args))
}

impl Made {
    fn container(&self, name: &str) -> String {
        format!("{}-{}", self.name, name.replace('#', "-"))
    }

    fn launch(&mut self, name: &str, alias: &str, launch: &Launch, extra: &[&str]) {
        let mut options = vec![format!("--network={}", self.name), format!("--network-alias={alias}")];
        options.extend(launch.env.iter().map(|(key, value)| format!("--env={key}={value}")));
        options.extend(launch.capabilities.iter().map(|capability| format!("--cap-add={capability}")));
        let options: Vec<_> = options.iter().map(String::as_str).chain(extra.iter().copied()).collect();
        let command: Vec<_> =
            ["/ordeal-agent"].into_iter().chain(launch.args.iter().map(String::as_str)).collect();
        self.run(name, &options, &command);
    }

    fn run(&mut self, name: &str, options: &[&str], command: &[&str]) {
        let container = self.container(name);
        self.containers.push(container.clone());
        docker(
            &[&["run", "-d", "--cap-drop=ALL", "--name", &container], options, &[&self.name], command]
                .concat(),
        );
    }
}

impl Drop for Made {
    fn drop(&mut self) {
        // Some of these may never have been made.
        let _ = Command::new("docker").args(["rm", "-f"]).args(&self.containers).output();
        for kind in ["network", "volume", "image"] {
            let _ = Command::new("docker").args([kind, "rm", &self.name]).output();
        }
    }
}

/// The agent, the puppet, their libraries and busybox, and nothing else.
fn import_image(name: &str) {
    let root = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/docker/puppet.rs");
    let mut rustc = Command::new("rustc");
    output(rustc.args(["--edition=2024", "-Cstrip=symbols", source, "-o"]).arg(root.path().join("puppet")));
    let agent = env!("CARGO_BIN_EXE_ordeal-agent");
    let libraries = output(Command::new("ldd").arg(agent));
    let files = libraries.split_whitespace().filter(|word| word.starts_with('/')).chain(["/bin/busybox"]);
    for (from, to) in files.map(|file| (file, &file[1..])).chain([(agent, "ordeal-agent")]) {
        std::fs::create_dir_all(root.path().join(Path::new(to).parent().unwrap())).unwrap();
        std::fs::copy(from, root.path().join(to)).unwrap();
    }
    output(
        Command::new("sh")
            .args(["-c", r#"tar -C "$0" -c . | docker import - "$1""#])
            .arg(root.path())
            .arg(name),
    );
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

use std::ffi::OsStr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ordeal_core::{Fault, FaultKind, Firing};
use ordeal_faults::compose::{ComposeOptions, ComposeRuntime, Project};
use ordeal_faults::{ActiveFault, App, Injection, Runtime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const SETTINGS: Injection = Injection::new(Duration::from_secs(600), Duration::from_millis(300));

/// Two kinds of service that every Compose file here can merge in: `*idle` and `*web`.
const PRELUDE: &str = r#"
x-idle: &idle
  image: ordeal-fixture/base
  command: sleep 9999
x-web: &web
  image: ordeal-fixture/base
  command: sh -c 'mkdir -p /www; echo hello > /www/index.html; exec httpd -f -v -p 80 -h /www'
  expose: [80]
  healthcheck: {test: "wget -qO- http://127.0.0.1/", interval: 1h}
"#;

/// A directory with a Compose file.
pub(crate) struct Files(tempfile::TempDir);

impl Files {
    pub(crate) fn new(compose: &str) -> Self {
        let files = Self(tempfile::Builder::new().prefix("Ordeal tëst ").tempdir().unwrap());
        files.write("compose.yaml", &format!("{PRELUDE}{compose}"));
        files
    }

    pub(crate) fn write(&self, name: &str, content: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory().join(name)
    }

    pub(crate) fn directory(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn options(&self) -> ComposeOptions {
        let mut options = ComposeOptions::new(self.directory());
        options.start_within = PATIENCE * 2;
        options
    }

    pub(crate) async fn start(&self) -> Running {
        Running::start(self.options()).await
    }
}

pub(crate) async fn runtime(options: ComposeOptions) -> ComposeRuntime {
    ComposeRuntime::connect(Project::resolve(options).await.unwrap()).await.unwrap()
}

pub(crate) struct Running {
    pub(crate) runtime: ComposeRuntime,
    pub(crate) app: Arc<dyn App>,
}

impl Deref for Running {
    type Target = dyn App;

    fn deref(&self) -> &Self::Target {
        &*self.app
    }
}

impl Running {
    pub(crate) async fn start(options: ComposeOptions) -> Self {
        let runtime = runtime(options).await;
        let app = runtime.start().await.unwrap_or_else(|error| panic!("{error}"));
        Self { runtime, app }
    }

    pub(crate) async fn sh(&self, service: &str, script: &str) -> String {
        sh(&*self.app, service, script).await
    }

    pub(crate) async fn succeeds(&self, service: &str, script: &str) -> bool {
        self.exec(service, &shell(script)).await.is_ok_and(|output| output.exit_code == Some(0))
    }

    pub(crate) async fn hit(&self, kind: FaultKind, service: &str) -> Box<dyn ActiveFault> {
        self.inject(&Fault::on_service(kind, service), &SETTINGS).await.unwrap()
    }

    /// The body of `/`, or `None` if no answer came.
    pub(crate) async fn get(&self, host: &str) -> Option<String> {
        let mut stream = self.connect(host, 80).await.ok()?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.ok()?;
        stream.flush().await.ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.ok()?;
        Some(reply.split_once("\r\n\r\n")?.1.trim().to_owned())
    }

    pub(crate) async fn problems(&self) -> Vec<String> {
        let unready = self.unready().await.unwrap().into_iter();
        unready.map(|unready| format!("{} {}", unready.service, unready.problem)).collect()
    }

    pub(crate) async fn until_ready(&self) {
        until("every service is ready", async || self.problems().await.is_empty()).await;
    }

    pub(crate) fn assert_noted(&self, text: &str) {
        let notes = self.runtime.notes();
        assert!(notes.iter().any(|note| note.contains(text)), "no note has {text:?}: {notes:#?}");
    }

    pub(crate) async fn finish(self) {
        shut_down(&self.runtime).await;
    }
}

pub(crate) async fn shut_down(runtime: &ComposeRuntime) {
    runtime.shutdown().await.unwrap();
    assert_eq!(belongings(runtime.id()), Vec::<String>::new());
}

pub(crate) fn shell(script: &str) -> Vec<String> {
    ["sh", "-c", script].map(str::to_owned).into()
}

pub(crate) async fn sh(app: &dyn App, service: &str, script: &str) -> String {
    let output = app.exec(service, &shell(script)).await.unwrap();
    assert_eq!(output.exit_code, Some(0), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

pub(crate) async fn proof(fault: Box<dyn ActiveFault>) -> String {
    match fault.heal().await.unwrap() {
        Firing::Fired(proof) => proof,
        other => panic!("it did not fire: {other:?}"),
    }
}

pub(crate) async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "never came true: {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub(crate) fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    assert!(output.status.success(), "{command:?}\n{printed}\n{}", String::from_utf8_lossy(&output.stderr));
    printed
}

pub(crate) fn docker(args: &[&str]) -> String {
    output_of(Command::new("docker").args(args))
}

/// Everything on the engine that has the run's id in its name.
pub(crate) fn belongings(run: &str) -> Vec<String> {
    let listings = [
        docker(&["ps", "--all", "--format={{.Names}}"]),
        docker(&["network", "ls", "--format={{.Name}}"]),
        docker(&["volume", "ls", "--quiet"]),
        docker(&["images", "--format={{.Repository}}:{{.Tag}}"]),
    ];
    listings
        .iter()
        .flat_map(|listing| listing.lines())
        .filter(|name| name.contains(run))
        .map(str::to_owned)
        .collect()
}

/// The Compose that Ordeal finds, to run as the user would.
pub(crate) fn compose() -> Command {
    if let Some(program) = std::env::var_os("ORDEAL_COMPOSE").filter(|program| !program.is_empty()) {
        return Command::new(program);
    }
    let plugin = || {
        let mut command = Command::new("docker");
        command.arg("compose");
        command
    };
    if plugin().arg("version").output().unwrap().status.success() {
        plugin()
    } else {
        Command::new("docker-compose")
    }
}

pub(crate) fn compose_is_version_1() -> bool {
    output_of(compose().args(["version", "--short"])).starts_with("1.")
}

const CHILD: &str = "ORDEAL_TEST_CHILD";

pub(crate) fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Runs the present test again in a process of its own, where [`is_child`] is true.
pub(crate) fn child(environment: &[(&str, &OsStr)]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env(CHILD, "1").envs(environment.iter().copied());
    command
}

pub(crate) fn passes_in_child(environment: &[(&str, &OsStr)]) {
    assert!(output_of(&mut child(environment)).contains("1 passed"));
}

/// When `ORDEAL_COMPOSE` chooses a Compose, the present test also runs with the machine's own.
pub(crate) fn with_both_composes() {
    if std::env::var_os("ORDEAL_COMPOSE").is_some() && !is_child() {
        passes_in_child(&[("ORDEAL_COMPOSE", OsStr::new(""))]);
    }
}

/// What it removed, unless the engine keeps a network of some other run that it has miscounted.
pub(crate) async fn clean() -> Vec<String> {
    ordeal_faults::compose::clean().await.unwrap_or_else(|error| {
        assert!(error.to_string().contains("counts endpoints"), "{error}");
        Vec::new()
    })
}

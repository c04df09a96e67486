//! An application that cannot start gives the cause, and leaves nothing behind.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use ordeal_faults::compose::{ComposeOptions, ComposeRuntime, Project, clean};
use ordeal_faults::{Runtime, RuntimeError};

use crate::support::*;

async fn failure_of(options: ComposeOptions) -> RuntimeError {
    let runtime = runtime(options).await;
    let error = runtime.start().await.err().unwrap();
    assert_eq!(belongings(&format!("{}-1-", runtime.id())), Vec::<String>::new());
    shut_down(&runtime).await;
    error
}

fn assert_blames(error: &RuntimeError, blamed: &str, cause: &str, logged: &str) {
    let RuntimeError::Service { service, problem, logs } = error else { panic!("{error}") };
    assert!(service == blamed && problem.contains(cause), "{error}");
    assert!(logs.iter().any(|line| line.contains(logged)), "{error}");
}

#[tokio::test]
async fn a_wrong_compose_file_is_invalid() {
    with_both_composes();
    let cases = [
        ("services: {app: {<<: *idle, prots: [80]}}", "prots"),
        ("services: {app: {<<: *idle, network_mode: 'container:other'}}", "outside the project"),
        (
            "services: {app: {<<: *idle, volumes: [{type: bind, source: ./absent, target: /a, bind: {create_host_path: false}}]}}",
            if compose_is_version_1() { "create_host_path" } else { "absent, which does not exist" },
        ),
        ("services: {app: {<<: *idle, profiles: [off_by_default]}}", "no service"),
    ];
    for (compose, cause) in cases {
        let error = Project::resolve(Files::new(compose).options()).await.unwrap_err();
        assert!(matches!(&error, RuntimeError::Invalid(message) if message.contains(cause)), "{error}");
    }
}

#[tokio::test]
async fn an_image_that_will_not_build_shows_its_output() {
    with_both_composes();
    let files = Files::new("services: {app: {build: .}}");
    let mark = format!("failed-step-{}", std::process::id());
    files
        .write("Dockerfile", &format!("FROM ordeal-fixture/base\nRUN echo no $((6*7)) here; false {mark}\n"));
    assert_blames(&failure_of(files.options()).await, "app", "could not be built", "no 42 here");
    let containers =
        std::process::Command::new("docker").args(["ps", "--all", "--no-trunc"]).output().unwrap();
    assert!(containers.status.success() && !String::from_utf8_lossy(&containers.stdout).contains(&mark));
}

/// Answers every HTTP request alike, and passes on each request's first line.
fn mock<S: Read + Write>(
    mut accept: impl FnMut() -> std::io::Result<S> + Send + 'static,
    status: u16,
    body: &'static str,
) -> std::sync::mpsc::Receiver<String> {
    let (requests, seen) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(stream) = accept() {
            let mut stream = BufReader::new(stream);
            if stream.fill_buf().is_ok_and(|start| start.first().is_some_and(u8::is_ascii_uppercase)) {
                let head: Vec<_> =
                    (&mut stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
                let _ = requests.send(head[0].clone());
            }
            let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}", body.len());
            let _ = write!(stream.get_mut(), "{head}\r\n\r\n{body}");
        }
    });
    seen
}

#[tokio::test]
async fn a_missing_image_is_pulled() {
    with_both_composes();
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/absent", registry.local_addr().unwrap());
    let requests = mock(move || Ok(registry.accept()?.0), 404, "{}");
    let error = failure_of(Files::new(&format!("services: {{app: {{image: '{image}'}}}}")).options()).await;
    assert_blames(&error, "app", &format!("{image}, which could not be pulled"), "rror");
    assert!(requests.try_iter().any(|request| request.contains("/v2/")));
}

#[tokio::test]
async fn an_image_for_another_platform_is_not_run() {
    let files = Files::new("services: {app: {<<: *idle, platform: linux/s390x}}");
    let error = failure_of(files.options()).await.to_string();
    assert!(error.contains("`docker pull --platform linux/s390x ordeal-fixture/base`"), "{error}");
}

#[tokio::test]
async fn a_service_that_exits_is_blamed_and_not_those_that_wait_for_it() {
    let files = Files::new(
        r#"
services:
  app: {<<: *idle, depends_on: {migrate: {condition: service_completed_successfully}}}
  migrate: {<<: *idle, command: "sh -c 'printf \"no such table\" >&2; exit 3'"}
"#,
    );
    assert_blames(&failure_of(files.options()).await, "migrate", "exited with code 3", "no such table");
}

#[tokio::test]
async fn a_service_that_is_never_healthy_shows_its_check_and_its_logs() {
    let files = Files::new(
        r#"
services:
  app:
    <<: *idle
    command: sh -c 'echo waiting for godot; exec sleep 9999'
    healthcheck: {test: "echo not yet; false"}
"#,
    );
    let mut options = files.options();
    options.start_within = Duration::from_secs(15);
    let error = failure_of(options).await;
    assert_blames(
        &error,
        "app",
        "not ready within 15s: it fails its health check: exit code 1: not yet",
        "godot",
    );
}

#[tokio::test]
async fn the_engine_is_the_one_that_docker_would_use() {
    let files = Files::new("services: {app: *idle}");
    if is_child() {
        let connected = ComposeRuntime::connect(Project::resolve(files.options()).await.unwrap()).await;
        match std::env::var("DOCKER_HOST").unwrap().as_str() {
            "" => {
                connected.unwrap();
                // The mock cannot list anything, but it sees how it is asked.
                clean().await.unwrap_err();
            }
            host => assert!(matches!(connected, Err(RuntimeError::Unavailable(why)) if why.contains(host))),
        }
        return;
    }
    let missing = format!("unix://{}", files.path("missing.sock").display());
    passes_in_child(&[("DOCKER_HOST", missing.as_ref())]);

    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("engine.sock");
    let engine = UnixListener::bind(&socket).unwrap();
    let requests =
        mock(move || Ok(engine.accept()?.0), 200, r#"{"ApiVersion": "1.99", "MinAPIVersion": "1.90"}"#);
    let config = directory.path().to_str().unwrap();
    docker(&[
        "--config",
        config,
        "context",
        "create",
        "mock",
        "--docker",
        &format!("host=unix://{}", socket.display()),
    ]);
    std::fs::write(directory.path().join("config.json"), r#"{"currentContext": "mock"}"#).unwrap();
    passes_in_child(&[
        ("DOCKER_CONFIG", config.as_ref()),
        ("DOCKER_HOST", "".as_ref()),
        ("DOCKER_CONTEXT", "".as_ref()),
    ]);
    let (greetings, others): (Vec<_>, Vec<_>) =
        requests.try_iter().partition(|request| request.starts_with("GET /version"));
    assert!(!greetings.is_empty() && !others.is_empty());
    assert!(others.iter().all(|request| request.starts_with("GET /v1.90/")), "{others:?}");
}

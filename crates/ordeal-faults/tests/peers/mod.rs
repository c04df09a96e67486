//! Two services, `a` and `b`, that run the Python which a test sends them, and what both runners must see of them.

use std::time::{Duration, Instant};

use ordeal_faults::App;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub(crate) const PEER: &str = include_str!("peer.py");

/// Gives what the line raised, or nothing.
pub(crate) async fn attempt(app: &dyn App, service: &str, line: &str) -> String {
    let port = if service == "a" { 8000 } else { 8001 };
    let deadline = Instant::now() + Duration::from_secs(120);
    let mut stream = loop {
        match app.connect(service, port).await {
            Ok(stream) => break stream,
            Err(error) => assert!(Instant::now() < deadline, "{error}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    };
    stream.write_all(format!("{line}\n").as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut raised = String::new();
    stream.read_to_string(&mut raised).await.unwrap();
    raised
}

pub(crate) async fn run(app: &dyn App, service: &str, line: &str) {
    assert_eq!(attempt(app, service, line).await, "", "{line}");
}

/// The channels that are used while `step` runs.
pub(crate) async fn used_by(app: &dyn App, step: impl Future<Output = ()>) -> Vec<String> {
    let before = app.side_channels().await.unwrap();
    step.await;
    let mut after = app.side_channels().await.unwrap();
    after.retain(|now| {
        now.uses > before.iter().find(|then| then.name == now.name).map_or(0, |then| then.uses)
    });
    assert!(after.iter().all(|channel| channel.services == ["a", "b"]), "{after:?}");
    after.into_iter().map(|channel| channel.name).collect()
}

/// Expects a line to use just these channels, twice over, and nothing to be used in between.
async fn assert_uses(app: &dyn App, service: &str, line: &str, channels: &[&str]) {
    for _ in 0..2 {
        assert_eq!(used_by(app, run(app, service, line)).await, channels, "{line}");
        assert_eq!(used_by(app, async {}).await, [""; 0], "after {line}");
    }
}

async fn restart(app: &dyn App) {
    app.reset().await.unwrap();
    run(app, "a", "pass").await;
    run(app, "b", "pass").await;
    assert_eq!(app.side_channels().await.unwrap(), []);
}

/// Both find one folder at `shared`. Its files are the channel `files`.
pub(crate) async fn pass_data_through_a_folder(app: &dyn App, shared: &str, files: &str) {
    let poll = format!("forever(lambda: [os.remove('{shared}/' + job) for job in os.listdir('{shared}')])");
    run(app, "b", &poll).await;
    assert_uses(app, "a", &format!("write(f'{shared}/{{time.time()}}')"), &[files]).await;
}

/// `address` is Python for a port or a path. Without a channel, the proxy must see the calls.
pub(crate) async fn pass_data_to(app: &dyn App, address: &str, channel: Option<&str>) {
    restart(app).await;
    run(app, "b", &format!("echo({address})")).await;
    assert_uses(app, "a", &format!("dial({address}).close()"), channel.as_slice()).await;
    run(app, "a", &format!("kept = dial({address})")).await;
    assert_uses(app, "a", "ping(kept)", channel.as_slice()).await;
    let calls = app.observe().await.unwrap().calls;
    assert_eq!(calls.iter().any(|call| call.caller == "a" && call.callee == "b"), channel.is_none());
}

pub(crate) async fn pass_data_through_a_database(app: &dyn App, shared: &str, files: &str) {
    run(app, "b", &format!("forever(lambda: sql('{shared}/queue.db', 'select * from jobs'))")).await;
    let insert = format!("sql('{shared}/queue.db', 'insert into jobs values (1)')");
    run(app, "a", &insert).await;
    assert_uses(app, "a", &insert, &[files]).await;
}

pub(crate) async fn pass_data_over_loopback(app: &dyn App, channel: Option<&str>) {
    pass_data_to(app, "6379", channel).await;
    assert_uses(app, "a", "pass", &[]).await;

    restart(app).await;
    run(app, "b", "echo(6379); echo('\\0private-4711')").await;
    assert_eq!(used_by(app, command(app, "b", "dial(6379)")).await, [""; 0]);
    run(app, "b", "echo('\\0pay')").await;
    assert_uses(app, "a", "dial('\\0pay').close()", &["socket @pay"]).await;
}

/// `own` is a folder that only `a` has.
pub(crate) async fn keep_to_themselves(app: &dyn App, shared: &str, own: &str) {
    run(app, "b", &format!("echo('{shared}/own.sock'); kept = dial('{shared}/own.sock')")).await;
    run(app, "a", &format!("write('{shared}/page')")).await;
    for line in [
        format!("write({own} + '/state'); read({own} + '/state')"),
        format!("write('{shared}/a.log'); read('{shared}/page')"),
        format!(
            "sql('{shared}/a.db', 'insert into jobs values (1)'); sql('{shared}/a.db', 'select * from jobs')"
        ),
        format!(
            "import tempfile; it = tempfile.TemporaryDirectory(dir='{shared}'); write(it.name + '/f'); it.cleanup()"
        ),
    ] {
        assert_uses(app, "a", &line, &[]).await;
    }
    let inspect = format!("read('{shared}/a.log'); dial('{shared}/own.sock')");
    assert_eq!(used_by(app, command(app, "b", &inspect)).await, [""; 0]);
}

async fn command(app: &dyn App, service: &str, line: &str) {
    let words = ["python3", "-c", &format!("from peer import *; {line}")].map(str::to_owned);
    let output = app.exec(service, &words).await.unwrap();
    assert_eq!(output.exit_code, Some(0), "{}", String::from_utf8_lossy(&output.stderr));
}

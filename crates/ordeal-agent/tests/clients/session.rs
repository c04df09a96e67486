//! Runs one client script against one server, and arms the faults that the script asks for.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;

use ordeal_agent::{Action, Aim, CallAction, Fault, Firing, Relay};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::tap::Tap;

pub(crate) const PYTHON: &str = "ordeal-fixture/python";
const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/scripts:/scripts:ro");
const PATIENCE: Duration = Duration::from_secs(180);

/// The script makes the assertions about what the client saw and what the server kept.
pub(crate) async fn run(protocol: &str, port: u16, server: &[&str]) {
    let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let relayed = format!("--env=RELAYED={}", front.local_addr().unwrap().port());
    let server = Container::create(&[&["-p", &format!("127.0.0.1::{port}"), &relayed], server].concat());
    docker(&["start", &server.0]);
    let direct: SocketAddr = docker(&["port", &server.0, &port.to_string()]).parse().unwrap();
    let ports = [front.local_addr().unwrap(), direct].map(|address| address.port().to_string());
    let (relay, tap) = (Relay::new(), Tap::default());
    tokio::spawn(tap.clone().serve(front, relay.clone(), direct));

    let script = format!("/scripts/{protocol}_client.py");
    let client =
        Container::create(&["-i", "--network=host", PYTHON, "python3", &script, &ports[0], &ports[1]]);
    timeout(PATIENCE, obey(&client, &relay, &tap)).await.expect("the client hung");

    let calls = relay.observe().calls;
    assert!(!calls.is_empty());
    for call in calls {
        assert_eq!(call.protocol, protocol, "{call:?}");
        assert!(!call.detail.contains("hunter2"), "{call:?}");
    }
    if std::env::var_os("ORDEAL_RECORD").is_some() {
        let file = format!("{}/tests/protocols/recorded/{protocol}.wire", env!("CARGO_MANIFEST_DIR"));
        std::fs::write(file, tap.transcript()).unwrap();
    }
}

/// Does what each line of the client's output says, and answers with a line.
async fn obey(client: &Container, relay: &Relay, tap: &Tap) {
    let mut command = tokio::process::Command::new("docker");
    command.args(["start", "-ai", &client.0]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut answers = child.stdin.take().unwrap();
    let mut orders = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut armed = None;
    while let Some(order) = orders.next_line().await.unwrap() {
        match order.split_once(' ').unwrap() {
            ("title", title) => tap.name_next(title),
            ("heal", _) => {
                let id = armed.take().unwrap();
                timeout(Duration::from_secs(20), relay.fired(id)).await.expect(&order);
                let outcome = relay.heal(id).await.unwrap();
                assert!(matches!(outcome, Firing::Fired(_)), "{order}: {outcome:?}");
            }
            (how, call) => {
                tap.note(&format!("! {order}"));
                armed = Some(relay.arm(fault(how, call)).await.unwrap());
            }
        }
        answers.write_all(b"\n").await.unwrap();
    }
    assert!(child.wait().await.unwrap().success(), "the client failed; its traceback is above");
}

fn fault(how: &str, call: &str) -> Fault {
    let action = match how {
        "error" => CallAction::Error,
        "swallow" => CallAction::Swallow,
        "duplicate" => CallAction::Duplicate,
        "replay" => CallAction::Replay,
        _ => panic!("the client asked for {how} {call}"),
    };
    let action = Action::Call(Aim::new(call), action);
    Fault { caller: "client".into(), callee: "server".into(), action, label: how.into(), expires: PATIENCE }
}

struct Container(String);

impl Container {
    fn create(args: &[&str]) -> Self {
        Self(docker(&[&["create", "--pull=never", "-v", SCRIPTS], args].concat()))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        drop(Command::new("docker").args(["rm", "-fv", &self.0]).output());
    }
}

fn docker(args: &[&str]) -> String {
    let output = Command::new("docker").args(args).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "docker {args:?}; has `cargo xtask images` been run?");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

//! Opens a connection along the app's own path, to see what a network fault really does.

use std::time::Duration;

use tokio::time::Instant;

use super::{confirmed, refuted, unconfirmed};
use crate::damage::Outcome;
use crate::kubernetes::api::{items, text};
use crate::kubernetes::exec;
use crate::kubernetes::layout::selects;
use crate::kubernetes::life::Life;
use crate::kubernetes::pod::Pod;
use crate::{ConnectError, RuntimeError};

const NO_TOOL: i64 = 127;
/// Connects to `$1:$2` within `$3` seconds, with whatever the image has.
const SCRIPT: &str = r#"has() { command -v "$1" >/dev/null; }
if has bash && has timeout; then timeout "$3" bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$1" "$2"
elif has python3; then python3 -c 'import socket, sys; socket.create_connection(sys.argv[1:3], int(sys.argv[3]))' "$@"
elif has nc; then nc -w "$3" "$1" "$2" </dev/null >/dev/null
else exit 127; fi"#;

pub(super) struct Probe<'a> {
    life: &'a Life,
    caller: &'a Pod,
    host: String,
    port: String,
    /// Without any fault.
    usual: Duration,
}

impl<'a> Probe<'a> {
    /// The inner error says why the path cannot be probed.
    pub(super) async fn new(
        life: &'a Life,
        caller: &'a Pod,
        callee: &Pod,
    ) -> Result<Result<Self, String>, RuntimeError> {
        let Some((host, port)) = address(life, callee) else {
            return Ok(Err(format!("{} names no port to probe", callee.name())));
        };
        let mut probe = Self { life, caller, host, port, usual: Duration::MAX };
        for _ in 0..2 {
            match probe.connect(5).await? {
                (Some(0), took) => probe.usual = probe.usual.min(took),
                (Some(NO_TOOL), _) => {
                    return Ok(Err(format!(
                        "{} has no sh with bash, python3 or nc to probe it with",
                        caller.name()
                    )));
                }
                _ => {
                    return Ok(Err(format!(
                        "{} could not reach {} even before it",
                        caller.name(),
                        callee.name()
                    )));
                }
            }
        }
        Ok(Ok(probe))
    }

    async fn connect(&self, seconds: u64) -> Result<(Option<i64>, Duration), RuntimeError> {
        let command =
            ["sh", "-c", SCRIPT, "probe", &self.host, &self.port, &seconds.to_string()].map(str::to_owned);
        let began = Instant::now();
        let limit = Duration::from_secs(seconds + 20);
        match tokio::time::timeout(limit, exec::run(self.life, self.caller, &command)).await {
            Ok(Err(ConnectError::Runtime(error))) => Err(error),
            ended => Ok((ended.ok().and_then(|output| output.ok()?.exit_code), began.elapsed())),
        }
    }

    pub(super) async fn is_cut_off(&self) -> Outcome {
        Ok(match self.connect(1).await? {
            (Some(0), _) => refuted("a connection still got through"),
            (Some(_), took) if took >= Duration::from_secs(1) => {
                confirmed("a connection along the link timed out")
            }
            _ => unconfirmed("the probe failed in another way than by a time-out"),
        })
    }

    pub(super) async fn is_slowed(&self, latency: Duration) -> Outcome {
        let mut least = Duration::MAX;
        for _ in 0..2 {
            let (Some(0), took) = self.connect(5 + 4 * latency.as_secs()).await? else {
                return Ok(unconfirmed("the probe failed"));
            };
            least = least.min(took.saturating_sub(self.usual));
        }
        Ok(match least >= latency * 3 / 4 {
            true => confirmed(&format!("a connection along the link took {} ms longer", least.as_millis())),
            false => refuted("connections were no slower"),
        })
    }
}

/// The address of its Service, as its callers use it, or else its own.
fn address(life: &Life, callee: &Pod) -> Option<(String, String)> {
    let is_tcp = |port: &&serde_json::Value| port["protocol"] == "TCP";
    let fronts = life.fronts.lock();
    let front = fronts.iter().filter(|front| selects(front, callee.labels())).find_map(|front| {
        let port = items(&front["spec"]["ports"]).iter().find(is_tcp)?;
        Some(match text(&front["spec"]["clusterIP"]) {
            "None" => (callee.address()?.to_string(), port["targetPort"].as_u64()?.to_string()),
            address => (address.to_owned(), port["port"].to_string()),
        })
    });
    let mut own = callee.containers().iter().flat_map(|container| items(&container["ports"])).filter(is_tcp);
    front.or_else(|| Some((callee.address()?.to_string(), own.next()?["containerPort"].to_string())))
}

//! How to start the agent in each of its roles.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The gateway's control port. Publish it on 127.0.0.1, and publish nothing else.
pub const GATEWAY_PORT: u16 = 61790;
/// A holder's control port, which only the gateway uses. Like the next, it lies above the ephemeral range.
pub const HOLDER_PORT: u16 = 61791;
/// The loopback port to which a holder redirects its service's connections.
pub const RELAY_PORT: u16 = 61792;
/// The port that a sidecar opens once it intercepts, so that its pod can hold the service back until then.
pub const SIDECAR_READY_PORT: u16 = 61793;
/// The loopback port to which a sealed service's DNS queries are redirected.
pub const DNS_PORT: u16 = 61794;
/// Where the gateway takes the agents' inquiries to the runner.
pub const INQUIRY_PORT: u16 = 61795;
/// The ports of outside hosts at which the runner takes mail.
pub const MAIL_PORTS: [u16; 4] = [25, MAIL_OVER_TLS_PORT, 587, 2525];
/// The one of them at which the client speaks first.
pub const MAIL_OVER_TLS_PORT: u16 = 465;
/// Where the gateway accepts OTLP over gRPC.
pub const OTLP_GRPC_PORT: u16 = 4317;
/// Where the gateway accepts OTLP over HTTP.
pub const OTLP_HTTP_PORT: u16 = 4318;
/// Mount volumes in the gateway below this directory. File operations reach nothing else.
pub const VOLUMES: &str = "/volumes";
/// Where the gateway keeps snapshots. A volume mounted here is faster than the container's own layer.
pub const SNAPSHOTS: &str = "/snapshots";

pub(crate) const TOKEN_VARIABLE: &str = "ORDEAL_AGENT_TOKEN";

/// What a container needs in order to run the agent as root in one role.
#[derive(Clone)]
#[non_exhaustive]
pub struct Launch {
    /// The arguments that follow the program's name.
    pub args: Vec<String>,
    /// Environment variables. They hold the token.
    pub env: Vec<(String, String)>,
    /// The only capabilities it needs; all others can be dropped.
    pub capabilities: &'static [&'static str],
}

impl Launch {
    /// The gateway: one for each copy of the application, attached to all its networks.
    pub fn gateway(token: &Token) -> Self {
        Self::new("gateway", token, &["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETGID", "SETUID"])
    }

    /// A holder: one for each instance of a service, which joins the holder's network namespace.
    pub fn holder(token: &Token) -> Self {
        Self::new("holder", token, &["NET_ADMIN"])
    }

    /// A sidecar: a holder in a pod whose containers share their processes, which it can also signal.
    pub fn sidecar(token: &Token) -> Self {
        Self::new("sidecar", token, &["NET_ADMIN", "KILL"])
    }

    /// A keeper, which only runs until its standard input ends. That shows others that a run is alive.
    pub fn keeper() -> Self {
        Self { args: vec!["keeper".to_owned()], env: Vec::new(), capabilities: &[] }
    }

    /// A bridge, which joins a gateway's network and carries connections to it over its standard input and output.
    pub fn bridge() -> Self {
        Self { args: vec!["bridge".to_owned()], env: Vec::new(), capabilities: &[] }
    }

    /// A tracer, which joins the process namespace of a service in order to cut its power.
    pub fn tracer(mounts: &crate::Mounts) -> Self {
        let args = vec!["tracer".to_owned(), serde_json::json!(mounts).to_string()];
        Self { args, env: Vec::new(), capabilities: &["SYS_PTRACE", "DAC_OVERRIDE", "FSETID"] }
    }

    /// A witness, which joins the process and network namespaces of a service to find its keys and its sockets.
    pub fn witness() -> Self {
        Self {
            args: vec!["witness".to_owned()],
            env: Vec::new(),
            capabilities: &["SYS_PTRACE", "DAC_OVERRIDE"],
        }
    }

    fn new(role: &str, token: &Token, capabilities: &'static [&'static str]) -> Self {
        let env = vec![(TOKEN_VARIABLE.to_owned(), token.0.clone())];
        Self { args: vec![role.to_owned()], env, capabilities }
    }
}

/// The secret that every control connection of one run must present.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Token(String);

impl Token {
    /// Wraps a secret. Use at least 128 random bits.
    pub fn new(secret: impl Into<String>) -> Self {
        Self(secret.into())
    }

    /// Compares in a time that does not depend on where the two differ.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.0.as_bytes(), other.0.as_bytes());
        let difference = ours.iter().zip(theirs).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
        difference == 0 && ours.len() == theirs.len()
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

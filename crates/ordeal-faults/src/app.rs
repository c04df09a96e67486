//! What the engine needs from whatever runs the application.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ordeal_core::{Call, CommandOutput, Fault, Firing, LogLine, Timestamp, Unreadable};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{ConnectError, RuntimeError};

/// Starts private copies of one application.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// The services that a copy has. Nothing needs to be running.
    fn services(&self) -> Vec<Service>;

    /// How a copy differs from what the user described, in sentences for the report.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Values in the description of the application that must never be shown.
    fn secrets(&self) -> Vec<String> {
        Vec::new()
    }

    /// The value that a service is given for an environment variable: `${service.NAME}`.
    fn variable(&self, _service: &str, _name: &str) -> Option<String> {
        None
    }

    /// Faults to try at every step, beside those that follow from the services and their calls.
    fn offers(&self) -> Vec<Fault> {
        Vec::new()
    }

    /// False if there is only one application, which keeps its state whatever is started or reset.
    fn is_fresh(&self) -> bool {
        true
    }

    /// How many copies of a light app can run side by side without the user having asked for them.
    fn room_for_copies(&self) -> usize {
        1
    }

    /// A clock that runs while some program on the copies' machine waits for a processor, the disk or
    /// memory. Without it, every failure is confirmed by a copy that runs alone.
    fn stalled(&self) -> Option<Duration> {
        None
    }

    /// How many bytes of memory the copies' machine has free. Without it, no copy is started beyond the usual number.
    fn free_memory(&self) -> Option<u64> {
        None
    }

    /// A text that changes when the app does, such as the ids of its images. Some copy has been started. Without
    /// it, no sweep is resumed.
    fn fingerprint(&self) -> Option<String> {
        None
    }

    /// Has copies that are started from now on begin without the data of [`App::snapshot`].
    fn forget_snapshot(&self) {}

    /// What it has learnt to do differently in later copies, in sentences. A run during which this grew met failures
    /// that Ordeal caused, so it is done again.
    fn adjustments(&self) -> Vec<String> {
        Vec::new()
    }

    /// Does what all copies share, such as building images, so that the time of a start is that of the app.
    async fn prepare(&self) -> Result<(), RuntimeError> {
        Ok(())
    }

    /// Starts a fresh copy, isolated from all others, and waits for its own health checks.
    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError>;

    /// Removes all that this runtime made, even by a call whose future was dropped half way.
    async fn shutdown(&self) -> Result<(), RuntimeError>;
}

/// One service of the application.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Service {
    /// Its name.
    pub name: String,
    /// The other host names it answers to: aliases, its container name.
    pub aliases: Vec<String>,
    /// The targets of service faults: `[name]`, or `name#1`, `name#2` and so on for replicas.
    pub instances: Vec<String>,
    /// Its own port behind each port of this machine that the user's own stack publishes. A copy publishes none.
    pub published: BTreeMap<u16, u16>,
    /// The names of its volumes.
    pub volumes: Vec<String>,
}

impl Service {
    /// A service with one instance and no other names.
    pub fn new(name: impl Into<String>) -> Self {
        let name = name.into();
        Self { instances: vec![name.clone()], name, ..Self::default() }
    }
}

/// One running copy of the application. Its methods are called concurrently.
#[async_trait]
pub trait App: Send + Sync {
    /// The instances that ran once and exited 0, such as a migration. They are never targets.
    fn finished(&self) -> Vec<String> {
        Vec::new()
    }

    /// Tells it that something other than [`App::inject`] is about to do damage. Until the next reset, an
    /// instance that exits with 0 has then given up, and is not [finished](App::finished).
    fn expect_damage(&self) {}

    /// Why this fault cannot be injected here, if it cannot.
    fn cannot_inject(&self, fault: &Fault) -> Option<String>;

    /// Whether a reset would take less time than this fault would on the copy as it is now.
    fn prefers_reset(&self, _fault: &Fault) -> bool {
        false
    }

    /// Environment variables that tell another program where this copy is.
    fn whereabouts(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Prepares for a command of the user's on this machine, which may pause a service.
    fn guard_pauses(&self) -> Result<crate::PauseGuard, RuntimeError> {
        Ok(crate::PauseGuard::default())
    }

    /// Tells it of a fault that is to be injected during the pass that now begins. A power cut can lose only what is
    /// written from here on.
    async fn prepare_for(&self, _fault: &Fault) -> Result<Preparation, RuntimeError> {
        Ok(Preparation::default())
    }

    /// Injects a fault. A fault on a service or link is in force when this returns; a fault on a
    /// call is armed, and fires when the call is made.
    async fn inject(&self, fault: &Fault, settings: &Injection)
    -> Result<Box<dyn ActiveFault>, RuntimeError>;

    /// Looks once at every service and lists those that are not running or not healthy.
    async fn unready(&self) -> Result<Vec<Unready>, RuntimeError>;

    /// The last lines that a service printed, for error messages.
    async fn last_logs(&self, service: &str) -> Vec<String>;

    /// Connects to a service by the name that the others use. No link or call fault applies, and
    /// the traffic is not recorded. A reset by the service is an I/O error, never a clean end.
    async fn connect(&self, host: &str, port: u16) -> Result<Box<dyn Stream>, ConnectError>;

    /// Runs a program in a service, without a shell. The caller bounds the time by dropping the future.
    async fn exec(&self, service: &str, command: &[String]) -> Result<CommandOutput, ConnectError>;

    /// Reads files of a service, in the order given; `None` for one that does not exist.
    async fn read_files(&self, service: &str, paths: &[String])
    -> Result<Vec<Option<Vec<u8>>>, ConnectError>;

    /// Takes what has been seen since the last time. It is cheap enough to call every few
    /// milliseconds, and includes every call that had ended when it was called.
    async fn observe(&self) -> Result<Observations, RuntimeError>;

    /// The rows that stubs have put into a table since it was fresh, or without a table the mail that it has sent to
    /// the outside. `None` if nothing stands in for the outside here.
    fn received(&self, _table: Option<&str>) -> Option<Vec<serde_json::Value>> {
        None
    }

    /// Why the calls between its services cannot be seen at all, if they cannot.
    fn cannot_see_calls(&self) -> Option<String> {
        None
    }

    /// The ways in which services have passed data to each other where no fault can be placed. It is called
    /// a few times for each recorded step, and includes every use that was over when it was called.
    async fn side_channels(&self) -> Result<Vec<SideChannel>, RuntimeError> {
        Ok(Vec::new())
    }

    /// Waits for a service's next connection to the OpenTelemetry endpoint, gRPC and HTTP alike.
    /// `None` means that no more will come. It goes on working across resets.
    async fn accept_telemetry(&self) -> Option<Box<dyn Stream>> {
        None
    }

    /// Stops the services cleanly and keeps their data, from which each reset and each further copy then starts.
    /// A reset follows. `false` says that there is nothing to keep, and that the services still run.
    async fn snapshot(&self) -> Result<bool, RuntimeError> {
        Ok(false)
    }

    /// Makes it as fresh as a new copy, lifts any fault, and waits for its health checks. Nothing
    /// from before the reset is observed afterwards.
    async fn reset(&self) -> Result<(), RuntimeError>;

    /// Removes this copy.
    async fn stop(&self) -> Result<(), RuntimeError>;
}

/// What [`App::prepare_for`] has set up. It lasts until this is dropped.
#[derive(Default)]
pub struct Preparation {
    _kept: Option<Box<dyn Send + Sync>>,
}

impl Preparation {
    /// Keeps a value for that long.
    pub fn keeping(value: impl Send + Sync + 'static) -> Self {
        Self { _kept: Some(Box::new(value)) }
    }
}

/// A fault that has been injected and not yet healed.
#[async_trait]
pub trait ActiveFault: Send + Sync {
    /// Waits until it has taken effect, which may be never. Dropping the future loses nothing,
    /// and the fault does its work whether or not anyone waits.
    async fn fired(&self);

    /// Undoes it and says whether it took effect. Killed services are running again when this
    /// returns, though not necessarily ready; a delayed request has been delivered.
    async fn heal(&self) -> Result<Firing, RuntimeError>;
}

/// How a fault is injected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Injection {
    /// The fault lifts by itself after this long, in case Ordeal is no longer there to heal it.
    pub expires: Duration,
    /// What `latency` adds to each message.
    pub latency: Duration,
    /// The fault stands for a defect of the application, so it may do what no network could: `duplicate`
    /// then also repeats a whole transaction.
    pub is_mutant: bool,
}

impl Injection {
    /// The settings that every fault needs.
    pub const fn new(expires: Duration, latency: Duration) -> Self {
        Self { expires, latency, is_mutant: false }
    }

    /// The same settings for a mutant.
    #[must_use]
    pub const fn as_mutant(&self) -> Self {
        Self { is_mutant: true, ..*self }
    }
}

/// What the application did since it was last observed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Observations {
    /// Calls that ended, in that order.
    pub calls: Vec<Call>,
    /// Lines that services printed.
    pub logs: Vec<LogLine>,
    /// How many messages a fault is still holding back.
    pub held: usize,
    /// How many requests await a reply, leaving out those that block until there is work.
    pub in_flight: usize,
    /// The calls that have begun and not ended, streams included.
    pub open: Vec<OpenCall>,
    /// Records that were dropped to keep memory bounded, by table: `calls`, `logs`, or `history` for segments.
    pub dropped: Vec<Unreadable>,
    /// Calls that were kept from leaving the copy.
    pub blocked: Vec<BlockedCalls>,
    /// What has passed between a service that runs tests and the others.
    pub segments: Vec<Segment>,
}

/// Some bytes of a connection to a service.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// The caller, and a number that no other connection of its has.
    pub connection: (String, u64),
    /// The service and its port.
    pub to: (String, u16),
    /// The caller sent them.
    pub is_request: bool,
    /// The bytes.
    pub bytes: Vec<u8>,
    /// When they passed.
    pub at: Timestamp,
}

/// A call that has begun and not ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenCall {
    /// What is known of it so far. It has no status, and `ended` means nothing.
    pub call: Call,
    /// It counts towards [`Observations::in_flight`].
    pub in_flight: bool,
    /// How many messages have passed on it in either direction, if it is a stream.
    pub messages: u64,
}

impl OpenCall {
    /// A request that awaits its reply.
    pub fn new(call: Call) -> Self {
        Self { call, in_flight: true, messages: 0 }
    }
}

/// A way between two services that the proxy does not see.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SideChannel {
    /// The same in every copy and run: `socket /sockets/pay.sock`, `volume spool`, `loopback port 6379`.
    pub name: String,
    /// The services at its ends.
    pub services: Vec<String>,
    /// Rises with each use, from one reset to the next.
    pub uses: u64,
}

impl SideChannel {
    /// A channel, and how often it has been used.
    pub fn new(name: impl Into<String>, services: Vec<String>, uses: u64) -> Self {
        Self { name: name.into(), services, uses }
    }
}

/// Calls from one service to one destination outside its copy, which never got them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockedCalls {
    /// The service that made them.
    pub service: String,
    /// A name in lower case, an address, or the path of a socket.
    pub host: String,
    /// `None` for a look-up, and for a protocol without ports.
    pub port: Option<u16>,
    /// How many there were.
    pub count: u32,
    /// What would have let them through, if a stand-in for the host turned them away.
    pub advice: Option<String>,
}

impl BlockedCalls {
    /// One call.
    pub fn new(service: impl Into<String>, host: impl Into<String>, port: Option<u16>) -> Self {
        Self { service: service.into(), host: host.into(), port, count: 1, advice: None }
    }
}

/// A service that is not ready.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unready {
    /// The service.
    pub service: String,
    /// A clause that follows its name: "exited with code 1", "fails its health check: ...".
    pub problem: String,
    /// It has exited and nothing will start it again, so waiting for a fresh app is of no use.
    pub is_final: bool,
}

impl Unready {
    /// A service, and what is wrong with it.
    pub fn new(service: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { service: service.into(), problem: problem.into(), is_final: false }
    }
}

/// A connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

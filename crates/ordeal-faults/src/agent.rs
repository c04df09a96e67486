//! Translates what the agent says.

use ordeal_agent::{Blocked, Gateway, Observed, Seal};
use ordeal_core::Unreadable;
use ordeal_core::config::{Destination, OutsideConfig};

use crate::links::Links;
use crate::{BlockedCalls, ConnectError, Observations, OpenCall, RuntimeError, Segment, Stream};

/// The name under which services reach the gateway.
pub(crate) const GATEWAY_HOST: &str = "ordeal-gateway";

pub(crate) async fn connect(
    gateway: &Gateway,
    host: &str,
    port: u16,
) -> Result<Box<dyn Stream>, ConnectError> {
    match gateway.connect(host, port).await {
        Ok(tunnel) => Ok(Box::new(tunnel)),
        Err(error) if error.is_unreachable() => Err(ConnectError::Unreachable(error.to_string())),
        Err(error) => Err(trouble(error).into()),
    }
}

pub(crate) fn add_observed(observations: &mut Observations, seen: Observed) {
    observations.calls.extend(seen.calls);
    (observations.held, observations.in_flight) = (seen.held, seen.in_flight);
    observations.open = seen.open.into_iter().map(open_call).collect();
    observations.blocked.extend(blocked(seen.blocked));
    observations.segments.extend(seen.segments.into_iter().map(|it| Segment {
        connection: (it.link.caller, it.connection),
        to: (it.link.callee, it.link.port),
        is_request: it.is_request,
        bytes: it.bytes,
        at: it.at,
    }));
    if seen.lacks_segments {
        observations
            .dropped
            .push(Unreadable::new("history", "the tests' traffic came faster than it was collected"));
    }
    if seen.dropped > 0 {
        let reason = format!("{} calls came faster than they were collected", seen.dropped);
        observations.dropped.push(Unreadable::new("calls", reason));
    }
}

/// `None` if the configuration does without it.
pub(crate) fn seal(outside: &OutsideConfig, links: &Links) -> Option<Seal> {
    let spell = |it: &Destination| (it.host.clone(), it.port);
    let [allow, ignore] = [&outside.allow, &outside.ignore].map(|hosts| hosts.iter().map(spell).collect());
    let stubs = links.settings.stubs.iter().map(|stub| spell(&stub.host)).collect();
    (!outside.is_open()).then(|| Seal { allow, stubs, ignore, ..Seal::default() })
}

/// The refusal to start a copy that could reach the outside.
pub(crate) fn cannot_seal(cause: impl std::fmt::Display) -> RuntimeError {
    RuntimeError::Invalid(format!(
        "the app was not started, since Ordeal cannot keep it from calling real hosts here: {cause}.\n\
         If every host that it calls may get repeated and duplicated calls, add this to the configuration:\n  \
         [outside]\n  allow = [\"*\"]"
    ))
}

/// Adds to a failure to start what the seal had refused by then, which may be its cause.
pub(crate) fn explain(error: RuntimeError, refused: Vec<BlockedCalls>) -> RuntimeError {
    if refused.is_empty() { error } else { RuntimeError::Sealed { error: Box::new(error), blocked: refused } }
}

pub(crate) fn blocked(refused: Vec<Blocked>) -> Vec<BlockedCalls> {
    let calls = |Blocked { service, host, port, count }| BlockedCalls {
        count,
        ..BlockedCalls::new(service, host, port)
    };
    refused.into_iter().map(calls).collect()
}

pub(crate) fn trouble(error: ordeal_agent::Error) -> RuntimeError {
    match error {
        ordeal_agent::Error::Failed { action, cause } => RuntimeError::Failed { action, cause },
        ordeal_agent::Error::CannotSeal(cause) => cannot_seal(cause),
        other => RuntimeError::failed("use the agent", other),
    }
}

fn open_call(seen: ordeal_agent::OpenCall) -> OpenCall {
    OpenCall { call: seen.call, in_flight: seen.in_flight, messages: seen.messages }
}

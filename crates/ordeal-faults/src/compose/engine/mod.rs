//! The connection to the Docker engine.

mod address;
mod forward;

use std::time::Duration;

use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, SystemInfo, SystemVersion};
use bollard::{API_DEFAULT_VERSION, Docker};
use serde::de::DeserializeOwned;

use self::address::Address;
pub(super) use self::address::has_proxies;
use self::forward::Forward;
use crate::RuntimeError;

/// How long after a program was killed the engine may report that its container died.
pub(super) const DEATH_SHOWS_WITHIN: Duration = Duration::from_secs(2);

const ANSWER_WITHIN: Duration = Duration::from_secs(20);
/// Long enough to copy a large bind mount or to wait out a long grace period.
const REQUEST_SECONDS: u64 = 600;
/// An engine has fallen silent when it misses this many pings in a row.
const MOST_MISSED_PINGS: u32 = 3;
const PONG_WITHIN: Duration = Duration::from_secs(10);
const BETWEEN_PINGS: Duration = Duration::from_secs(2);

/// The engine that the `docker` command would use.
pub(super) struct Engine {
    pub(super) docker: Docker,
    /// As the user gave it.
    pub(super) host: String,
    /// The Docker context, which also names the engine's own builder.
    pub(super) context: String,
    /// Where this machine reaches it without TLS or SSH.
    pub(super) socket: String,
    /// Such as `Docker 26.1.5`.
    pub(super) name: String,
    pub(super) api: (usize, usize),
    /// `amd64` or `arm64`.
    pub(super) architecture: String,
    pub(super) cores: usize,
    pub(super) is_podman: bool,
    pub(super) is_rootless: bool,
    /// It sees this machine's files, and publishes ports on this machine's loopback.
    pub(super) is_local: bool,
    /// It is not in a virtual machine of its own.
    pub(super) shares_kernel: bool,
    _forward: Option<Forward>,
}

pub(super) async fn connect() -> Result<Engine, RuntimeError> {
    let address = Address::find()?;
    let host = address.host.clone();
    let unreachable = |cause: String| {
        RuntimeError::Unavailable(format!(
            "the Docker engine at {host} does not answer: {cause}. Start Docker, or set DOCKER_HOST or the \
             Docker context to an engine that you may use"
        ))
    };
    let connected = async {
        let forward = Forward::open(&address).await?;
        let socket = forward.as_ref().map_or_else(|| host.clone(), Forward::socket);
        let docker = match socket.starts_with("unix://") {
            true => Docker::connect_with_socket(&socket, REQUEST_SECONDS, API_DEFAULT_VERSION),
            false => Docker::connect_with_http(&socket, REQUEST_SECONDS, API_DEFAULT_VERSION),
        };
        let asked = async {
            let docker = docker?;
            let version = docker.version().await?;
            let docker = speaking(docker, common_version(&version));
            docker.info().await.map(|info| (docker, version, info))
        };
        let (docker, version, info) = asked.await.map_err(|error| cause(&error))?;
        Ok(Engine::new(docker, address, (socket, forward), &version, info))
    };
    let late = || Err(format!("nothing came in {} s", ANSWER_WITHIN.as_secs()));
    tokio::time::timeout(ANSWER_WITHIN, connected).await.unwrap_or_else(|_| late()).map_err(unreachable)
}

impl Engine {
    fn new(
        docker: Docker,
        Address { host, context, .. }: Address,
        (socket, _forward): (String, Option<Forward>),
        version: &SystemVersion,
        info: SystemInfo,
    ) -> Self {
        let machine = rustix::system::uname();
        let is = |own: &std::ffi::CStr, theirs: &Option<String>| own.to_str().ok() == theirs.as_deref();
        let is_podman = version.components.iter().flatten().any(|it| it.name.contains("Podman"));
        // Another name shows a container that has the host's socket, or a virtual machine that shares little.
        let is_here =
            is(machine.nodename(), &info.name) || info.operating_system.as_deref() == Some("Docker Desktop");
        // A container with the host's network has its name too, but not the engine's own files.
        let exists = |path: &str| std::path::Path::new(path).exists();
        let is_shut_in = ["/.dockerenv", "/run/.containerenv"].into_iter().any(exists)
            && !info.docker_root_dir.as_deref().is_some_and(exists);
        let kind = if is_podman { "Podman" } else { "Docker" };
        Self {
            name: format!("{kind} {}", version.version.as_deref().unwrap_or_default()),
            api: common_version(version),
            architecture: version.arch.clone().unwrap_or_default(),
            cores: info.ncpu.and_then(|cores| cores.try_into().ok()).unwrap_or(1),
            is_podman,
            is_rootless: info.security_options.iter().flatten().any(|it| it.contains("rootless")),
            is_local: is_here && !is_shut_in && host.starts_with("unix://"),
            shares_kernel: host.starts_with("unix://") && is(machine.release(), &version.kernel_version),
            docker,
            host,
            context,
            socket,
            _forward,
        }
    }
}

/// Points another program at an address that needs no TLS.
pub(super) fn variables(socket: &str) -> Vec<(String, String)> {
    let all =
        [("DOCKER_HOST", socket), ("DOCKER_TLS", ""), ("DOCKER_TLS_VERIFY", ""), ("DOCKER_CERT_PATH", "")];
    all.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// The version of the API that the engine accepts and that is nearest to the one of bollard's models.
fn common_version(engine: &SystemVersion) -> (usize, usize) {
    let parsed = |version: &Option<String>| {
        let (major, minor) = version.as_ref()?.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    };
    let own = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
    own.min(parsed(&engine.api_version).unwrap_or(own))
        .max(parsed(&engine.min_api_version).unwrap_or_default())
}

/// bollard 0.21 loses the version from every path, and an engine then answers in its newest one.
fn speaking(docker: Docker, (major, minor): (usize, usize)) -> Docker {
    let bollards = format!("/v{API_DEFAULT_VERSION}");
    docker.with_request_modifier(move |mut request| {
        let mut uri = request.uri().clone().into_parts();
        uri.path_and_query = uri.path_and_query.and_then(|path| {
            format!("/v{major}.{minor}{}", path.as_str().trim_start_matches(&bollards)).parse().ok()
        });
        if let Ok(uri) = uri.try_into() {
            *request.uri_mut() = uri;
        }
        request
    })
}

/// Waits until the engine no longer answers. A request may rightly take minutes, so its time-out says little.
pub(super) async fn silence(docker: &Docker) -> RuntimeError {
    let mut missed = 0;
    while missed < MOST_MISSED_PINGS {
        tokio::time::sleep(BETWEEN_PINGS).await;
        let pong = tokio::time::timeout(PONG_WITHIN, docker.ping()).await;
        let has_answered = pong.is_ok_and(|pong| pong.err().is_none_or(|error| status(&error).is_some()));
        missed = if has_answered { 0 } else { missed + 1 };
    }
    RuntimeError::Unavailable("the Docker engine stopped answering".to_owned())
}

/// Reads an answer about containers again if it has a state that only Podman knows.
pub(super) fn in_any_state<T: DeserializeOwned>(answer: Result<T, Error>) -> Result<T, Error> {
    let Err(Error::JsonDataError { contents, .. }) = &answer else { return answer };
    let states =
        [("stopped", "exited"), ("configured", "created"), ("initialized", "created"), ("unknown", "dead")];
    let rename =
        |text: String, (podman, docker)| text.replace(&format!(":\"{podman}\""), &format!(":\"{docker}\""));
    serde_json::from_str(&states.into_iter().fold(contents.clone(), rename)).or(answer)
}

pub(super) async fn inspect(docker: &Docker, container: &str) -> Result<ContainerInspectResponse, Error> {
    in_any_state(docker.inspect_container(container, None).await)
}

/// The HTTP status with which the engine refused a request.
pub(super) fn status(error: &Error) -> Option<u16> {
    match error {
        // Podman's 500 for a container that has exited.
        Error::DockerResponseServerError { message, .. } if message.contains("container state improper") => {
            Some(409)
        }
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// What went wrong, without the layers that only passed it on.
pub(super) fn cause(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. } => message.clone(),
        _ => {
            let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            chain.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}

/// The error for an action that the engine did not carry out.
pub(super) fn failed(action: impl Into<String>, error: &Error) -> RuntimeError {
    match error {
        Error::HyperLegacyError { .. } | Error::HyperResponseError { .. } | Error::RequestTimeoutError => {
            let (action, cause) = (action.into(), cause(error));
            RuntimeError::Unavailable(format!(
                "could not {action}: the Docker engine stopped answering: {cause}"
            ))
        }
        _ => RuntimeError::failed(action, cause(error)),
    }
}

#[cfg(test)]
mod tests {
    use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};

    use super::*;

    #[test]
    fn podman_s_answers_about_a_container_that_has_exited_are_read_as_docker_s() {
        let contents = r#"[{"State":"stopped"}]"#.to_owned();
        let refused = Error::JsonDataError { message: String::new(), contents, column: 1 };
        let listed: Vec<ContainerSummary> = in_any_state(Err(refused)).unwrap();
        assert_eq!(listed[0].state, Some(ContainerSummaryStateEnum::EXITED));
        let message =
            "can only create exec sessions on running containers: container state improper".to_owned();
        assert_eq!(status(&Error::DockerResponseServerError { status_code: 500, message }), Some(409));
    }
}

//! Where the `docker` command would find its engine.

use std::path::PathBuf;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::RuntimeError;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const DEFAULT_CONTEXT: &str = "default";

pub(super) struct Address {
    pub(super) host: String,
    pub(super) context: String,
    /// The folder with `ca.pem`, `cert.pem` and `key.pem`, if it is reached over TLS.
    pub(super) certificates: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn directory() -> PathBuf {
    let home = || Some(std::env::home_dir()?.join(".docker"));
    variable("DOCKER_CONFIG").map(PathBuf::from).or_else(home).unwrap_or_default()
}

fn setting(file: &str, pointer: &str) -> Option<Value> {
    let mut json: Value = serde_json::from_slice(&std::fs::read(directory().join(file)).ok()?).ok()?;
    Some(json.pointer_mut(pointer)?.take())
}

fn text(file: &str, pointer: &str) -> Option<String> {
    setting(file, pointer)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// Whether Compose would give every container the variables of an HTTP proxy.
pub(in crate::compose) fn has_proxies() -> bool {
    setting("config.json", "/proxies").is_some_and(|it| it.as_object().is_some_and(|it| !it.is_empty()))
}

impl Address {
    pub(super) fn find() -> Result<Self, RuntimeError> {
        let host = variable("DOCKER_HOST");
        let context = variable("DOCKER_CONTEXT").or_else(|| text("config.json", "/currentContext"));
        let Some(context) = context.filter(|context| context != DEFAULT_CONTEXT && host.is_none()) else {
            let wants_tls = variable("DOCKER_TLS_VERIFY").or_else(|| variable("DOCKER_TLS")).is_some();
            return Ok(Self {
                host: host.unwrap_or_else(|| DEFAULT_HOST.to_owned()),
                context: DEFAULT_CONTEXT.to_owned(),
                certificates: wants_tls
                    .then(|| variable("DOCKER_CERT_PATH").map_or_else(directory, PathBuf::from)),
            });
        };
        let id = hex::encode(Sha256::digest(&context));
        let host =
            text(&format!("contexts/meta/{id}/meta.json"), "/Endpoints/docker/Host").ok_or_else(|| {
                RuntimeError::Unavailable(format!(
                    "the Docker context {context} does not exist; choose another with `docker context use`"
                ))
            })?;
        let certificates =
            Some(directory().join(format!("contexts/tls/{id}/docker"))).filter(|it| it.is_dir());
        Ok(Self { host, context, certificates })
    }
}

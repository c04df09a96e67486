//! Requests to the API server, as JSON.

use std::time::Duration;

use http::Method;
use serde_json::Value as Json;
use tokio::io::AsyncRead;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::kubeconfig::{self, Access};
use crate::RuntimeError;

const ANSWER_WITHIN: Duration = Duration::from_secs(45);
/// A login command may wait for the user.
const LOGIN_WITHIN: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Cluster {
    pub(super) client: kube::Client,
    pub(super) access: Access,
}

/// A request that failed.
#[derive(Debug)]
pub(super) struct Refusal {
    /// The HTTP status, if the server answered.
    pub(super) code: Option<u16>,
    pub(super) message: String,
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            kube::Error::UpgradeConnection(kube::client::UpgradeConnectionError::ProtocolSwitch(code)) => {
                Self { code: Some(code.as_u16()), message: format!("the server answered {code}") }
            }
            other => Self { code: None, message: innermost(&other) },
        }
    }
}

fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

impl Refusal {
    pub(super) fn is_absent(&self) -> bool {
        self.code == Some(404)
    }

    /// `action` is what was being done: "list the pods".
    pub(super) fn during(self, action: &str) -> RuntimeError {
        let message = self.message;
        match self.code {
            Some(403) => RuntimeError::Unavailable(format!(
                "the cluster (RBAC) denies the right to {action}: {message}"
            )),
            Some(401) => RuntimeError::Unavailable(format!(
                "the cluster rejects your credentials; log in again: {message}"
            )),
            Some(_) => RuntimeError::failed(action, message),
            None => RuntimeError::Unavailable(format!("could not reach the cluster to {action}: {message}")),
        }
    }
}

impl Cluster {
    pub(super) async fn connect(context: Option<String>) -> Result<Self, RuntimeError> {
        let (mut config, access) = kubeconfig::choose(context).await?;
        // Logs and watches can be silent for any time.
        config.read_timeout = None;
        Ok(Self { client: log_in(config).await?, access })
    }

    pub(super) async fn get(&self, path: &str) -> Result<Json, Refusal> {
        self.send(Method::GET, path, None).await
    }

    pub(super) async fn list(&self, path: &str) -> Result<Vec<Json>, Refusal> {
        Ok(items(&self.get(path).await?["items"]).to_vec())
    }

    /// A misspelt field is refused. Dropped in silence, it could leave a selector that selects everything.
    pub(super) async fn create(&self, path: &str, object: &Json) -> Result<Json, Refusal> {
        self.send(Method::POST, &format!("{path}?fieldValidation=Strict"), Some(object)).await
    }

    /// Has the object judged as for `create`, and not stored.
    pub(super) async fn try_out(&self, path: &str, object: &Json) -> Result<Json, Refusal> {
        self.send(Method::POST, &format!("{path}?dryRun=All"), Some(object)).await
    }

    pub(super) async fn patch(&self, path: &str, change: &Json) -> Result<Json, Refusal> {
        self.send(Method::PATCH, path, Some(change)).await
    }

    /// What is already gone is no error.
    pub(super) async fn delete(&self, path: &str) -> Result<(), Refusal> {
        match self.send(Method::DELETE, path, None).await {
            Err(refusal) if !refusal.is_absent() => Err(refusal),
            _ => Ok(()),
        }
    }

    /// Waits until an object is gone. If time runs out first, gives the object.
    pub(super) async fn await_absence(&self, path: &str, within: Duration) -> Result<Option<Json>, Refusal> {
        let deadline = tokio::time::Instant::now() + within;
        loop {
            match self.get(path).await {
                Ok(object) if tokio::time::Instant::now() >= deadline => return Ok(Some(object)),
                Ok(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                Err(refusal) if refusal.is_absent() => return Ok(None),
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// A GET whose answer has no end in sight.
    pub(super) async fn stream(&self, path: &str) -> Result<impl AsyncRead + use<>, Refusal> {
        let request = http::Request::get(path).body(Vec::new());
        let request =
            request.map_err(|cause| Refusal { code: Some(400), message: format!("{path}: {cause}") })?;
        Ok(in_time(self.client.request_stream(request)).await?.compat())
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Json>) -> Result<Json, Refusal> {
        let kind = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", kind);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        let request =
            request.map_err(|cause| Refusal { code: Some(400), message: format!("{path}: {cause}") })?;
        in_time(self.client.request(request)).await
    }
}

pub(super) async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Refusal> {
    match tokio::time::timeout(ANSWER_WITHIN, request).await {
        Ok(answer) => Ok(answer?),
        Err(_) => Err(Refusal { code: None, message: format!("no answer in {ANSWER_WITHIN:?}") }),
    }
}

/// Making a client runs the kubeconfig's login command and blocks. Unlike a blocking task, a thread that is
/// stuck there does not keep the program from ending.
async fn log_in(config: kube::Config) -> Result<kube::Client, RuntimeError> {
    let failed = |cause: &dyn std::fmt::Display| RuntimeError::failed("use the kubeconfig", cause);
    let (runtime, (done, client)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
    let make = move || {
        let _entered = runtime.enter();
        drop(done.send(kube::Client::try_from(config)));
    };
    std::thread::Builder::new().spawn(make).map_err(|cause| failed(&cause))?;
    match tokio::time::timeout(LOGIN_WITHIN, client).await {
        Ok(made) => made.map_err(|cause| failed(&cause))?.map_err(|cause| failed(&cause)),
        Err(_) => {
            Err(failed(&format_args!("its login command did not end within {LOGIN_WITHIN:?}; log in first")))
        }
    }
}

/// Only such a name can be a namespace, and it needs no encoding in a path.
pub(super) fn require_namespace_name(name: String) -> Result<String, RuntimeError> {
    if name.len() <= 63 && name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Ok(name);
    }
    Err(RuntimeError::Invalid(format!(
        "`namespace` under [kubernetes] is {name:?}, but a namespace is named with up to 63 lower-case \
         letters, digits and hyphens"
    )))
}

/// The path of the objects of one resource in a namespace.
pub(super) fn path(version: &str, namespace: &str, resource: &str) -> String {
    let root = if version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{version}/namespaces/{namespace}/{resource}")
}

/// The items of an array; none for anything else.
pub(super) fn items(list: &Json) -> &[Json] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A string; empty for anything else.
pub(super) fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn name(object: &Json) -> &str {
    text(&object["metadata"]["name"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_login_command_has_a_deadline() {
        let mut config = kube::Config::new("https://127.0.0.1:1".parse().unwrap());
        let login =
            serde_json::json!({ "exec": { "command": "sleep", "args": ["3"], "interactiveMode": "Never" } });
        config.auth_info = serde_json::from_value(login).unwrap();
        let refusal = log_in(config).await.err().unwrap().to_string();
        assert!(refusal.contains("its login command did not end within 120s"), "{refusal}");
    }
}

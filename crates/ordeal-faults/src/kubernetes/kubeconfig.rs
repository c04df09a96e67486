//! Chooses the cluster, and gives the user's commands a kubeconfig that leads nowhere else.

use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value as Json, json};

use super::api::items;
use crate::RuntimeError;

const POD_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// One cluster and one user, as a kubeconfig describes them.
#[derive(Clone)]
pub(super) struct Access {
    /// `None` for the account of the pod that Ordeal runs in.
    pub(super) context: Option<String>,
    cluster: Json,
    user: Json,
}

/// The current context is whatever the user last worked on, which may be production.
pub(super) fn require_context(context: Option<&str>) -> Result<(), RuntimeError> {
    let (None, Ok(file)) = (context, Kubeconfig::read()) else { return Ok(()) };
    let known: Vec<&str> = file.contexts.iter().map(|context| context.name.as_str()).collect();
    let example = if let [only] = known[..] { only } else { "NAME" };
    Err(RuntimeError::Invalid(format!(
        "the cluster is not named, and the current context is never assumed. Under [kubernetes], add\n  \
         context = {}\nThe kubeconfig has: {}",
        json!(example),
        known.join(", ")
    )))
}

/// Without a context it takes the pod's own account, and only where there is no kubeconfig.
pub(super) async fn choose(context: Option<String>) -> Result<(kube::Config, Access), RuntimeError> {
    require_context(context.as_deref())?;
    let Some(context) = context else {
        let config = kube::Config::incluster().map_err(|_| {
            RuntimeError::Unavailable(
                "there is no kubeconfig, and Ordeal is not in a pod. Set KUBECONFIG, and under [kubernetes] \
                 add\n  context = \"NAME\""
                    .to_owned(),
            )
        })?;
        let server = config.cluster_url.to_string();
        let cluster = json!({ "server": server, "certificate-authority": format!("{POD_ACCOUNT}/ca.crt") });
        let user = json!({ "tokenFile": format!("{POD_ACCOUNT}/token") });
        return Ok((config, Access { context: None, cluster, user }));
    };
    let file = Kubeconfig::read().map_err(|cause| {
        RuntimeError::Unavailable(format!("there is no kubeconfig ({cause}); set KUBECONFIG"))
    })?;
    let access = Access::of(&file, &context)?;
    let options = KubeConfigOptions { context: Some(context.clone()), ..Default::default() };
    let config = kube::Config::from_custom_kubeconfig(file, &options).await;
    Ok((config.map_err(|cause| RuntimeError::failed(format!("use the context {context}"), cause))?, access))
}

impl Access {
    fn of(file: &Kubeconfig, context: &str) -> Result<Self, RuntimeError> {
        let whole = json!(file);
        let entry = |field: &str, name: &Json| {
            let named = items(&whole[format!("{field}s")]).iter().find(|entry| entry["name"] == *name);
            named.map(|entry| entry[field].clone())
        };
        let chosen = entry("context", &context.into()).ok_or_else(|| {
            let known: Vec<&str> = file.contexts.iter().map(|context| context.name.as_str()).collect();
            RuntimeError::Invalid(format!(
                "the kubeconfig has no context `{context}`; set `context` under [kubernetes] to one of: {}",
                known.join(", ")
            ))
        })?;
        let [cluster, user] = ["cluster", "user"].map(|field| {
            let mut settings = entry(field, &chosen[field]).unwrap_or_else(|| json!({}));
            make_paths_absolute(&mut settings);
            settings
        });
        Ok(Self { context: Some(context.to_owned()), cluster, user })
    }

    fn pinned_to(&self, namespace: &str) -> Json {
        let name = self.context.as_deref().unwrap_or("ordeal");
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name, "namespace": namespace } }],
            "clusters": [{ "name": name, "cluster": self.cluster }],
            "users": [{ "name": name, "user": self.user }],
        })
    }
}

/// A relative path would be read from the folder of the pinned file.
fn make_paths_absolute(settings: &mut Json) {
    for field in
        ["/certificate-authority", "/client-certificate", "/client-key", "/tokenFile", "/exec/command"]
    {
        let Some(Json::String(path)) = settings.pointer_mut(field) else { continue };
        let is_on_path = field == "/exec/command" && !path.contains(std::path::MAIN_SEPARATOR);
        if let Some(absolute) = std::path::absolute(&path).ok().filter(|_| !is_on_path) {
            *path = absolute.display().to_string();
        }
    }
}

/// A private folder with one kubeconfig for each namespace. They hold the user's credentials.
pub(super) struct Pinned {
    folder: PathBuf,
    /// Removes the folder if Ordeal does not get to it.
    #[cfg(unix)]
    keeper: tokio::process::Child,
}

impl Pinned {
    /// With `outlasts_heals`, the folder outlives a killed Ordeal by as long as a heal command may take.
    pub(super) fn new(outlasts_heals: bool) -> Result<Self, RuntimeError> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("ordeal-kubeconfig-").tempdir();
        let folder = folder.map_err(|cause| RuntimeError::failed("make a folder for a kubeconfig", cause))?;
        Ok(Self {
            #[cfg(unix)]
            keeper: crate::group::when_ordeal_ends("sleep \"$1\"; rm -rf -- \"$2\"")
                .arg(if outlasts_heals { "120" } else { "0" })
                .arg(folder.path())
                .spawn()
                .map_err(|cause| RuntimeError::failed("start a shell", cause))?,
            folder: folder.keep(),
        })
    }

    pub(super) fn write(&self, access: &Access, namespace: &str) -> Result<PathBuf, RuntimeError> {
        let path = self.folder.join(namespace);
        // A temporary file is private, and another copy may be reading the one that it replaces.
        let write = || {
            let file = tempfile::NamedTempFile::new_in(&self.folder)?;
            serde_json::to_writer(&file, &access.pinned_to(namespace))?;
            file.persist(&path).map_err(std::io::Error::from)
        };
        write().map_err(|cause| RuntimeError::failed(format!("write {}", path.display()), cause))?;
        Ok(path)
    }

    pub(super) async fn remove(mut self) {
        if std::fs::remove_dir_all(&self.folder).is_ok() {
            #[cfg(unix)]
            let _ = self.keeper.kill().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_kubeconfig_has_one_context_and_no_relative_path() {
        let file = Kubeconfig::from_yaml(
            "
current-context: production
contexts: [{ name: production, context: { cluster: real, user: admin } },
  { name: staging, context: { cluster: test, user: tester, namespace: shop } }]
clusters: [{ name: real, cluster: { server: 'https://real.example' } },
  { name: test, cluster: { server: 'https://test.example', certificate-authority: ca.pem } }]
users: [{ name: admin, user: { token: real-token } }, { name: tester, user: { exec: { command: login } } }]",
        );
        let pinned = Access::of(&file.unwrap(), "staging").unwrap().pinned_to("copy");
        assert!(!pinned.to_string().contains("real"), "{pinned}");
        assert_eq!(pinned["current-context"], "staging");
        assert_eq!(pinned["contexts"][0]["context"]["namespace"], "copy");
        let authority = std::env::current_dir().unwrap().join("ca.pem");
        assert_eq!(pinned["clusters"][0]["cluster"]["certificate-authority"], json!(authority));
        assert_eq!(pinned["users"][0]["user"]["exec"]["command"], "login");
    }
}

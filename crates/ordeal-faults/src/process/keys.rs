//! Looks for a process's TLS key among the files that belong to the app, and nowhere else on this machine.

use std::path::{Path, PathBuf};
use std::sync::Weak;

use async_trait::async_trait;
use ordeal_agent::keys;

use super::life::Life;
use crate::links::Lookout;

pub(super) struct Files(pub(super) Weak<Life>);

#[async_trait]
impl Lookout for Files {
    async fn key(&self, instance: &str, certificate: &[u8]) -> Option<Vec<u8>> {
        let process = self.0.upgrade()?.process(instance)?.clone();
        let (launch, root) = (&process.launch, process.network.root());
        let as_seen = |path: &Path| root.join(launch.directory.join(path).strip_prefix("/").unwrap_or(path));
        let own = process.config.env.keys().filter_map(|name| launch.environment.get(name));
        let named =
            launch.run.iter().chain(own).flat_map(|text| keys::paths_in(text)).map(|it| as_seen(it.as_ref()));
        let places: Vec<PathBuf> = named
            .filter(|path| path.is_file())
            .chain([&process.data, &launch.directory].map(|it| as_seen(it)))
            .collect();
        let (certificate, _muted) = (certificate.to_vec(), process.network.mute());
        tokio::task::spawn_blocking(move || keys::find(places, &certificate)).await.ok()?
    }
}

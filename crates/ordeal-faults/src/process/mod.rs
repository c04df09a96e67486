//! Runs the app as plain processes. It needs no Docker and no root. `docs/processes.md` is the manual.

mod copy;
mod folder;
mod inherited;
mod keys;
mod life;
mod network;
mod ports;
mod recipe;
mod side_channels;
mod snapshot;
mod supervised;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::future::join_all;
use ordeal_core::Config;
use ordeal_core::config::ProcessConfig;
use ordeal_secrets::Secrets;
use parking_lot::Mutex;

use self::copy::Copy;
use self::life::Life;
use self::recipe::Recipe;
use crate::environment::render_shown;
use crate::links::{Links, Settings};
use crate::secrets::look_under;
use crate::{App, Runtime, RuntimeError, Service};

pub(crate) struct ProcessRuntime(Arc<Recipe>);

impl ProcessRuntime {
    pub(crate) fn new(config: &Config, directory: &Path) -> Result<Self, RuntimeError> {
        if config.processes().is_empty() {
            return Err(RuntimeError::Invalid(format!(
                "{} has no [[process]]; give each service one, with its `name` and what to `run`",
                config.source().name
            )));
        }
        // The first start needs it, and there is other work until then.
        #[cfg(target_os = "linux")]
        if !config.outside().is_open() {
            drop(std::thread::Builder::new().spawn(crate::agent_image::program));
        }
        let mut secrets = Secrets::default();
        // A process may read any file beside it, such as `.env`.
        look_under(&mut secrets, &Path::new(".").join(directory));
        for (name, value) in std::env::vars_os() {
            secrets.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        for process in config.processes() {
            let words = process.run.iter().map(roughly).collect::<Result<Vec<_>, _>>()?;
            secrets.look_in(&words.join(" "));
            for (name, value) in &process.env {
                secrets.add_variable(name, &roughly(value)?);
            }
        }
        Ok(Self(Arc::new(Recipe {
            processes: config.processes().to_vec(),
            directory: directory.to_owned(),
            start_within: config.app().start_within,
            opentelemetry: config.app().opentelemetry,
            outside: config.outside().clone(),
            links: Arc::new(Links::new(Settings::read(config, directory)?)),
            withheld: inherited::withheld(),
            secrets: secrets.longest_first(),
            lives: Mutex::default(),
            snapshot: Mutex::default(),
        })))
    }
}

/// A template with a stand-in for each address and folder, which only a running copy has.
fn roughly(template: &ordeal_core::template::Template) -> Result<String, RuntimeError> {
    render_shown(template, &|name| (!name.starts_with('$')).then(|| "0".to_owned()))
}

#[async_trait]
impl Runtime for ProcessRuntime {
    fn services(&self) -> Vec<Service> {
        self.0.processes.iter().map(|process| Service::new(&process.name.value)).collect()
    }

    fn notes(&self) -> Vec<String> {
        let outside = &self.0.outside;
        let mut notes = match outside.is_open() {
            true => vec![
                "The processes are not sealed, so only their data folders are reset, and what they pass to each \
                 other through files, Unix sockets or ports of their own goes unnoticed."
                    .to_owned(),
            ],
            false => outside.mounts.iter().map(|path| format!("{path} is the real one, and no reset undoes what the processes do to it.")).collect(),
        };
        let is_unnamed =
            |name: &&String| self.0.processes.iter().all(|process| !process.env.contains_key(*name));
        let withheld: Vec<&str> = self.0.withheld.iter().filter(is_unnamed).map(String::as_str).collect();
        if let Some(first) = withheld.first() {
            notes.push(format!(
                "The processes do not inherit these addresses and credentials: {}. To pass one on, add a line such as \
                 env.{first} = \"${{{first}}}\" to its [[process]].",
                withheld.join(", ")
            ));
        }
        notes
    }

    fn secrets(&self) -> Vec<String> {
        self.0.secrets.clone()
    }

    fn variable(&self, service: &str, name: &str) -> Option<String> {
        let value = self.0.processes.iter().find(|process| *process.name == service)?.env.get(name)?;
        crate::environment::render(value).ok()
    }

    fn stalled(&self) -> Option<std::time::Duration> {
        crate::pressure::stalled()
    }

    /// The variables that the processes may get, and the programs that they start with.
    fn fingerprint(&self) -> Option<String> {
        let is_the_shells = |name: &OsString| ["_", "OLDPWD", "PWD", "SHLVL"].iter().any(|it| name == it);
        let variables: BTreeMap<_, _> =
            std::env::vars_os().filter(|(name, _)| !is_the_shells(name)).collect();
        let changed = |process: &ProcessConfig| {
            let program = roughly(process.run.first()?).ok()?;
            let path = std::env::var_os("PATH").filter(|_| !program.contains('/')).unwrap_or_default();
            let mut folders = std::env::split_paths(&path).map(|it| self.0.directory_of(process).join(it));
            folders.find_map(|folder| folder.join(&program).metadata().ok()?.modified().ok())
        };
        Some(format!("{variables:?}\n{:?}", self.0.processes.iter().map(changed).collect::<Vec<_>>()))
    }

    fn adjustments(&self) -> Vec<String> {
        self.0.links.adjustments()
    }

    fn forget_snapshot(&self) {
        *self.0.snapshot.lock() = None;
    }

    async fn start(&self) -> Result<Arc<dyn App>, RuntimeError> {
        Ok(Arc::new(Copy::start(self.0.clone()).await?))
    }

    async fn shutdown(&self) -> Result<(), RuntimeError> {
        self.forget_snapshot();
        let lives: Vec<Arc<Life>> = self.0.lives.lock().iter().filter_map(Weak::upgrade).collect();
        join_all(lives.iter().map(|life| life.end())).await.into_iter().collect()
    }
}

//! From an `ordeal.toml` to an engine.

mod attached;
mod regressions;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use ordeal_core::Config;
use ordeal_core::config::{ConfigError, Located, Problem, Runner, closest};
use ordeal_core::limit::{MIB, read_file};
use ordeal_core::text::decode_text;
use ordeal_faults::{FaultAdapter, Outsider, RuntimeError, runtime_for, with_adapter};

use crate::collect::Collector;
use crate::{Engine, Workload};

/// For a configuration, and for the certificates that it names.
const LARGEST_FILE: u64 = 16 * MIB;

/// Where `ordeal learn` keeps the credentials that it has seen.
pub const SECRETS_FILE: &str = ".ordeal/secrets.toml";

/// A configuration, the folder that its paths start at, and how its app is to be run.
#[derive(Clone)]
pub struct Project {
    config: Config,
    /// Regressions are kept beside it, under its name.
    file: PathBuf,
    directory: PathBuf,
    app_directory: PathBuf,
    runner: Runner,
    adapters: Vec<Arc<dyn FaultAdapter>>,
    collectors: Vec<(String, Arc<dyn Collector>)>,
}

/// Why a project gives no engine.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProjectError {
    /// The file cannot be read.
    #[error("{0}")]
    File(String),
    /// The configuration has mistakes.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The app that it describes cannot be made out.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
}

impl Project {
    /// Reads a configuration.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ProjectError> {
        let path = path.as_ref();
        let config = Config::parse(&path.display().to_string(), &Self::read_text(path)?)?;
        Ok(Self::new(config, path.parent().unwrap_or(Path::new(""))).with_file(path))
    }

    /// The text of a configuration, in whichever encoding it was saved.
    pub fn read_text(path: &Path) -> Result<String, ProjectError> {
        let name = path.display();
        let bytes = read_file(path, LARGEST_FILE).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                format!("there is no {name}")
            }
            ErrorKind::IsADirectory => {
                format!("{name} is a folder; name the file, such as {}", path.join("ordeal.toml").display())
            }
            _ => format!("could not read {name}: {error}"),
        });
        bytes
            .and_then(|bytes| decode_text(&bytes).map_err(|it| format!("{name}: {it}")))
            .map_err(ProjectError::File)
    }

    /// The variables that stand in for unset ones, from [`SECRETS_FILE`] below a configuration's folder.
    pub fn kept_secrets(directory: &Path) -> Result<BTreeMap<String, String>, ProjectError> {
        let path = directory.join(SECRETS_FILE);
        let text = if path.exists() { Self::read_text(&path)? } else { String::new() };
        // The parser's own message would quote the line.
        toml::from_str(&text).map_err(|_| {
            ProjectError::File(format!("{}: each line must be NAME = \"value\"", path.display()))
        })
    }

    /// A project whose paths start at `directory`.
    pub fn new(config: Config, directory: impl Into<PathBuf>) -> Self {
        let directory =
            Some(directory.into()).filter(|it| !it.as_os_str().is_empty()).unwrap_or_else(|| ".".into());
        Self {
            runner: config.runner(),
            config,
            file: directory.join("ordeal.toml"),
            app_directory: directory.clone(),
            directory,
            adapters: Vec::new(),
            collectors: Vec::new(),
        }
    }

    /// Says which file the configuration stands for.
    #[must_use]
    pub fn with_file(self, file: impl Into<PathBuf>) -> Self {
        Self { file: file.into(), ..self }
    }

    /// Runs the app this way, whatever the configuration prefers.
    #[must_use]
    pub fn with_runner(self, runner: Runner) -> Self {
        Self { runner, ..self }
    }

    /// Uses the cluster of the pod that this program runs in, whichever context the configuration names.
    #[must_use]
    pub fn in_own_cluster(self) -> Self {
        Self { config: self.config.without_context(), ..self }
    }

    /// Adds faults of your own.
    #[must_use]
    pub fn with_adapter(mut self, adapter: impl FaultAdapter + 'static) -> Self {
        self.adapters.push(Arc::new(adapter));
        self
    }

    /// Has a collector of your own read the tables that say `collector = "name"`.
    #[must_use]
    pub fn with_collector(mut self, name: impl Into<String>, collector: impl Collector + 'static) -> Self {
        self.collectors.push((name.into(), Arc::new(collector)));
        self
    }

    /// Takes the app from another folder, such as a checkout of an older version.
    #[must_use]
    pub fn with_app_in(self, directory: impl Into<PathBuf>) -> Self {
        Self { app_directory: directory.into(), ..self }
    }

    /// Sets `watch` and `max_hold`, whatever the configuration says.
    #[must_use]
    pub fn with_waits(self, watch: Option<Duration>, max_hold: Option<Duration>) -> Self {
        Self { config: self.config.with_waits(watch, max_hold), ..self }
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The folder that its paths start at.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// How its app is run.
    pub fn runner(&self) -> Runner {
        self.runner
    }

    /// Gives some work an engine, and then removes all that was started, also after an error or a panic.
    ///
    /// # Errors
    ///
    /// That of the work, or else the failure to make the engine or to remove its app.
    pub async fn run<T, E: From<ProjectError>>(
        &self,
        work: impl AsyncFnOnce(Engine) -> Result<T, E>,
    ) -> Result<T, E> {
        let engine = self.engine().await?;
        let runtime = engine.runtime().clone();
        let outcome = AssertUnwindSafe(work(engine)).catch_unwind().await;
        let removed = runtime.shutdown().await;
        let done = outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
        removed.map(|()| done).map_err(|error| ProjectError::from(error).into())
    }

    /// Checks the configuration against the app, which starts nothing.
    pub async fn engine(&self) -> Result<Engine, ProjectError> {
        let Self { config, directory, app_directory, .. } = self;
        let files = match (self.runner, config.kubernetes()) {
            (Runner::Compose, _) => &config.app().compose[..],
            (Runner::Kubernetes, Some(cluster)) => &cluster.manifests,
            _ => &[],
        };
        let missing = files.iter().filter(|file| !app_directory.join(&file.value).exists());
        let mut problems: Vec<Problem> = missing.map(|file| no_such_file(file, app_directory)).collect();
        if self.runner == Runner::Kubernetes && config.kubernetes().is_some_and(|it| it.namespace.is_some()) {
            problems.extend(attached::problems(config));
        }
        let testers =
            config.operations().iter().filter(|it| it.action.is_tests()).filter_map(|it| it.action.service());
        problems.extend(testers.filter(|_| self.runner == Runner::Process).map(|service| {
            Problem::new(&service.span, "beside plain processes, tests run on this machine")
                .help("remove `service`")
        }));
        if !problems.is_empty() {
            return Err(config.source().error(problems).into());
        }
        let runtime = runtime_for(config, app_directory, self.runner).await?;
        let runtime = self.adapters.iter().cloned().fold(runtime, with_adapter);

        let kept = Self::kept_secrets(directory)?;
        let variable = |name: &str| match name.rsplit_once('.') {
            Some((service, name)) => runtime.variable(service, name),
            None => std::env::var(name).ok().or_else(|| kept.get(name).cloned()),
        };
        let mut workload = Workload::new(config.clone(), runtime.services(), variable)?;
        workload.directory.clone_from(directory);
        self.collectors.iter().for_each(|(name, it)| workload.register_collector(name, it.clone()));
        if config.operations().iter().any(|it| it.action.is_tests() && it.action.service().is_none()) {
            Outsider::secrets(directory).iter().for_each(|secret| workload.keep_secret(secret));
        }
        if let Some(file) = &config.app().tls_ca {
            let pem =
                read_file(directory.join(&file.value), LARGEST_FILE).map_err(|error| match error.kind() {
                    ErrorKind::NotFound => no_such_file(file, directory),
                    _ => Problem::new(&file.span, format!("could not read {}: {error}", file.value)),
                });
            workload.trust(&pem.map_err(|problem| config.source().error(vec![problem]))?)?;
        }
        let engine = Engine::new(workload, runtime);
        engine.check_kinds()?;
        Ok(engine)
    }
}

impl std::fmt::Debug for Project {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Project").field("config", &self.config.source().name).finish_non_exhaustive()
    }
}

fn no_such_file(file: &Located<String>, directory: &Path) -> Problem {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let names: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    let problem =
        Problem::new(&file.span, format!("there is no file {}", directory.join(&file.value).display()));
    match closest(file, names.iter().map(String::as_str)) {
        Some(meant) => problem.help(format!("did you mean `{meant}`?")),
        None => problem.help("the path starts at the folder of this file"),
    }
}

//! The user's configuration and the Compose project that it names.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ordeal_core::config::{ConfigError, Located, Problem};
use ordeal_core::{Config, RunResult, decode_text};
use ordeal_engine::{Engine, Workload};
use ordeal_faults::Runtime;
use ordeal_faults::compose::{self, ComposeOptions, ComposeRuntime};
use ordeal_trace::RegressionStore;

use crate::console::Console;
use crate::error::{Error, Result};
use crate::worktree;

/// A configuration that has been read.
#[derive(Debug)]
pub(crate) struct Project {
    pub(crate) config: Config,
    pub(crate) path: PathBuf,
}

/// A project that has been checked against its Compose files.
pub(crate) struct Resolved {
    pub(crate) workload: Workload,
    pub(crate) compose: compose::Project,
}

/// The folder that a configuration is in. It is empty for the working directory, to keep paths short.
pub(crate) fn directory_of(config: &Path) -> &Path {
    config.parent().unwrap_or(Path::new(""))
}

impl Project {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let bytes = std::fs::read(path).map_err(|error| {
            Error::Usage(match error.kind() {
                ErrorKind::NotFound => format!("there is no {name}; write one, or name another file with -c"),
                ErrorKind::IsADirectory => format!(
                    "{name} is a folder; -c takes the file, such as {}",
                    path.join("ordeal.toml").display()
                ),
                _ => format!("could not read {name}: {error}"),
            })
        })?;
        let text = decode_text(&bytes).map_err(|problem| Error::Usage(format!("{name}: {problem}")))?;
        Ok(Self { config: Config::parse(&name.to_string(), &text)?, path: path.to_owned() })
    }

    pub(crate) fn directory(&self) -> &Path {
        Some(directory_of(&self.path)).filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    pub(crate) fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn regressions(&self) -> Result<RegressionStore> {
        let repository =
            worktree::repository_of(self.directory()).unwrap_or_else(|| self.directory().to_owned());
        Ok(RegressionStore::open(directory_of(&self.path), &repository)?)
    }

    /// The start of a command line that uses this configuration.
    pub(crate) fn command(&self, rest: &str) -> String {
        let path = self.path.display().to_string();
        match path.as_str() {
            "ordeal.toml" => format!("ordeal {rest}"),
            _ => format!("ordeal {rest} -c {}", shlex::try_quote(&path).unwrap_or_default()),
        }
    }

    /// Checks the configuration against the app in `directory`, which starts nothing.
    pub(crate) async fn resolve(&self, directory: &Path) -> Result<Resolved> {
        let app = &self.config.app;
        let missing = app.compose.iter().filter(|file| !directory.join(&file.value).is_file());
        let problems: Vec<Problem> = missing.map(|file| no_such_file(file, directory)).collect();
        if !problems.is_empty() {
            return Err(self.config.source.error(problems).into());
        }
        let mut options = ComposeOptions::new(directory);
        options.files = app.compose.iter().map(|file| PathBuf::from(&file.value)).collect();
        options.profiles = app.profiles.clone();
        options.start_within = app.start_within;
        options.opentelemetry = app.opentelemetry;
        let compose = compose::Project::resolve(options).await?;

        let mut workload =
            Workload::new(self.config.clone(), compose.services(), |name| std::env::var(name).ok())?;
        compose.secrets().iter().for_each(|secret| workload.keep_secret(secret));
        if let Some(file) = &app.tls_ca {
            let pem = std::fs::read(self.directory().join(&file.value));
            workload.trust(
                &pem.map_err(|_| self.config.source.error(vec![no_such_file(file, self.directory())]))?,
            )?;
        }
        Ok(Resolved { workload, compose })
    }
}

fn no_such_file(file: &Located<String>, directory: &Path) -> Problem {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let names: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    let problem =
        Problem::new(&file.span, format!("there is no file {}", directory.join(&file.value).display()));
    match ordeal_core::config::closest(file, names.iter().map(String::as_str)) {
        Some(meant) => problem.help(format!("did you mean `{meant}`?")),
        None => problem.help("the path starts at the folder of this file"),
    }
}

impl Resolved {
    /// Does some work with an engine, and then removes all that it started, also after a signal.
    pub(crate) async fn run(
        self,
        console: Console,
        traces: &Path,
        work: impl AsyncFnOnce(&Engine) -> std::result::Result<RunResult, ConfigError>,
    ) -> Result<(RunResult, Engine)> {
        let runtime = Arc::new(ComposeRuntime::connect(self.compose).await?);
        let engine = Engine::new(self.workload, runtime.clone())
            .with_traces(traces)
            .with_progress(move |progress| console.progress(progress));
        let ended = tokio::select! {
            biased;
            signal = signal() => Err(Error::Signalled(signal)),
            result = work(&engine) => result.map_err(Error::from),
        };
        let removed = tokio::select! {
            removed = runtime.shutdown() => removed.map_err(|error| error.to_string()),
            signal = signal() => {
                console.warn("stopped before all was removed; `ordeal clean` removes the rest");
                return Err(Error::Signalled(signal));
            }
        };
        if let Err(cause) = removed {
            console.warn(&format!("warning: {cause}; `ordeal clean` removes what is left"));
        }
        Ok((ended?, engine))
    }
}

/// Waits for a request to stop, and gives the signal's number.
#[cfg(unix)]
async fn signal() -> u8 {
    use tokio::signal::unix::{SignalKind, signal};
    let receive = async |kind: SignalKind| match signal(kind) {
        Ok(mut signals) => drop(signals.recv().await),
        Err(_) => std::future::pending().await,
    };
    tokio::select! {
        () = receive(SignalKind::hangup()) => 1,
        () = receive(SignalKind::interrupt()) => 2,
        () = receive(SignalKind::terminate()) => 15,
    }
}

#[cfg(not(unix))]
async fn signal() -> u8 {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending::<()>().await;
    }
    2
}

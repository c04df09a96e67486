//! The user's configuration, and what lies beside it.

use std::path::{Path, PathBuf};

use ordeal_core::Config;
use ordeal_core::config::Runner;
use ordeal_engine::{Engine, Regression};
use ordeal_python::{Settings, files};

use crate::arguments::Arguments;
use crate::console::Console;
use crate::error::{Error, Result};
use crate::imported;
use crate::runs::{Runs, directory_of};

/// A configuration that has been read.
#[derive(Clone, Debug)]
pub(crate) struct Project {
    pub(crate) inner: ordeal_engine::Project,
    pub(crate) path: PathBuf,
    /// The runner, if the command line chose it.
    runner: Option<Runner>,
    pub(crate) notes: Vec<String>,
}

impl Project {
    pub(crate) async fn read(arguments: &Arguments) -> Result<Self> {
        let path = &arguments.config;
        let text = ordeal_engine::Project::read_text(path).map_err(|error| match path.exists() {
            true => error.into(),
            false => Error::Usage(format!(
                "{error}; `ordeal learn` or `ordeal init` writes one, and -c names another file"
            )),
        })?;
        let project = match Settings::parse(&text) {
            None => Self::new(Config::parse(&path.display().to_string(), &text)?, directory_of(path), path),
            Some(settings) => {
                Self::lowered(&files::named(path, settings)?, directory_of(path), path, path).await?
            }
        };
        let inner = project.inner.clone().with_runner(arguments.runner.unwrap_or(project.inner.runner()));
        Ok(Self { inner, runner: arguments.runner, ..project }.with_waits(arguments))
    }

    pub(crate) fn with_waits(self, arguments: &Arguments) -> Self {
        Self { inner: self.inner.with_waits(arguments.watch, arguments.max_hold), ..self }
    }

    pub(crate) fn new(config: Config, directory: &Path, path: &Path) -> Self {
        Self {
            inner: ordeal_engine::Project::new(config, directory).with_file(path),
            path: path.to_owned(),
            runner: None,
            notes: Vec::new(),
        }
    }

    /// From settings of the Python tool that were read from `source`.
    pub(crate) async fn lowered(
        settings: &Settings,
        directory: &Path,
        source: &Path,
        path: &Path,
    ) -> Result<Self> {
        let text = imported::native_text(settings, directory, source).await?;
        let config = Config::parse(&format!("{} (as `ordeal convert` prints it)", source.display()), &text)?;
        Ok(Self { notes: settings.note().into_iter().collect(), ..Self::new(config, directory, path) })
    }

    pub(crate) fn config(&self) -> &Config {
        self.inner.config()
    }

    pub(crate) fn directory(&self) -> &Path {
        self.inner.directory()
    }

    pub(crate) fn regressions(&self) -> Result<Vec<Regression>> {
        // The operations of a file of the Python tool are known only once Compose has been asked.
        Ok(self.inner.regressions_among(|text| Settings::parse(text).is_some())?)
    }

    /// A command line that uses this configuration.
    pub(crate) fn command(&self, rest: &str) -> String {
        let path = self.path.display().to_string();
        let config =
            (path != "ordeal.toml").then(|| format!(" -c {}", shlex::try_quote(&path).unwrap_or_default()));
        let runner = self
            .runner
            .filter(|runner| *runner != self.config().runner())
            .map(|runner| format!(" --runner {runner}"));
        format!("ordeal {rest}{}{}", config.unwrap_or_default(), runner.unwrap_or_default())
    }

    /// Checks the configuration against the app, which starts nothing.
    pub(crate) async fn engine(&self) -> Result<Engine> {
        self.inner.engine().await.map_err(Error::from)
    }

    /// Gives an engine a new folder for its traces, and the console for its progress.
    pub(crate) fn equip(&self, engine: Engine, console: Console) -> Result<(Engine, PathBuf)> {
        let runs = Runs::beside(&self.path);
        if let Some(removal) = runs.prune() {
            console.progress(&ordeal_engine::Progress::Stage(removal));
        }
        let folder = runs.create()?;
        Ok((engine.with_traces(&folder).with_progress(move |progress| console.progress(progress)), folder))
    }
}

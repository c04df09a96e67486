//! The Compose program, which resolves the model and builds and pulls images.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use ordeal_core::limit::size_text;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{ComposeOptions, legacy};
use crate::RuntimeError;
use crate::output::{MAX_OUTPUT_BYTES, read};

const OVERRIDE: &str = "ORDEAL_COMPOSE";
/// For the commands that only read files.
const ANSWERS_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub(super) struct Compose {
    program: OsString,
    leading: Vec<String>,
    /// Version 1, which prints YAML and knows fewer options.
    legacy: bool,
    pub(super) version: String,
}

/// What Compose made of the project. Every `$` in the document is doubled.
#[derive(Clone)]
pub(super) struct Resolved {
    pub(super) document: Value,
    /// The variables that secrets and configs may be taken from.
    pub(super) variables: HashMap<String, String>,
}

impl Compose {
    pub(super) async fn find() -> Result<Self, RuntimeError> {
        if let Some(chosen) = std::env::var(OVERRIDE).ok().filter(|chosen| !chosen.is_empty()) {
            let words = match std::path::absolute(&chosen) {
                Ok(path) if path.is_file() => vec![path.to_string_lossy().into_owned()],
                _ => shlex::split(&chosen).unwrap_or_default(),
            };
            return Self::probe(&words).await?.ok_or_else(|| {
                RuntimeError::Unavailable(format!(
                    "{OVERRIDE} is `{chosen}`, which does not run as Docker Compose; correct or unset it"
                ))
            });
        }
        for words in [&["docker", "compose"][..], &["docker-compose"]] {
            if let Some(compose) = Self::probe(words).await? {
                return Ok(compose);
            }
        }
        Err(RuntimeError::Unavailable(format!(
            "neither `docker compose` nor `docker-compose` runs here; install Docker Compose, \
             or name the program in {OVERRIDE}"
        )))
    }

    async fn probe(words: &[impl AsRef<str>]) -> Result<Option<Self>, RuntimeError> {
        let Some((program, leading)) = words.split_first() else { return Ok(None) };
        let leading = leading.iter().map(|word| word.as_ref().to_owned()).collect();
        let compose =
            Self { program: program.as_ref().into(), leading, legacy: false, version: String::new() };
        let mut command = compose.command();
        command.args(["version", "--short"]);
        let output = output("version", command).await?.ok().filter(|output| output.status.success());
        let version = output.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
        Ok(version.map(|version| Self { legacy: version.starts_with("1."), version, ..compose }))
    }

    pub(super) fn is_legacy(&self) -> bool {
        self.legacy
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.leading).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub(super) async fn resolve(&self, options: &ComposeOptions) -> Result<Resolved, RuntimeError> {
        if let Some(file) = options.files.iter().find(|file| !options.directory.join(file).is_file()) {
            let path = options.directory.join(file);
            return Err(RuntimeError::Invalid(format!("the Compose file {} does not exist", path.display())));
        }
        let mut variables: HashMap<_, _> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        if self.legacy {
            let printed = self.config(options, &[]).await?;
            let document = legacy::document(&printed, &project_directory(options), &options.profiles)?;
            return Ok(Resolved { document, variables });
        }
        let printed = self.config(options, &["--format", "json"]).await?;
        let document: Value = serde_json::from_str(&printed)
            .map_err(|cause| RuntimeError::failed("read what Compose printed", cause))?;
        let unset: Vec<&str> = ["secrets", "configs"]
            .iter()
            .filter_map(|section| document[section].as_object())
            .flat_map(|entries| entries.values())
            .filter_map(|entry| entry["environment"].as_str())
            .filter(|name| !variables.contains_key(*name))
            .collect();
        if !unset.is_empty() {
            variables.extend(self.dotenv(options, &unset).await?);
        }
        Ok(Resolved { document, variables })
    }

    /// What `.env` gives these variables. Compose before 2.27 cannot list them, but fills them in for a service.
    async fn dotenv(
        &self,
        options: &ComposeOptions,
        names: &[&str],
    ) -> Result<Vec<(String, String)>, RuntimeError> {
        let asked: serde_json::Map<_, _> =
            names.iter().map(|name| ((*name).to_owned(), Value::Null)).collect();
        let file = temporary_file(
            &json!({ "services": { "ask": { "image": "none", "environment": asked } } }).to_string(),
        )?;
        let mut command = self.on_file(options, &file);
        command.args(["config", "--format=json"]);
        let printed = output("config", command).await?.map(|it| it.stdout).unwrap_or_default();
        let document: Value = serde_json::from_slice(&printed).unwrap_or_default();
        let given = document["services"]["ask"]["environment"].as_object().into_iter().flatten();
        Ok(given
            .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.replace("$$", "$"))))
            .collect())
    }

    /// Compose, on a file of Ordeal's in the user's project.
    pub(super) fn on_file(&self, options: &ComposeOptions, file: &Path) -> Command {
        let (directory, mut command) = (project_directory(options), self.command());
        command.current_dir(&directory).arg("--project-directory").arg(&directory).arg("--file").arg(file);
        // One name for all runs, since it becomes a label of the image and so a part of the cache key.
        command.arg("--project-name=ordeal-build");
        command
    }

    async fn config(&self, options: &ComposeOptions, flags: &[&str]) -> Result<String, RuntimeError> {
        let mut command = self.command();
        command.current_dir(&options.directory);
        for file in &options.files {
            command.arg("--file").arg(options.directory.join(file));
        }
        command.args(options.profiles.iter().map(|profile| format!("--profile={profile}")));
        // Compose refuses a directory from whose name no project name can be made.
        if default_project_name(&project_directory(options)).is_empty() {
            command.arg("--project-name=app");
        }
        command.arg("config").args(flags);
        let output = output("config", command).await?;
        let output =
            output.map_err(|cause| RuntimeError::Unavailable(format!("could not run Compose: {cause}")))?;
        if !output.status.success() {
            return Err(RuntimeError::Invalid(format!(
                "Compose rejects the project in {}:\n{}",
                options.directory.display(),
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

pub(super) fn temporary_file(content: &str) -> Result<tempfile::TempPath, RuntimeError> {
    let written = tempfile::NamedTempFile::with_prefix("ordeal-").and_then(|file| {
        std::fs::write(&file, content)?;
        Ok(file.into_temp_path())
    });
    written.map_err(|cause| RuntimeError::failed("write a temporary file", cause))
}

/// Runs Compose within the limits. The inner error says that it could not be run at all.
pub(super) async fn output(
    verb: &str,
    mut command: Command,
) -> Result<std::io::Result<Output>, RuntimeError> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    // `docker` runs Compose as a child, which has to end too.
    #[cfg(unix)]
    let started = crate::group::Group::start(&mut command);
    #[cfg(not(unix))]
    let started = command.spawn().map(|child| ((), child));
    let (_group, mut child) = match started {
        Ok(started) => started,
        Err(cause) => return Ok(Err(cause)),
    };
    let run = async {
        let (stdout, stderr) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
        Ok(child.wait().await.map(|status| Output { status, stdout, stderr }))
    };
    let problem = match tokio::time::timeout(ANSWERS_WITHIN, run).await {
        Ok(Ok(output)) => return Ok(output),
        Ok(Err(())) => format!("printed over {}", size_text(MAX_OUTPUT_BYTES)),
        Err(_) => format!("did not end within {ANSWERS_WITHIN:?}"),
    };
    Err(RuntimeError::Unavailable(format!(
        "`docker compose {verb}` {problem}, and was stopped; run it yourself to see what it does"
    )))
}

/// The directory of the first file, where Compose looks for `.env`.
pub(super) fn project_directory(options: &ComposeOptions) -> PathBuf {
    let first = options.files.first().map(|file| options.directory.join(file));
    let directory = first.and_then(|file| file.parent()?.canonicalize().ok());
    directory.unwrap_or_else(|| options.directory.clone())
}

pub(super) fn default_project_name(directory: &Path) -> String {
    let name = directory.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.replace(|c: char| !(c.is_ascii_alphanumeric() || c == '-' || c == '_'), "");
    name.trim_start_matches(['-', '_']).to_owned()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_compose_that_hangs_is_stopped() {
        let leading = ["-c", "sleep 1000; :"].map(str::to_owned).into();
        let compose = Compose { program: "sh".into(), leading, legacy: false, version: String::new() };
        let error = compose.config(&ComposeOptions::new("."), &[]).await.unwrap_err().to_string();
        assert!(error.starts_with("`docker compose config` did not end within 60s"), "{error}");
    }
}

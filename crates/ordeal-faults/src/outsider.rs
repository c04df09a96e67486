//! The user's commands on this machine: that of `ordeal observe`, and tests.

use std::path::Path;
use std::time::Duration;

use ordeal_secrets::Secrets;
use rustix::process::Signal;
use tokio::process::Child;

use crate::group::{self, Group};
use crate::secrets::look_under;
use crate::{App, CommandOutput, PauseGuard, RuntimeError};

const OUTSIDER_ENDS_WITHIN: Duration = Duration::from_secs(10);

/// Another tool's command, which damages an app as it sees fit.
pub struct Outsider {
    words: Vec<String>,
    within: Duration,
    running: tokio::sync::Mutex<Option<(Group, Child, Option<PauseGuard>)>>,
}

impl Outsider {
    /// A program and its arguments, and how long it may run.
    pub fn new(words: Vec<String>, within: Duration) -> Self {
        Self { words, within, running: Default::default() }
    }

    /// Runs it to its end, with the app's whereabouts in its environment and all its output on this
    /// process's standard error. Returns its exit code.
    pub async fn run(&self, app: &dyn App) -> Result<i64, RuntimeError> {
        self.run_guarded(app.whereabouts(), Some(app.guard_pauses()?)).await
    }

    /// The same for a command that only uses the app, at the addresses in these variables.
    pub async fn run_with(&self, variables: Vec<(String, String)>) -> Result<i64, RuntimeError> {
        self.run_guarded(variables, None).await
    }

    /// The secrets that a command in this folder is given: those of the environment, and of files such as `.env`.
    pub fn secrets(directory: &Path) -> Vec<String> {
        let mut secrets = Secrets::default();
        look_under(&mut secrets, &Path::new(".").join(directory));
        for (name, value) in std::env::vars_os() {
            secrets.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
        }
        secrets.longest_first()
    }

    /// Runs a command in a folder, and keeps what it prints. All that it has started ends with it, or with the future.
    pub async fn capture(
        words: &[String],
        directory: &Path,
        variables: &[(String, String)],
    ) -> std::io::Result<CommandOutput> {
        let (stdout, stderr) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
        let mut command = group::command(words);
        command.current_dir(directory).envs(variables.iter().cloned());
        let (_group, mut child) = Group::start(command.stdout(stdout.reopen()?).stderr(stderr.reopen()?))?;
        let mut output = CommandOutput::default();
        output.exit_code = Some(group::exit_code(child.wait().await?));
        let read = |file| ordeal_core::limit::read_file(file, crate::output::MAX_OUTPUT_BYTES);
        (output.stdout, output.stderr) = (read(stdout.path())?, read(stderr.path())?);
        Ok(output)
    }

    async fn run_guarded(
        &self,
        variables: impl IntoIterator<Item = (String, String)>,
        guard: Option<PauseGuard>,
    ) -> Result<i64, RuntimeError> {
        let mut command = group::command(&self.words);
        command.envs(variables).envs(guard.iter().flat_map(PauseGuard::variables)).stdout(std::io::stderr());
        let action = format!("run `{}`", self.words.first().map_or("", |it| it));
        let cannot = |cause| RuntimeError::failed(&action, cause);
        let mut running = self.running.lock().await;
        let (group, child) = Group::start(&mut command).map_err(cannot)?;
        let (_, child, guard) = running.insert((group, child, guard));
        if let Ok(status) = tokio::time::timeout(self.within, child.wait()).await {
            guard.iter_mut().for_each(PauseGuard::command_ended);
            return status.map(group::exit_code).map_err(cannot);
        }
        drop(running);
        self.end().await;
        let within = humantime::format_duration(self.within);
        let cause =
            format!("it did not end within {within}, and was stopped; a higher `max_time` gives it longer");
        Err(RuntimeError::failed(action, cause))
    }

    /// Ends what is left of it: SIGTERM, so that it can undo its damage, and SIGKILL ten seconds later.
    pub async fn end(&self) {
        if let Some((group, mut child, _guard)) = self.running.lock().await.take() {
            group.signal(Signal::TERM);
            // A wrapper may end at once, while the tool inside it still cleans up.
            let ended = async { tokio::join!(child.wait(), group.emptied()) };
            let _ = tokio::time::timeout(OUTSIDER_ENDS_WITHIN, ended).await;
        }
    }
}

//! An older version of the user's repository, checked out beside it for a while.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use ordeal_trace::repository_of;
use tempfile::TempDir;

use crate::error::{Error, Result};

/// A checkout may have to fetch what a partial clone lacks.
const GIT_WITHIN: Duration = Duration::from_secs(600);

pub(crate) struct Worktree {
    repository: PathBuf,
    root: PathBuf,
    /// The configuration's folder in the old version.
    pub(crate) directory: PathBuf,
    pub(crate) commit: String,
    _parent: TempDir,
}

impl Worktree {
    pub(crate) fn check_out(directory: &Path, reference: &str) -> Result<Self> {
        let repository = repository_of(directory).ok_or_else(|| {
            Error::Usage(format!("--before needs a Git repository, and {} is in none; run `ordeal verify` on each version instead", directory.display()))
        })?;
        let commit = git(
            &repository,
            ["rev-parse", "--verify", "--end-of-options", &format!("{reference}^{{commit}}")],
        );
        let commit = commit.map_err(|error| match error {
            Error::Usage(_) => Error::Usage(format!(
                "`{reference}` names no commit here; in a shallow clone, fetch it first"
            )),
            other => other,
        })?;
        let trouble =
            |error: std::io::Error| Error::Trouble(format!("could not check out {reference}: {error}"));
        let mut builder = tempfile::Builder::new();
        // It gets copies of the `.env` files.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let parent = builder.prefix("ordeal-before-").tempdir().map_err(trouble)?;
        // Compose names things after the folder, so it keeps its name.
        let root = parent.path().join(repository.file_name().unwrap_or(OsStr::new("app")));
        let add = ["-c", "core.hooksPath=/dev/null", "worktree", "add", "--detach"].map(OsStr::new);
        git(&repository, add.into_iter().chain([root.as_os_str(), OsStr::new(&commit)]))?;

        let present = directory.canonicalize().map_err(trouble)?;
        let below = present.strip_prefix(&repository).unwrap_or(Path::new("")).to_owned();
        let worktree = Self { repository, directory: root.join(&below), root, commit, _parent: parent };
        if !worktree.directory.is_dir() {
            return Err(Error::Usage(format!("{reference} has no folder {}", below.display())));
        }
        worktree.copy_env_files()?;
        Ok(worktree)
    }

    /// The app needs its `.env` files to start, and they are seldom committed.
    fn copy_env_files(&self) -> Result<()> {
        let patterns = [":(glob)**/.env", ":(glob)**/.env.*", ":(glob)**/*.env"];
        let untracked =
            git(&self.repository, ["ls-files", "-z", "--others", "--"].into_iter().chain(patterns))?;
        for file in untracked.split('\0').filter(|file| !file.is_empty()) {
            let copy = self.root.join(file);
            if copy.symlink_metadata().is_err() && copy.parent().is_some_and(Path::is_dir) {
                std::fs::copy(self.repository.join(file), copy).map_err(|error| {
                    Error::Trouble(format!("could not copy {file} to the old version: {error}"))
                })?;
            }
        }
        Ok(())
    }
}

impl Drop for Worktree {
    fn drop(&mut self) {
        // The folder goes in any case, and Git forgets a worktree without one in time.
        let _ = git(
            &self.repository,
            ["worktree", "remove", "--force"].map(OsStr::new).into_iter().chain([self.root.as_os_str()]),
        );
    }
}

fn git(repository: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
    // Inside a Git hook these would point the new worktree at the user's own index.
    let mut command = Command::new("git");
    command.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE").env_remove("GIT_WORK_TREE");
    let output = output(command.current_dir(repository).args(arguments), GIT_WITHIN);
    let output =
        output.map_err(|error| Error::Trouble(format!("could not run git: {error}; --before needs it")))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(Error::Usage(format!("git: {}", text(&output.stderr))))
    }
}

fn output(command: &mut Command, within: Duration) -> std::io::Result<Output> {
    // Files, since a pipe that nobody reads meanwhile would fill up.
    let (stdout, stderr) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
    let mut child = command.stdin(Stdio::null()).stdout(stdout.reopen()?).stderr(stderr.reopen()?).spawn()?;
    let deadline = Instant::now() + within;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(Output { status, stdout: std::fs::read(&stdout)?, stderr: std::fs::read(&stderr)? });
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    child.kill().and_then(|()| child.wait())?;
    Err(std::io::Error::other(format!("it did not end within {within:?}")))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_command_that_hangs_is_stopped() {
        let error = output(Command::new("sleep").arg("1000"), Duration::from_millis(10)).unwrap_err();
        assert_eq!(error.to_string(), "it did not end within 10ms");
    }
}

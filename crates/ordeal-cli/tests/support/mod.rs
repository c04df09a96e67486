//! A user's folder, and `ordeal` run in it.
#![allow(dead_code, reason = "each test target uses a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value as Json;
use tempfile::TempDir;

pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    pub(crate) variant: &'static str,
    pub(crate) parent: TempDir,
}

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Where `ordeal` and the fixtures' programs were built.
pub(crate) fn programs() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_ordeal")).parent().unwrap()
}

pub(crate) fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_name().to_str().unwrap() {
            ".ordeal" | "__pycache__" | "src" | "tests" => {}
            name if entry.path().is_dir() => copy(&entry.path(), &to.join(name)),
            name => drop(fs::copy(entry.path(), to.join(name)).unwrap()),
        }
    }
}

impl Folder {
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let parent = tempfile::tempdir().unwrap();
        let folder = Self { path: parent.path().join("my äpp"), variant: "", parent };
        fs::create_dir(&folder.path).unwrap();
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    /// A copy of a folder of `fixtures`.
    pub(crate) fn of(fixture: &str, variant: &'static str) -> Self {
        let (folder, fixtures) = (Self { variant, ..Self::with(&[]) }, repository().join("fixtures"));
        copy(&fixtures.join(fixture), &folder.path);
        copy(&fixtures.join("defects/common"), &folder.parent.path().join("common"));
        folder
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path.join(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path.join(name), text).unwrap();
    }

    pub(crate) fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{name} lacks {from}");
        self.write(name, &self.read(name).replace(from, to));
    }

    pub(crate) fn append(&self, name: &str, text: &str) {
        self.write(name, &format!("{}\n{text}\n", self.read(name)));
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ordeal"));
        // The usual waits would make each run take minutes. A test of them names its own.
        if !arguments.contains(&"--watch") {
            command.args(["--watch", "1s", "--max-hold", "3s"]);
        }
        command.args(arguments).current_dir(&self.path).env("VARIANT", self.variant);
        let rest = std::env::var_os("PATH").unwrap();
        command.env(
            "PATH",
            std::env::join_paths([programs().to_owned()].into_iter().chain(std::env::split_paths(&rest)))
                .unwrap(),
        );
        command
    }

    /// Everything that it printed.
    #[track_caller]
    pub(crate) fn text(&self, arguments: &[&str], exit_code: i32) -> String {
        let (stdout, stderr) = run(&mut self.command(arguments), exit_code);
        stdout + &stderr
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &[&str], exit_code: i32) -> Json {
        let result: Json =
            serde_json::from_str(&run(self.command(arguments).arg("--json"), exit_code).0).unwrap();
        assert!(
            result["schema"] == 1 && result["findings"].is_array() && result["coverage"].is_array(),
            "{result}"
        );
        result
    }
}

#[track_caller]
pub(crate) fn run(command: &mut Command, exit_code: i32) -> (String, String) {
    let output = command.output().unwrap();
    let (stdout, stderr) =
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert_eq!(output.status.code(), Some(exit_code), "{command:?}\n{stderr}\n{stdout:.6000}");
    (stdout, stderr)
}

#[track_caller]
pub(crate) fn assert_says(text: &str, parts: &[&str]) {
    // A long line is wrapped.
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let has = |part: &str| text.contains(part) || part.trim() == part && words(text).contains(&words(part));
    parts.iter().for_each(|part| assert!(has(part), "`{part}` is not in:\n{text}"));
}

/// Runs `ordeal clean`. An engine that has miscounted some other run's network keeps that until it is restarted.
#[track_caller]
pub(crate) fn clean(command: &mut Command) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() || said.contains("counts endpoints"), "{said}");
}

//! `.ordeal/runs`, where each run keeps its traces and its result.

mod prune;
mod resume;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use ordeal_core::RunResult;
use ordeal_core::config::closest;
use ordeal_core::limit::{MIB, read_file};
use serde_json::value::RawValue;

use crate::error::{Error, Result};
pub(crate) use resume::note_files;

const RUN_TRACE: &str = "run.trace";
pub(crate) const RESULT: &str = "result.json";
pub(crate) const REPORT: &str = "report.html";
const LARGEST_RESULT: u64 = 256 * MIB;

pub(crate) struct Runs {
    root: PathBuf,
}

impl Runs {
    pub(crate) fn beside(config: &Path) -> Self {
        Self { root: directory_of(config).join(".ordeal") }
    }

    /// A new folder that only the user can enter, named so that later runs sort later.
    pub(crate) fn create(&self) -> Result<PathBuf> {
        let now = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
        let create = || {
            for folder in [self.root.clone(), self.root.join("runs")] {
                private_folder().recursive(true).create(&folder)?;
                close_to_others(&folder);
            }
            let mut number = 0;
            loop {
                number += 1;
                let folder = self.root.join("runs").join(format!("{now}-{number}"));
                match private_folder().create(&folder) {
                    Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                    created => return created.map(|()| folder),
                }
            }
        };
        let folder = create().map_err(|error| {
            Error::Trouble(format!("could not write under {}: {error}", self.root.display()))
        })?;
        // This replaces a link that came with a checkout, where writing would follow it.
        let ignore = self.root.join(".gitignore");
        if ignore.is_symlink() || !read_file(&ignore, 2).is_ok_and(|text| text == b"*\n") {
            ordeal_trace::write_with_access(&ignore, b"*\n", ordeal_trace::Access::Private)?;
        }
        Ok(folder)
    }

    /// Removes old runs, and says so if it did.
    pub(crate) fn prune(&self) -> Option<String> {
        let removed = prune::prune(self.newest_first());
        let (latest, more) = (removed.first()?.display(), removed.len() - 1);
        let more = if more > 0 { format!(" and {more} older") } else { String::new() };
        Some(format!("removed the old run {latest}{more}; the latest trace of each finding stays"))
    }

    /// The result that a path, a run's folder or a finding's id stands for; by default the latest run's.
    pub(crate) fn result(&self, name: Option<&str>) -> Result<PathBuf> {
        let latest = self.newest_first().into_iter().map(|run| run.join(RESULT)).find(|it| it.is_file());
        match (name.map(Path::new), latest) {
            (Some(path), _) if path.is_dir() => Ok(path.join(RESULT)),
            (Some(path), _) if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) => {
                Ok(path.to_owned())
            }
            (None, Some(latest)) => Ok(latest),
            _ => self.trace(name).map(|trace| trace.with_file_name(RESULT)),
        }
    }

    fn newest_first(&self) -> Vec<PathBuf> {
        let mut folders: Vec<PathBuf> = children(&self.root.join("runs")).collect();
        // The tenth run of one second comes after the ninth.
        let order = |folder: &PathBuf| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let (time, number) = name.rsplit_once('-').unwrap_or((&name, ""));
            std::cmp::Reverse((time.to_owned(), number.parse::<u32>().ok()))
        };
        folders.sort_by_cached_key(order);
        folders
    }

    /// The trace that a path, a run's folder or a finding's id stands for; by default the latest run's.
    pub(crate) fn trace(&self, name: Option<&str>) -> Result<PathBuf> {
        let Some(name) = name else {
            let latest =
                self.newest_first().into_iter().map(|run| run.join(RUN_TRACE)).find(|it| it.is_file());
            let none =
                || format!("there is no run under {} yet; `ordeal explore` makes one", self.root.display());
            return latest.ok_or_else(|| Error::Usage(none()));
        };
        let path = Path::new(name);
        if path.exists() {
            return Ok(if path.is_dir() { path.join(RUN_TRACE) } else { path.to_owned() });
        }
        let traces: Vec<PathBuf> = self.newest_first().iter().flat_map(|run| children(run)).collect();
        let is_finding =
            |path: &&PathBuf| path.extension().is_some_and(|it| it == "trace") && !path.ends_with(RUN_TRACE);
        let findings =
            traces.iter().filter(is_finding).filter_map(|path| Some((path.file_stem()?.to_str()?, path)));
        pick(name, findings.collect(), "trace or finding").cloned()
    }
}

fn private_folder() -> fs::DirBuilder {
    #[allow(unused_mut, reason = "only Unix has modes")]
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

/// For a folder that an earlier version made. One that is a link or another user's stays as it is, since each run's
/// own folder is private.
#[cfg_attr(not(unix), allow(unused_variables))]
fn close_to_others(folder: &Path) {
    #[cfg(unix)]
    if !folder.ancestors().take(2).any(Path::is_symlink) {
        let _ = fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    }
}

pub(crate) fn read_result(path: &Path) -> Result<RunResult> {
    let refuse = |problem: &dyn std::fmt::Display| Error::Usage(format!("{}: {problem}", path.display()));
    let text =
        ordeal_core::text::decode_text(&read_file(path, LARGEST_RESULT).map_err(|error| refuse(&error))?)
            .map_err(|it| refuse(&it))?;
    // A later schema need not have this one's shape.
    let is_later = |fields: HashMap<String, &RawValue>| {
        fields
            .get("schema")
            .and_then(|it| it.get().parse::<u64>().ok())
            .is_some_and(|it| it > RunResult::SCHEMA.into())
    };
    match serde_json::from_str::<RunResult>(&text) {
        Ok(result) if result.schema == RunResult::SCHEMA => Ok(result),
        Err(error) if !serde_json::from_str(&text).is_ok_and(is_later) => {
            let problem = ordeal_trace::json_problem(&error);
            Err(refuse(&format_args!(
                "this is not the whole result of a run, as --json prints it ({problem})"
            )))
        }
        _ => Err(refuse(&"a later Ordeal wrote this result; upgrade")),
    }
}

pub(crate) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The first item with this id, or with the only id that starts so.
pub(crate) fn pick<T>(name: &str, mut items: Vec<(&str, T)>, what: &str) -> Result<T> {
    let mut ids: Vec<&str> = items.iter().map(|(id, _)| *id).collect();
    ids.sort_unstable();
    ids.dedup();
    let matching: Vec<&str> =
        ids.iter().copied().filter(|id| id.starts_with(name) && !name.is_empty()).collect();
    let chosen = if matching.len() == 1 { matching[0] } else { name };
    if let Some(index) = items.iter().position(|(id, _)| *id == chosen) {
        return Ok(items.swap_remove(index).1);
    }
    Err(Error::Usage(match (closest(name, ids.iter().copied()), &matching[..]) {
        (_, [_, ..]) => format!("`{name}` could be any of {}", matching.join(", ")),
        (Some(meant), _) => format!("there is no {what} `{name}`; did you mean `{meant}`?"),
        (None, _) if ids.is_empty() => format!("there is no {what} `{name}`"),
        (None, _) => format!("there is no {what} `{name}`; there are {}", ids.join(", ")),
    }))
}

/// The folder that a configuration is in. It is empty for the working directory, to keep paths short.
pub(crate) fn directory_of(config: &Path) -> &Path {
    config.parent().unwrap_or(Path::new(""))
}

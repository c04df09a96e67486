//! The unfinished sweep that `explore --resume` goes on with, and whether the project's files are still the same.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ordeal_core::RunResult;
use ordeal_core::limit::{MIB, read_file};
use ordeal_trace::{Access, RegressionStore};
use walkdir::WalkDir;

use super::{RESULT, Runs, read_result};
use crate::error::{Error, Result};

const FILES: &str = "files.json";
const MOST_FILES: usize = 200_000;
const NOT_THE_APPS: [&str; 4] = [".git", ".ordeal", "__pycache__", RegressionStore::FOLDER];

/// The size of each file, and when it was last changed.
type Files = BTreeMap<String, (u64, Duration)>;

fn stamp(path: &Path) -> Option<(u64, Duration)> {
    let found = path.metadata().ok().filter(|it| it.is_file())?;
    Some((found.len(), found.modified().ok()?.duration_since(UNIX_EPOCH).ok()?))
}

/// Lists the files under `directory` in the folder of an unfinished run. Those that are empty, or changed while it ran,
/// are taken for its output.
pub(crate) fn note_files(folder: &Path, directory: &Path, began: SystemTime) -> Result<()> {
    let began = began.duration_since(UNIX_EPOCH).unwrap_or_default();
    let root = Path::new(".").join(directory);
    let walk = WalkDir::new(&root)
        .into_iter()
        .filter_entry(|it| !NOT_THE_APPS.iter().any(|name| it.file_name() == *name));
    let listed = |entry: walkdir::DirEntry| {
        let stamp = stamp(entry.path()).filter(|(size, changed)| *size > 0 && *changed < began)?;
        Some((entry.path().strip_prefix(&root).ok()?.to_str()?.to_owned(), stamp))
    };
    let files: Files = walk.flatten().take(MOST_FILES).filter_map(listed).collect();
    crate::publish::write(
        &folder.join(FILES),
        &serde_json::to_string(&files).unwrap_or_default(),
        Access::Private,
    )
}

impl Runs {
    /// The latest sweep, or else why this one has to start from the beginning.
    pub(crate) fn unfinished(&self, directory: &Path) -> Result<std::result::Result<RunResult, String>> {
        let sweep = |folder: std::path::PathBuf| {
            Some((
                read_result(&folder.join(RESULT)).ok().filter(|it| it.effort.fingerprint.is_some())?,
                folder,
            ))
        };
        let Some((result, folder)) = self.newest_first().into_iter().find_map(sweep) else {
            let place = self.root.display();
            return Err(Error::Usage(format!(
                "there is no sweep under {place} that can be resumed; run without --resume"
            )));
        };
        let files = read_file(folder.join(FILES), 64 * MIB)
            .ok()
            .and_then(|it| serde_json::from_slice::<Files>(&it).ok());
        let Some(files) = files else {
            return Err(Error::Usage(
                "the latest sweep left nothing to resume; run without --resume".to_owned(),
            ));
        };
        let changed = files.iter().find(|(path, then)| stamp(&directory.join(path)) != Some(**then));
        Ok(changed.map_or(Ok(result), |(path, _)| {
            Err(format!("{path} has changed, so the sweep starts from its beginning"))
        }))
    }
}

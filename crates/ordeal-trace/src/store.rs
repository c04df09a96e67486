//! The `ordeal-regressions` folder: one file for each regression, and `manifest.json`.

use std::io::Write;
use std::path::{Component, Path, PathBuf};

use ordeal_core::{Replay, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Regression, StoreError};

const MANIFEST: &str = "manifest.json";
const MANIFEST_FORMAT: u32 = 1;

/// The regressions that stand beside a configuration.
#[derive(Clone, Debug)]
pub struct RegressionStore {
    folder: PathBuf,
    manifest: Manifest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    format: u32,
    regressions: Vec<ManifestEntry>,
}

/// One line of the manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ManifestEntry {
    /// The regression's id.
    pub id: String,
    /// Its file, relative to the manifest.
    pub path: String,
    /// The file name of the configuration that it was found with.
    pub config: String,
    /// The outcome of the last `verify --before`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<FixProof>,
}

/// How a regression fared on an old version of the app and on the version after it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FixProof {
    /// `pass` only if the old version failed and the new one passed.
    pub verdict: Verdict,
    /// The old version's commit.
    pub before_commit: String,
    /// The count on the old version.
    pub before: Replay,
    /// The count on the new one.
    pub after: Replay,
}

impl RegressionStore {
    /// The folder's name.
    pub const FOLDER: &str = "ordeal-regressions";

    /// Opens the folder in `directory`, which need not exist yet. `repository` bounds where it may lead.
    pub fn open(directory: &Path, repository: &Path) -> Result<Self, StoreError> {
        let folder = directory.join(Self::FOLDER);
        let path = folder.join(MANIFEST);
        for path in [&folder, &path].into_iter().filter(|path| path.symlink_metadata().is_ok()) {
            require_inside(path, repository)?;
        }
        let manifest = match path.exists() {
            true => read_json(&path, MANIFEST_FORMAT)?,
            false => Manifest { format: MANIFEST_FORMAT, regressions: Vec::new() },
        };
        for ManifestEntry { id, path: file, config, .. } in &manifest.regressions {
            if let Some(escape) = [file, config].into_iter().find(|path| !stays_below(path)) {
                let problem = format!(
                    "the path `{escape}` of {id} could lead outside the repository; it must be relative, with no `..`"
                );
                return Err(StoreError::invalid(&path, problem));
            }
            if folder.join(file).symlink_metadata().is_ok() {
                require_inside(&folder.join(file), repository)?;
            }
        }
        Ok(Self { folder, manifest })
    }

    /// What the manifest lists, in order of id.
    pub fn entries(&self) -> &[ManifestEntry] {
        &self.manifest.regressions
    }

    /// Regression files that the manifest does not list, as a careless merge leaves them.
    pub fn unlisted(&self) -> Vec<PathBuf> {
        let is_listed =
            |path: &Path| self.entries().iter().any(|entry| self.folder.join(&entry.path) == path);
        let files = std::fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|file| file.path());
        let mut files: Vec<PathBuf> =
            files.filter(|path| !is_listed(path) && Self::read(path).is_ok()).collect();
        files.sort();
        files
    }

    /// Reads a listed regression.
    pub fn load(&self, entry: &ManifestEntry) -> Result<Regression, StoreError> {
        let path = self.folder.join(&entry.path);
        let regression = Self::read(&path)?;
        if regression.id != entry.id {
            return Err(StoreError::invalid(
                &path,
                format!("the manifest lists it as {}, but it is {}", entry.id, regression.id),
            ));
        }
        Ok(regression)
    }

    /// Reads a regression file.
    pub fn read(path: &Path) -> Result<Regression, StoreError> {
        let regression: Regression = read_json(path, Regression::FORMAT)?;
        match regression.flaw() {
            Some(flaw) => {
                Err(StoreError::invalid(path, format!("{flaw}; restore the file, or save the finding again")))
            }
            None => Ok(regression),
        }
    }

    /// Saves a regression and lists it. One with the same id is replaced. Returns its path.
    pub fn save(
        &mut self,
        regression: &Regression,
        config: &str,
        proof: Option<FixProof>,
    ) -> Result<PathBuf, StoreError> {
        let listed = self.entries().iter().find(|entry| entry.id == regression.id);
        let file = listed.map_or_else(|| format!("{}.json", regression.id), |entry| entry.path.clone());
        let path = self.folder.join(&file);
        if !stays_below(&file) {
            return Err(StoreError::invalid(&path, "this path could lead outside the repository"));
        }
        std::fs::create_dir_all(&self.folder).map_err(StoreError::write(&self.folder))?;
        // The regression comes first, so that the manifest never names a file that is not there.
        write_json(&path, regression)?;
        let entries = &mut self.manifest.regressions;
        entries.retain(|entry| entry.id != regression.id);
        entries.push(ManifestEntry {
            id: regression.id.clone(),
            path: file,
            config: config.to_owned(),
            proof,
        });
        entries.sort_by(|first, second| first.id.cmp(&second.id));
        write_json(&self.folder.join(MANIFEST), &self.manifest)?;
        Ok(path)
    }
}

/// Backslashes and colons are refused everywhere, since the same manifest is read on Windows.
fn stays_below(path: &str) -> bool {
    !path.is_empty()
        && !path.contains(['\\', ':'])
        && Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

fn require_inside(path: &Path, repository: &Path) -> Result<(), StoreError> {
    let resolve = |path: &Path| path.canonicalize().map_err(StoreError::read(path));
    if resolve(path)?.starts_with(resolve(repository)?) {
        return Ok(());
    }
    Err(StoreError::invalid(
        path,
        "it is a link that leads outside the repository; replace it with the real thing",
    ))
}

fn read_json<T: DeserializeOwned>(path: &Path, format: u32) -> Result<T, StoreError> {
    let bytes = std::fs::read(path).map_err(StoreError::read(path))?;
    let text = ordeal_core::decode_text(&bytes).map_err(|problem| StoreError::invalid(path, problem))?;
    let invalid = |error: serde_json::Error| match text.contains("<<<<<<<") {
        true => StoreError::invalid(path, "it holds merge conflict markers; resolve the conflict"),
        false => StoreError::invalid(path, format!("{error}; restore the file from version control")),
    };
    match serde_json::from_str::<serde_json::Value>(&text).map_err(invalid)?["format"].as_u64() {
        Some(found) if found != u64::from(format) => Err(StoreError::version(path, found, format)),
        _ => serde_json::from_str(&text).map_err(invalid),
    }
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<(), StoreError> {
    let text = serde_json::to_string_pretty(value).map_err(|error| StoreError::write(path)(error.into()))?;
    write_atomically(path, format!("{text}\n").as_bytes())
}

/// Replaces a file in one step, so that a crash or a full disk leaves the old one whole.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), StoreError> {
    let write = || {
        let mut builder = tempfile::Builder::new();
        // Temporary files are private by default, and this one is meant to be shared.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(StoreError::write(path))
}

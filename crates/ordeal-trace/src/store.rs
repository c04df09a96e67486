//! The `ordeal-regressions` folder: one file for each regression, and `manifest.json`.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ordeal_core::{Replay, Verdict};
use serde::{Deserialize, Serialize};

use crate::disk::{Staged, read_json};
use crate::lock::lock;
use crate::{Regression, StoreError};

const MANIFEST: &str = "manifest.json";
const MANIFEST_FORMAT: u32 = 1;

/// The regressions that stand beside a configuration.
#[derive(Clone, Debug)]
pub struct RegressionStore {
    folder: PathBuf,
    manifest: Manifest,
    /// Held since before the manifest was read.
    lock: Option<Arc<File>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    format: u32,
    regressions: Vec<ManifestEntry>,
}

impl Manifest {
    fn read(folder: &Path) -> Result<Self, StoreError> {
        require_no_link(folder, MANIFEST)?;
        let path = folder.join(MANIFEST);
        let manifest = match path.exists() {
            true => read_json(&path, MANIFEST_FORMAT)?,
            false => Self { format: MANIFEST_FORMAT, regressions: Vec::new() },
        };
        manifest.check(folder).map(|()| manifest)
    }

    fn check(&self, folder: &Path) -> Result<(), StoreError> {
        let refuse = |problem: String| Err(StoreError::invalid(&folder.join(MANIFEST), problem));
        let mut ids = HashSet::new();
        for ManifestEntry { id, path, config, .. } in &self.regressions {
            if let Some(escape) = [path, config].into_iter().find(|path| !stays_below(path)) {
                return refuse(format!(
                    "the path `{escape}` of {id} could lead outside the repository; it must be relative, with no `..`"
                ));
            }
            if !is_json(Path::new(path)) || Path::new(path).ends_with(MANIFEST) {
                return refuse(format!("the path `{path}` of {id} must name a .json file of its own"));
            }
            if !ids.insert(id) {
                return refuse(format!("it lists {id} twice; remove one of the two"));
            }
            require_no_link(folder, path)?;
        }
        Ok(())
    }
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
        let folder = Self::folder_in(directory, repository)?;
        Ok(Self { manifest: Manifest::read(&folder)?, folder, lock: None })
    }

    /// As [`RegressionStore::open`], but makes the folder, and keeps other commands from saving until it is dropped.
    pub fn open_to_save(directory: &Path, repository: &Path) -> Result<Self, StoreError> {
        Self::locked(Self::folder_in(directory, repository)?)
    }

    fn folder_in(directory: &Path, repository: &Path) -> Result<PathBuf, StoreError> {
        let folder = directory.join(Self::FOLDER);
        if folder.is_symlink() {
            require_inside(&folder, repository)?;
        }
        Ok(folder)
    }

    fn locked(folder: PathBuf) -> Result<Self, StoreError> {
        let held = std::fs::create_dir_all(&folder).and_then(|()| lock(&folder));
        let lock = Some(held.map_err(StoreError::write(&folder))?.into());
        Ok(Self { manifest: Manifest::read(&folder)?, folder, lock })
    }

    /// What the manifest lists, in order of id.
    pub fn entries(&self) -> &[ManifestEntry] {
        &self.manifest.regressions
    }

    /// Regression files that the manifest does not list, as a careless merge leaves them.
    pub fn unlisted(&self) -> Vec<PathBuf> {
        let listed: HashSet<PathBuf> =
            self.entries().iter().map(|entry| self.folder.join(&entry.path)).collect();
        let is_regression = |path: &Path| is_json(path) && !path.is_symlink() && Self::read(path).is_ok();
        let files = std::fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|file| file.path());
        let mut files: Vec<PathBuf> =
            files.filter(|path| !listed.contains(path) && is_regression(path)).collect();
        files.sort();
        files
    }

    /// Refuses a regression file that nothing would guard.
    pub fn require_all_listed(&self) -> Result<(), StoreError> {
        let problem = "it is not in manifest.json, so nothing would guard it; restore its line there, or delete the file";
        if self.unlisted().is_empty() {
            return Ok(());
        }
        // Another command may be between writing the file and listing it.
        let settled = self.lock.is_none().then(|| Self::locked(self.folder.clone()).ok()).flatten();
        let unlisted = settled.as_ref().unwrap_or(self).unlisted();
        unlisted.first().map_or(Ok(()), |path| Err(StoreError::invalid(path, problem)))
    }

    /// The manifest's line for a regression.
    pub fn entry(&self, id: &str) -> Option<&ManifestEntry> {
        self.entries().iter().find(|entry| entry.id == id)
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
        match flaw_in_file(&regression) {
            Some(flaw) => {
                Err(StoreError::invalid(path, format!("{flaw}; restore the file, or save the finding again")))
            }
            None => Ok(regression),
        }
    }

    /// Saves a regression and lists it. One with the same id is replaced. Returns its path.
    /// If either file cannot be written, both stay as they were. What others have saved meanwhile stays listed.
    pub fn save(
        &mut self,
        regression: &Regression,
        config: &str,
        proof: Option<FixProof>,
    ) -> Result<PathBuf, StoreError> {
        let (path, manifest) = self.listing(regression, config, proof.clone())?;
        if self.lock.is_none() {
            let mut locked = Self::locked(self.folder.clone())?;
            let saved = locked.save(regression, config, proof);
            self.manifest = locked.manifest;
            return saved;
        }
        // The regression comes first, so that the manifest never names a file that is not there.
        let staged =
            [Staged::json(&path, regression)?, Staged::json(&self.folder.join(MANIFEST), &manifest)?];
        staged.into_iter().try_for_each(Staged::commit)?;
        self.manifest = manifest;
        Ok(path)
    }

    /// Removes a regression's line, and then its file. Returns that file's path, or `None` if it was not listed.
    pub fn remove(&mut self, id: &str) -> Result<Option<PathBuf>, StoreError> {
        let mut locked = if self.lock.is_some() { self.clone() } else { Self::locked(self.folder.clone())? };
        let Some(ManifestEntry { path: file, .. }) = locked.entry(id).cloned() else { return Ok(None) };
        locked.manifest.regressions.retain(|entry| entry.id != id);
        Staged::json(&self.folder.join(MANIFEST), &locked.manifest)?.commit()?;
        self.manifest = locked.manifest;
        let path = self.folder.join(&file);
        // A careless merge may have given another line the same file.
        if path.exists() && self.entries().iter().all(|other| self.folder.join(&other.path) != path) {
            std::fs::remove_file(&path).map_err(StoreError::write(&path))?;
        }
        Ok(Some(path))
    }

    /// Where a regression belongs, and the manifest that lists it.
    fn listing(
        &self,
        regression: &Regression,
        config: &str,
        proof: Option<FixProof>,
    ) -> Result<(PathBuf, Manifest), StoreError> {
        let listed = self.entry(&regression.id);
        let file = listed.map_or_else(|| format!("{}.json", regression.id), |entry| entry.path.clone());
        let path = self.folder.join(&file);
        if let Some(flaw) = flaw_in_file(regression) {
            return Err(StoreError::invalid(&path, format!("this regression cannot be saved, since {flaw}")));
        }
        let mut manifest = self.manifest.clone();
        let entries = &mut manifest.regressions;
        entries.retain(|entry| entry.id != regression.id);
        entries.push(ManifestEntry {
            id: regression.id.clone(),
            path: file,
            config: config.to_owned(),
            proof,
        });
        entries.sort_by(|first, second| first.id.cmp(&second.id));
        manifest.check(&self.folder).map(|()| (path, manifest))
    }
}

/// The top of the Git repository that holds a folder.
pub fn repository_of(directory: &Path) -> Option<PathBuf> {
    let directory = directory.canonicalize().ok()?;
    directory.ancestors().find(|folder| folder.join(".git").exists()).map(Path::to_owned)
}

fn flaw_in_file(regression: &Regression) -> Option<&'static str> {
    let is_renamed = regression.id != regression.signature.id();
    regression.flaw().or(is_renamed.then_some("its id is not that of its signature"))
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "json")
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

/// Git stores links, so one may come with a pull request and lead anywhere.
fn require_no_link(folder: &Path, file: &str) -> Result<(), StoreError> {
    let steps = Path::new(file).ancestors().filter(|step| step.file_name().is_some());
    match steps.map(|step| folder.join(step)).find(|path| path.is_symlink()) {
        Some(link) => Err(StoreError::invalid(&link, "it is a link; replace it with the real thing")),
        None => Ok(()),
    }
}

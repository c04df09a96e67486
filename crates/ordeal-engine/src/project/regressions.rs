//! The regressions that lie beside a configuration.

use std::path::{Path, PathBuf};

use ordeal_core::{Config, Finding, RunResult};
use ordeal_trace::{Regression, RegressionStore, StoreError, repository_of};

use super::Project;
use crate::Engine;

impl Project {
    /// The saved regressions that this configuration guards, for [`Engine::verify`].
    ///
    /// # Errors
    ///
    /// The manifest or a regression is damaged, or the manifest leaves one out.
    pub fn regressions(&self) -> Result<Vec<Regression>, StoreError> {
        self.regressions_among(|_| false)
    }

    /// As [`Project::regressions`], where `is_foreign` knows the text of another tool's configuration.
    pub fn regressions_among(
        &self,
        is_foreign: impl Fn(&str) -> bool,
    ) -> Result<Vec<Regression>, StoreError> {
        let store = self.store()?;
        store.require_all_listed()?;
        let mut regressions = Vec::new();
        for entry in store.entries() {
            let regression = store.load(entry)?;
            let fits = |config: &Config| {
                regression.plan.operations().into_iter().all(|it| config.operation(it).is_some())
            };
            // Several configurations can share a folder. Renaming one, or naming just any file in the manifest,
            // must not drop a regression unseen.
            let has_other_owner = || {
                let path = self.directory.join(&entry.config);
                let is_other = path.is_file() && !path.ends_with(self.file_name());
                let Some(Ok(text)) = is_other.then(|| Self::read_text(&path)) else { return false };
                is_foreign(&text) || Config::parse("", &text).is_ok_and(|other| fits(&other))
            };
            if fits(&self.config) || !has_other_owner() {
                regressions.push(regression);
            }
        }
        Ok(regressions)
    }

    /// Saves each finding that is not accepted as a regression, and notes its path in the result.
    ///
    /// # Errors
    ///
    /// The manifest is damaged, or a file cannot be written. The other findings are saved all the same.
    pub fn save(&self, engine: &Engine, result: &mut RunResult) -> Result<(), StoreError> {
        self.save_each(engine, result, &[]).into_iter().next().map_or(Ok(()), Err)
    }

    /// As [`Project::save`], with every error. `drafts` are the ids that this run has saved already, when
    /// it knew fewer secrets, so those are written anew.
    pub fn save_each(&self, engine: &Engine, result: &mut RunResult, drafts: &[String]) -> Vec<StoreError> {
        let with_regression = |finding: &mut Finding| {
            let definition = engine.workload.definition(&finding.failure.property).unwrap_or_default();
            Some(Regression::of(finding, definition)?.with_requests(engine.workload.requests(&finding.plan)))
        };
        let unaccepted = result.findings.iter_mut().filter(|finding| finding.accepted.is_none());
        let new: Vec<_> =
            unaccepted.filter_map(|finding| Some((with_regression(finding)?, finding))).collect();
        let (directory, repository) = self.place_of_store();
        let mut store = match new.is_empty() {
            true => return self.store().err().into_iter().collect(),
            false => match RegressionStore::open_to_save(directory, &repository) {
                Ok(store) => store,
                Err(error) => return vec![error],
            },
        };
        let save = |(regression, finding): (Regression, &mut Finding)| {
            // Finding the same defect again should leave the repository as it is.
            let is_current = |saved: &Regression| {
                saved.definition() == regression.definition()
                    && saved.requests().is_none_or(|it| *it == engine.workload.requests(&saved.plan))
            };
            let kept = store
                .entry(&regression.id)
                .filter(|_| !drafts.contains(&regression.id))
                .and_then(|entry| Some((store.load(entry).ok().filter(is_current)?, entry.proof.clone())));
            let (regression, proof) = kept.unwrap_or((regression, None));
            let saved = store.save(&regression, &self.file_name(), proof);
            saved.map(|path| finding.regression = Some(path.display().to_string())).err()
        };
        new.into_iter().filter_map(save).collect()
    }

    /// The folder of regressions, whichever configuration they belong to.
    pub fn store(&self) -> Result<RegressionStore, StoreError> {
        let (directory, repository) = self.place_of_store();
        RegressionStore::open(directory, &repository)
    }

    /// The folder that holds it, and the repository that it must stay in.
    fn place_of_store(&self) -> (&Path, PathBuf) {
        let repository = repository_of(&self.directory).unwrap_or_else(|| self.directory.clone());
        (self.file.parent().unwrap_or(Path::new("")), repository)
    }

    fn file_name(&self) -> String {
        self.file.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

//! Keeps `.ordeal/runs` from growing without end.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ordeal_core::limit::MIB;

use super::{REPORT, RESULT, RUN_TRACE, children, read_result};

const MOST_RUNS: usize = 100;
const MOST_BYTES: u64 = 10 * 1024 * MIB;
/// A run without a result that has written nothing for this long is over.
const LONGEST_SILENCE: Duration = Duration::from_secs(24 * 60 * 60);

/// Removes the runs beyond the limits, and gives them. One stays while it is the latest to have some finding.
pub(super) fn prune(newest_first: Vec<PathBuf>) -> Vec<PathBuf> {
    let (mut removed, mut traced, mut bytes) = (Vec::new(), HashSet::new(), 0);
    for (index, run) in newest_first.into_iter().filter(|run| is_run(run)).enumerate() {
        let files: Vec<PathBuf> = children(&run).collect();
        bytes += files.iter().filter_map(|file| file.symlink_metadata().ok()).map(|it| it.len()).sum::<u64>();
        let new_findings =
            files.iter().filter_map(|file| finding_of(file)).filter(|id| traced.insert(id.clone()));
        let has_own_evidence = new_findings.count() > 0;
        if (index >= MOST_RUNS || bytes > MOST_BYTES)
            && !has_own_evidence
            && files.iter().all(|file| is_ours(file))
            && is_dispensable(&run, &files, &traced)
            && fs::remove_dir_all(&run).is_ok()
        {
            removed.push(run);
        }
    }
    removed
}

/// A folder that the user has renamed or linked is theirs.
fn is_run(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !path.is_symlink()
        && name.split('-').count() == 3
        && name.bytes().all(|it| it.is_ascii_digit() || it == b'-')
}

fn is_ours(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    [RESULT, REPORT].contains(&&*name)
        || name.starts_with(".tmp")
        || [".trace", ".part"].iter().any(|it| name.ends_with(it))
}

/// The id of the finding whose trace a file is.
fn finding_of(file: &Path) -> Option<String> {
    let name = file.file_name()?.to_str().filter(|name| *name != RUN_TRACE)?;
    name.strip_suffix(".trace").map(str::to_owned)
}

/// Whether it is over, and each of its findings has a trace in a later run.
fn is_dispensable(run: &Path, files: &[PathBuf], traced: &HashSet<String>) -> bool {
    let is_silent = |path: &Path| {
        path.metadata()
            .and_then(|it| it.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|it| it > LONGEST_SILENCE))
    };
    match read_result(&run.join(RESULT)) {
        Ok(result) => result.findings.iter().chain(&result.unconfirmed).all(|it| traced.contains(&it.id)),
        Err(_) => !run.join(RESULT).exists() && is_silent(run) && files.iter().all(|file| is_silent(file)),
    }
}

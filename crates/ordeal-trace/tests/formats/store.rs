use std::fs;
use std::path::Path;

use ordeal_core::{FaultKind, Verdict};
use ordeal_trace::{Regression, RegressionStore};
use tempfile::TempDir;

use crate::golden;

const FILE: &str = "ordeal-regressions/charged_once-71ab6179.json";
const MANIFEST: &str = "ordeal-regressions/manifest.json";

/// A copy of the golden folder, with one text replaced in one file.
fn edited(file: &str, from: &str, to: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join(RegressionStore::FOLDER)).unwrap();
    for name in [FILE, MANIFEST] {
        let text = fs::read_to_string(golden(name)).unwrap();
        assert!(name != file || text.contains(from), "{from}");
        fs::write(folder.path().join(name), if name == file { text.replacen(from, to, 1) } else { text })
            .unwrap();
    }
    folder
}

fn load(folder: &Path) -> Result<Regression, String> {
    let store = RegressionStore::open(folder, folder).map_err(|error| error.to_string())?;
    store.load(&store.entries()[0]).map_err(|error| error.to_string())
}

#[test]
fn version_1_opens_and_is_written_back_byte_for_byte() {
    let store = RegressionStore::open(&golden(""), &golden("")).unwrap();
    let (entry, regression) = (&store.entries()[0], load(&golden("")).unwrap());
    assert_eq!(
        (regression.signature.id(), &regression.signature.fault.kind),
        (entry.id.clone(), &FaultKind::LoseReply)
    );
    assert_eq!(entry.proof.as_ref().unwrap().verdict, Verdict::Pass);

    let folder = tempfile::tempdir().unwrap();
    let mut copy = RegressionStore::open(folder.path(), folder.path()).unwrap();
    copy.save(&regression, &entry.config, entry.proof.clone()).unwrap();
    for name in [FILE, MANIFEST] {
        assert_eq!(
            fs::read_to_string(folder.path().join(name)).unwrap(),
            fs::read_to_string(golden(name)).unwrap()
        );
    }
}

#[test]
fn a_file_that_cannot_be_trusted_is_refused() {
    let path = "\"charged_once-71ab6179.json\"";
    for (file, from, to, said) in [
        (MANIFEST, path, "\"../../elsewhere.json\"", "outside the repository"),
        (MANIFEST, path, "\"/elsewhere.json\"", "outside the repository"),
        (MANIFEST, path, "\"..\\\\elsewhere.json\"", "outside the repository"),
        (MANIFEST, "\"format\": 1", "\"format\": 2", "upgrade Ordeal"),
        (MANIFEST, "{", "<<<<<<< HEAD\n{", "merge conflict"),
        (FILE, "\"format\": 1", "\"format\": 1, \"run\": \"anything\"", "unknown field"),
        (FILE, "\"step\": 1", "\"step\": 9", "does not exist"),
        (FILE, "\"retry\": 1", "\"retry\": 999", "limit"),
        (FILE, "\"reproduced\": 3", "\"reproduced\": 0", "impossible"),
    ] {
        let error = load(edited(file, from, to).path()).unwrap_err();
        assert!(error.contains(said), "{error}");
    }
}

#[cfg(unix)]
#[test]
fn a_link_out_of_the_repository_is_refused() {
    let (inside, outside) = (edited("", "", ""), edited("", "", ""));
    fs::remove_file(inside.path().join(FILE)).unwrap();
    std::os::unix::fs::symlink(outside.path().join(FILE), inside.path().join(FILE)).unwrap();
    assert!(load(inside.path()).unwrap_err().contains("outside the repository"));
}

#[test]
fn a_regression_that_the_manifest_lost_is_noticed() {
    let folder = edited("", "", "");
    fs::remove_file(folder.path().join(MANIFEST)).unwrap();
    assert_eq!(
        RegressionStore::open(folder.path(), folder.path()).unwrap().unlisted(),
        [folder.path().join(FILE)]
    );
}

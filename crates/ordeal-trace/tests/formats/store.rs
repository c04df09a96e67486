use std::fs;
use std::path::Path;

use ordeal_core::{FaultKind, Verdict};
use ordeal_trace::{Regression, RegressionStore};
use serde_json::{Value as Json, json};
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
fn version_2_opens_with_all_that_it_adds() {
    let regression = load(&golden("2")).unwrap();
    let stored: Json = serde_json::from_slice(&fs::read(golden("2").join(FILE)).unwrap()).unwrap();
    assert_eq!((json!(regression), &stored["format"]), (stored.clone(), &json!(2)));
    assert!(regression.requests().is_some());
}

#[test]
fn saves_at_the_same_moment_all_count() {
    let (folder, sample) = (tempfile::tempdir().unwrap(), load(&golden("")).unwrap());
    let open = || RegressionStore::open(folder.path(), folder.path()).unwrap();
    let stores: Vec<_> = (0..8).map(|_| open()).collect();
    std::thread::scope(|scope| {
        for (number, mut store) in stores.into_iter().enumerate() {
            let mut regression = sample.clone();
            regression.signature.property = format!("promise_{number}");
            regression.id = regression.signature.id();
            scope.spawn(move || store.save(&regression, "ordeal.toml", None).unwrap());
        }
    });
    assert_eq!(open().entries().len(), 8);
    assert_eq!(fs::read_dir(folder.path().join(RegressionStore::FOLDER)).unwrap().count(), 9);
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
        (FILE, "\"hold_ms\": 3000", "\"hold_ms\": 4000000000", "limit"),
        (FILE, "\"mismatch\": \"duplicate\"", "\"mismatch\": \"other\"", "its id"),
        (MANIFEST, path, "\".gitattributes\"", "a .json file"),
        (MANIFEST, path, "\"manifest.json\"", "a .json file"),
    ] {
        let error = load(edited(file, from, to).path()).unwrap_err();
        assert!(error.contains(said), "{error}");
    }
}

/// What is said of the golden folder once these values are set in one file; empty if it is read.
fn complaint(file: &str, changes: &[(&str, Json)]) -> String {
    let folder = edited("", "", "");
    let mut json: Json = serde_json::from_slice(&fs::read(golden(file)).unwrap()).unwrap();
    changes.iter().for_each(|(pointer, value)| *json.pointer_mut(pointer).unwrap() = value.clone());
    fs::write(folder.path().join(file), json.to_string()).unwrap();
    load(folder.path()).err().unwrap_or_default()
}

fn steps(count: u32, client: fn(u32) -> u32) -> Json {
    (1..=count)
        .map(|id| json!({ "id": id, "client": client(id), "operation": "place_order", "retry": 0 }))
        .collect()
}

#[test]
fn a_plan_that_was_blunted_or_inflated_is_refused() {
    let trial = json!(load(&golden("")).unwrap().plan.trials()[0]);
    let with_second = |kind: &str, target: &str, placement: &str| {
        let fault = json!({ "kind": kind, "target": target });
        json!([trial["faults"][0], { "fault": fault, "step": 1, "placement": placement, "lingers": false }])
    };
    let mut missed = Vec::new();
    for (place, value, said) in [
        ("faults/0/fault/kind", json!("delay"), "not the one that its signature names"),
        ("faults/0/fault/call", json!("GET /health"), "not the one that its signature names"),
        ("steps/0/operation", json!("read_order"), "not the one that its signature names"),
        ("recovery", json!([]), "no recovery pass"),
        ("steps", json!([trial["steps"][0], trial["steps"][0]]), "the same id"),
        ("faults", with_second("kill", "client", "before"), "cannot be aimed at the client"),
        ("faults", with_second("lose_reply", "client", "in_recovery"), "cannot be aimed at the client"),
        ("faults", with_second("swallow", "nothing", "before"), "no app has to survive"),
        ("recovery", json!(vec!["place_order"; 20_001]), "limit"),
        ("faults", json!(vec![&trial["faults"][0]; 20_001]), "limit"),
        ("steps", steps(65, |id| id), "limit"),
    ] {
        let error = complaint(FILE, &[(&format!("/plan/trials/0/{place}"), value)]);
        missed.extend((!error.contains(said)).then_some((place, said, error)));
    }
    assert_eq!(missed, []);
}

#[test]
fn the_attempts_count_towards_the_limit() {
    let long = ("/plan/trials/0/steps", steps(1000, |_| 0));
    let rare = ("/replay", json!({ "attempted": u32::MAX, "reproduced": 1 }));
    assert_eq!(complaint(FILE, std::slice::from_ref(&long)), "");
    assert!(complaint(FILE, &[long, rare]).contains("limit"));
}

#[test]
fn a_manifest_lists_a_regression_once() {
    let entry = json!(RegressionStore::open(&golden(""), &golden("")).unwrap().entries()[0]);
    assert!(complaint(MANIFEST, &[("/regressions", json!([entry, entry]))]).contains("twice"));
}

#[test]
fn a_huge_or_deep_file_is_refused() {
    let folder = edited("", "", "");
    fs::File::options().write(true).open(folder.path().join(FILE)).unwrap().set_len(17 << 20).unwrap();
    assert!(load(folder.path()).unwrap_err().contains("limit of 16 MiB"));
    fs::write(folder.path().join(FILE), "[".repeat(100_000)).unwrap();
    assert!(load(folder.path()).unwrap_err().contains("restore the file"));
}

#[test]
fn what_git_or_an_editor_encoded_anew_is_the_same() {
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{}", text.trim_end().replace("  ", "\t")).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let folder = edited("", "", "");
        for name in [FILE, MANIFEST] {
            fs::write(folder.path().join(name), encode(&fs::read_to_string(golden(name)).unwrap())).unwrap();
        }
        assert_eq!(load(folder.path()).unwrap(), load(&golden("")).unwrap());
    }
}

#[cfg(unix)]
mod links {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_folder_cannot_lead_out_of_the_repository() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), edited("", "", ""));
        symlink(outside.path().join(RegressionStore::FOLDER), inside.path().join(RegressionStore::FOLDER))
            .unwrap();
        assert!(load(inside.path()).unwrap_err().contains("outside the repository"));
    }

    #[test]
    fn no_file_is_read_through_one() {
        for name in [FILE, MANIFEST] {
            let folder = edited("", "", "");
            fs::rename(folder.path().join(name), folder.path().join("beside.json")).unwrap();
            symlink("../beside.json", folder.path().join(name)).unwrap();
            assert!(load(folder.path()).unwrap_err().contains("is a link"));
        }
    }

    #[test]
    fn one_that_is_not_listed_is_not_opened() {
        let folder = edited("", "", "");
        symlink(golden(FILE), folder.path().join("ordeal-regressions/other.json")).unwrap();
        assert!(RegressionStore::open(folder.path(), folder.path()).unwrap().unlisted().is_empty());
    }

    #[test]
    fn no_file_is_written_through_one() {
        let (folder, outside) =
            (edited(MANIFEST, "\"path\": \"", "\"path\": \"away/"), tempfile::tempdir().unwrap());
        symlink(outside.path(), folder.path().join("ordeal-regressions/away")).unwrap();
        let regression = load(&golden("")).unwrap();
        let saved = RegressionStore::open(folder.path(), folder.path())
            .and_then(|mut store| store.save(&regression, "ordeal.toml", None));
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
        assert!(saved.unwrap_err().to_string().contains("is a link"));
    }
}

#[test]
fn what_could_not_be_read_back_is_not_saved() {
    let folder = tempfile::tempdir().unwrap();
    let mut regression = load(&golden("")).unwrap();
    regression.id = "manifest".to_owned();
    let saved =
        RegressionStore::open(folder.path(), folder.path()).unwrap().save(&regression, "ordeal.toml", None);
    assert!(saved.unwrap_err().to_string().contains("its id"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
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

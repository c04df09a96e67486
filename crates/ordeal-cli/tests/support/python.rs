//! A folder as a user of the Python tool has it.

use crate::support::{Folder, copy, repository};

pub(crate) const MANIFEST: &str = "tests/ordeal-regressions.json";
pub(crate) const TRACE: &str = "tests/ordeal-compose-regressions/fnd_compose_8ba00a945bf992b4.json";

pub(crate) fn workspace() -> Folder {
    let folder = Folder::of("python", "buggy");
    copy(&repository().join("fixtures/python/tests"), &folder.path.join("tests"));
    folder
}

//! From a finding to a guard.

use std::process::Command;

use serde_json::{Value as Json, json};

use crate::support::{Folder, assert_says, run};

#[test]
fn a_regression_with_ids_from_the_server_works_after_the_repository_moved() {
    let mut folder = Folder::of("compose_e2e", "buggy");
    let found = folder.json(&["explore", "-c", "notes.toml", "--fail-fast"], 1);
    let id = found["findings"][0]["id"].as_str().unwrap();
    assert_eq!(found["findings"][0]["property"], "read_note.status");
    assert!(!folder.path.join("ordeal-regressions").exists());
    assert_eq!(folder.read(".ordeal/.gitignore"), "*\n");

    let replayed = folder.json(&["replay", id, "-c", "notes.toml", "--save"], 1);
    assert_eq!(replayed["replay"], json!({ "attempted": 3, "reproduced": 3 }));

    std::fs::remove_dir_all(folder.path.join(".ordeal")).unwrap();
    let moved = folder.parent.path().join("elsewhere");
    std::fs::rename(std::mem::replace(&mut folder.path, moved.clone()), moved).unwrap();
    assert_says(
        &folder.text(&["verify", "--ci", "-c", "notes.toml"], 1),
        &["still breaks", "attempted 3 / reproduced 3"],
    );
    folder.variant = "fixed";
    assert_says(&folder.text(&["verify", "--ci", "-c", "notes.toml"], 0), &["1 of 1 regression green"]);
}

#[test]
fn before_builds_the_old_version_and_records_the_outcome() {
    let folder = Folder::of("compose_e2e", "");
    let git = |arguments: &[&str]| {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"];
        run(Command::new("git").current_dir(&folder.path).args(identity).args(arguments), 0).0
    };
    let commit = |variant: &str| {
        folder.write("Dockerfile", &format!("FROM ordeal-fixture/compose-e2e\nENV VARIANT={variant}\n"));
        git(&["add", "--all"]);
        git(&["commit", "--message", variant]);
    };
    folder.edit(
        "compose.yaml",
        "  image: ordeal-fixture/compose-e2e\n  pull_policy: never\n",
        "  build: .\n",
    );
    folder.edit("compose.yaml", "      VARIANT: ${VARIANT:-buggy}\n", "");
    git(&["init"]);
    commit("buggy");
    folder.text(&["explore", "--fail-fast", "--save", "--jobs=1"], 1);
    commit("fixed");

    assert_says(&folder.text(&["verify", "--before", "no-such-ref"], 2), &["names no commit"]);
    assert_says(&folder.text(&["verify", "--ci", "--before", "HEAD"], 3), &["does not fail at"]);
    assert_eq!(git(&["status", "--porcelain"]), "");

    folder.text(&["verify", "--before", "HEAD~1"], 0);
    let manifest: Json = serde_json::from_str(&folder.read("ordeal-regressions/manifest.json")).unwrap();
    let proof = json!({
        "verdict": "pass",
        "before_commit": git(&["rev-parse", "HEAD~1"]).trim(),
        "before": { "attempted": 5, "reproduced": 5 },
        "after": { "attempted": 5, "reproduced": 0 },
    });
    assert_eq!(manifest["regressions"][0]["proof"], proof);
    assert_eq!(git(&["worktree", "list"]).lines().count(), 1);
}

#[test]
fn without_its_body_check_the_fixed_app_is_weak_until_the_suggestion_is_pasted() {
    let folder = Folder::of("compose_e2e", "fixed");
    folder.edit(
        "ordeal.toml",
        r#"expect = { status = 200, json = { "$.status" = "ok" } }"#,
        "expect = { status = 200 }",
    );
    folder.append("ordeal.toml", "[faults]\nkinds = ['kill']");
    let weak = folder.json(&["strength"], 1);
    let survivor = &weak["strength"]["survivors"][0];
    assert_eq!(
        (&weak["strength"]["verdict"], &survivor["id"]),
        (&json!("weak"), &json!("response:read_status:all_wrong"))
    );

    folder.edit("ordeal.toml", "expect = { status = 200 }", survivor["suggestion"].as_str().unwrap());
    assert_eq!(folder.json(&["strength"], 0)["strength"]["verdict"], "protective_within_measured_scope");
}

#[test]
fn commands_are_operations_and_their_arguments_stay_text() {
    let compose =
        "services: { box: { image: ordeal-fixture/base, command: [sleep, '600'], tmpfs: [/memory] } }";
    let config = r#"
        faults.kinds = ["kill"]
        [[operation]]
        name = "write"
        service = "box"
        let = { file = "{uuid}", word = "$(exit 1); {string 8}" }
        run = ["sh", "-c", 'echo "$1" > /memory/$0', "{file}", "{word}"]
        [[operation]]
        name = "read"
        service = "box"
        read_only = true
        run = ["sh", "-c", 'cat /memory/$0 2>/dev/null || true', "{file}"]
        expect.text = "{word}""#;
    let result = Folder::with(&[("compose.yaml", compose), ("ordeal.toml", config)])
        .json(&["explore", "--fail-fast", "--jobs=1"], 1);
    let finding = &result["findings"][0];
    assert_eq!((&finding["property"], &finding["fault"]["kind"]), (&json!("read.text"), &json!("kill")));
}

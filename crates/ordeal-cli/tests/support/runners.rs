//! What every runner has to do alike.
#![allow(dead_code, reason = "each test target uses a part")]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ordeal_core::config::Runner;
use ordeal_engine::Project;
use ordeal_faults::conformance::Suite;
use serde_json::{Value as Json, json};

use crate::support::{Folder, assert_says, programs, run};

/// A copy of a fixture that runs in one way, on one variant.
pub(crate) fn app(fixture: &str, runner: Runner, variant: &'static str) -> Folder {
    let mut folder = Folder::of(fixture, variant);
    folder.edit("ordeal.toml", "[app]", &format!("[app]\nrunner = '{runner}'"));
    if let Ok(context) = std::env::var("ORDEAL_TEST_CONTEXT") {
        folder.edit("ordeal.toml", "\"ordeal-test\"", &format!("'{context}'"));
    }
    switch(&mut folder, variant);
    folder
}

/// Manifests have no variables, so the variant is written into them.
pub(crate) fn switch(folder: &mut Folder, variant: &'static str) {
    let line = |line: &str| match line.split_once("name: VARIANT") {
        Some((start, _)) => format!("{start}name: VARIANT, value: {variant} }}\n"),
        None => format!("{line}\n"),
    };
    folder.write("kubernetes.yaml", &folder.read("kubernetes.yaml").lines().map(line).collect::<String>());
    folder.variant = variant;
}

/// Finds, saves, replays and verifies a defect of the shop. `kind` only saves time.
pub(crate) fn whole_loop(runner: Runner, variant: &'static str, kind: &str, property: &str) {
    let mut folder = app("shop", runner, variant);
    folder.append("ordeal.toml", &format!("[faults]\nkinds = ['{kind}']"));
    let result = folder.json(&["explore", "--fail-fast", "--save"], 1);
    let finding = &result["findings"][0];
    assert_eq!(
        (&finding["property"], &finding["replay"]["reproduced"]),
        (&json!(property), &json!(3)),
        "{finding:#}"
    );
    let story = finding["story"]["entries"].as_array().unwrap();
    for kind in ["call", "span", "log", "row"] {
        assert!(story.iter().any(|entry| entry["kind"] == kind), "no {kind} in {story:#?}");
    }
    assert_eq!(
        folder.json(&["replay", finding["id"].as_str().unwrap(), "--attempts=1"], 1)["replay"]["reproduced"],
        1
    );
    switch(&mut folder, "correct");
    assert_says(&folder.text(&["verify", "--ci"], 0), &["its fault fired and all held"]);
}

/// The project of the api and its fixed worker, for a host program that is not `ordeal`.
pub(crate) fn embedded(folder: &Folder) -> Project {
    let program = programs().join("fixture-compose-e2e");
    folder.edit("ordeal.toml", "\"fixture-compose-e2e api\"", &format!("[{program:?}, 'api']"));
    folder.edit(
        "ordeal.toml",
        "\"fixture-compose-e2e worker\"",
        &format!("[{program:?}, 'worker']\nenv.VARIANT = '{}'", folder.variant),
    );
    folder.edit("compose.yaml", "${VARIANT:-buggy}", folder.variant);
    Project::read(folder.path.join("ordeal.toml")).unwrap()
}

/// Gives the kinds of fault that the runtime declined.
pub(crate) async fn conforms(folder: &Folder) -> Vec<String> {
    let report =
        Suite::get("api", 8000, "/status").run(&**embedded(folder).engine().await.unwrap().runtime()).await;
    assert!(report.failures.is_empty() && !report.fired.is_empty(), "{report}");
    report.declined.iter().map(|(fault, _)| fault.kind.to_string()).collect()
}

/// The statuses and reasons of the cells of one kind of fault.
pub(crate) fn cells(result: &Json, kind: &str) -> String {
    let cells = result["coverage"].as_array().unwrap().iter().filter(|cell| cell["fault"]["kind"] == kind);
    let mut said: Vec<String> = cells
        .map(|cell| {
            format!("{} {}", cell["status"].as_str().unwrap(), cell["reason"].as_str().unwrap_or_default())
        })
        .collect();
    said.sort();
    said.dedup();
    said.join("; ").trim().to_owned()
}

/// Starts `ordeal`, and returns once it has printed a line of progress with this in it.
pub(crate) fn started(folder: &Folder, arguments: &[&str], until: &str) -> Child {
    let mut ordeal = folder.command(arguments).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(ordeal.stderr.take().unwrap()).lines().map_while(Result::ok);
    assert!(progress.any(|line| line.contains(until)), "it ended before `{until}`");
    std::thread::spawn(move || progress.for_each(drop));
    ordeal
}

/// Gives its exit code.
pub(crate) fn signal(mut child: Child, signal: &str) -> Option<i32> {
    run(Command::new("sh").args(["-c", "kill $0 $1", signal, &child.id().to_string()]), 0);
    child.wait().unwrap().code()
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

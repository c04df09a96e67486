//! Processes start in order, say why they did not, and never outlive Ordeal.

use std::path::Path;

use ordeal_core::config::Runner::Process;

use crate::runners::{app, cells, eventually, signal, started};
use crate::support::{Folder, assert_says};

const READ: &str = "[[operation]]\nname = 'read'\nrequest = 'GET http://web/health'\n";

/// The ids of the processes that work in a folder, and the data folders that they were given.
fn running_in(folder: &Path) -> Vec<(String, Option<String>)> {
    let is_there = |process: &Path| process.join("cwd").read_link().is_ok_and(|cwd| cwd == folder);
    let data = |process: &Path| {
        let environment = std::fs::read_to_string(process.join("environ")).ok()?;
        environment.split('\0').find_map(|variable| Some(variable.strip_prefix("DATA_DIR=")?.to_owned()))
    };
    let all = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    all.filter(|it| is_there(it)).map(|it| (it.display().to_string(), data(&it))).collect()
}

#[test]
fn no_process_and_no_folder_outlives_a_signal() {
    for (name, exit_code) in [("-INT", Some(130)), ("-TERM", Some(143)), ("-KILL", None)] {
        let folder = app("compose_e2e", Process, "fixed");
        // The worker has a child of its own, and is frozen when the signal comes.
        folder.edit(
            "ordeal.toml",
            "\"fixture-compose-e2e worker\"",
            "['sh', '-c', 'sleep 600 & exec fixture-compose-e2e worker']",
        );
        folder.append("ordeal.toml", "[faults]\nkinds = ['pause']\nspare = ['api']");
        let ordeal = started(&folder, &["explore", "--max-time=5m"], "worker was paused");
        let place = folder.path.canonicalize().unwrap();
        let data: Vec<String> = running_in(&place).into_iter().filter_map(|(_, data)| data).collect();
        assert_eq!(data.len(), 3);
        assert_eq!(signal(ordeal, name), exit_code);
        let is_clean = || {
            running_in(&place).is_empty() && data.iter().all(|it| !Path::new(it).parent().unwrap().exists())
        };
        assert!(exit_code.is_none() || running_in(&place).iter().all(|(_, data)| data.is_none()));
        eventually("nothing is left", is_clean);
    }
}

#[test]
fn a_job_runs_first_and_is_never_a_target() {
    let config = r#"
        faults.kinds = ['kill', 'replace']
        [[process]]
        name = 'web'
        run = ['sh', '-c', 'test -f {data}/../seed/done && exec fixture-compose-e2e notes']
        needs = 'seed'
        [[process]]
        name = 'seed'
        run = ['sh', '-c', 'sleep 0.2; touch {data}/done']
    "#;
    let result = Folder { variant: "fixed", ..Folder::with(&[("ordeal.toml", &format!("{config}{READ}"))]) }
        .json(&["explore"], 0);
    assert_eq!(cells(&result, "kill"), "pass");
    assert_eq!(
        cells(&result, "replace"),
        "not_exercised a plain process has no address of its own to change"
    );
    assert!(!result["coverage"].to_string().contains("seed"));
}

#[test]
fn a_process_that_does_not_start_is_inconclusive_and_says_why() {
    for (run, said) in [
        ("'no-such-program'", &["could not run `no-such-program`"][..]),
        ("['sh', '-c', 'echo last words; exit 7']", &["code 7", "last words"]),
        ("'sleep 600'", &["does not listen", "$PORT"]),
        ("'sleep 600'\nhealth = 'false'", &["health check"]),
    ] {
        let config = format!("app.start_within = '1s'\n[[process]]\nname = 'web'\nrun = {run}\n{READ}");
        let folder = Folder::with(&[("ordeal.toml", &config)]);
        assert_says(folder.json(&["explore"], 3)["reasons"][0].as_str().unwrap(), said);
        eventually("nothing is left", || running_in(&folder.path.canonicalize().unwrap()).is_empty());
    }
}

#[test]
fn a_secret_that_a_process_is_given_and_prints_is_masked() {
    let config = format!(
        "[[process]]\nname = 'web'\nenv.KEY = '${{DEPLOY_TOKEN}}'\nrun = ['sh', '-c', 'echo $KEY; sleep 0.2; exit 1']\n{READ}"
    );
    let folder = Folder::with(&[("ordeal.toml", &config)]);
    let (stdout, _) =
        crate::support::run(folder.command(&["explore"]).env("DEPLOY_TOKEN", "planted-secret"), 3);
    assert!(stdout.contains("REDACTED_") && !stdout.contains("planted"), "{stdout}");
    assert!(
        stdout.contains("exited with code 1") && !stdout.contains("not ready"),
        "it was waited for: {stdout}"
    );
}

#[test]
fn a_pause_reaches_a_child_that_left_the_group() {
    let config = r#"
        faults.kinds = ['pause']
        [[process]]
        name = 'web'
        run = ['sh', '-c', 'setsid fixture-compose-e2e notes & wait']
    "#;
    let folder = Folder {
        variant: "fixed",
        ..Folder::with(&[("ordeal.toml", &format!("{config}{READ}timeout = '500ms'"))])
    };
    folder.json(&["explore"], 0);
    assert_says(&folder.text(&["show", "--all"], 0), &["no answer"]);
    eventually("the child has ended", || running_in(&folder.path).is_empty());
}

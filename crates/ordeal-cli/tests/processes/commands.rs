//! Damage that commands do: `observe`, and `[[fault]]`.

use ordeal_core::config::Runner::Process;

use crate::runners::{app, cells, eventually, signal, started};
use crate::support::{Folder, assert_says};

/// Kills the worker, which is started again, and ends once it has been.
const KILL: [&str; 3] = [
    "sh",
    "-c",
    "kill -KILL $ORDEAL_PID_WORKER; until test $(wc -l < $ORDEAL_DATA_WORKER/lives) = 2; do sleep 0.05; done",
];

fn restarting(variant: &'static str) -> Folder {
    let folder = app("compose_e2e", Process, variant);
    let run = "['sh', '-c', 'test -f {data}/lives && sleep 0.5; echo >> {data}/lives; exec fixture-compose-e2e worker']\nrestart = true";
    folder.edit("ordeal.toml", "\"fixture-compose-e2e worker\"", run);
    folder
}

fn observe(folder: &Folder, flags: &[&str], command: &[&str], exit_code: i32) -> serde_json::Value {
    let (stdout, _) = crate::support::run(
        &mut folder.command(&[&["observe", "--json"], flags, &["--"], command].concat()),
        exit_code,
    );
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn another_tools_kill_is_judged() {
    let result = observe(&restarting("buggy"), &["--attempts=2"], &KILL, 1);
    assert_says(result["findings"][0]["headline"].as_str().unwrap(), &["degraded"]);
    assert_eq!(result["findings"][0]["replay"]["reproduced"], 2);
    assert_eq!(observe(&restarting("fixed"), &[], &KILL, 0)["complete"], true);
}

#[test]
fn a_command_that_did_nothing_or_failed_is_no_pass() {
    let folder = restarting("fixed");
    let reason = |flags, command| observe(&folder, flags, command, 3)["reasons"][0].to_string();
    assert_says(&reason(&[], &["echo", "to stderr"]), &["no sign", "`trust_command`"]);
    assert_says(&reason(&["--trust-command"], &["false"]), &["exited with 1"]);
    assert_says(&reason(&[], &["no-such-program"]), &["could not run `no-such-program`"]);
    observe(&folder, &["--trust-command"], &["true"], 0);
}

#[test]
fn an_interrupted_command_gets_to_undo_its_damage() {
    let folder = restarting("fixed");
    // The wrapper ends at once, and the tool inside it takes a while.
    let script = r#"sh -c 'trap "sleep 0.3; touch undone; exit" TERM; echo damage done; while true; do sleep 0.05; done'; true"#;
    assert_eq!(
        signal(started(&folder, &["observe", "--", "sh", "-c", script], "damage done"), "-INT"),
        Some(130)
    );
    assert!(folder.path.join("undone").exists());
}

fn with_fault(keys: &str) -> Folder {
    let folder = app("compose_e2e", Process, "fixed");
    folder
        .append("ordeal.toml", &format!("[faults]\nkinds = ['freeze']\n[[fault]]\nname = 'freeze'\n{keys}"));
    folder
}

#[test]
fn a_fault_of_commands_counts_only_if_they_succeed() {
    let freeze = "inject = ['sh', '-c', 'kill -STOP ${ORDEAL_PID_WORKER} && touch frozen']\n\
                  heal = ['sh', '-c', 'kill -CONT $ORDEAL_PID_WORKER && rm frozen']\nproof = 'test -e frozen'";
    assert_eq!(cells(&with_fault(freeze).json(&["explore"], 0), "freeze"), "pass");
    for (keys, said) in [
        ("inject = 'false'\nheal = 'true'", "its inject command exited with 1"),
        ("inject = 'true'\nheal = 'true'\nproof = 'false'", "its proof command exited with 1"),
        ("inject = 'true'\nheal = 'false'", "so the fault may remain"),
        ("inject = 'true'\nheal = 'false'\nproof = 'false'", "so the fault may remain"),
    ] {
        assert_says(&with_fault(keys).text(&["explore"], 3), &[said]);
    }
    let folder = with_fault(freeze);
    folder.edit("ordeal.toml", "['freeze']", "['freez']");
    assert_says(&folder.text(&["check"], 2), &["did you mean `freeze`?"]);
}

#[test]
fn a_fault_of_commands_earns_no_pass_without_a_proof_that_can_fail() {
    for (keys, said) in [
        ("inject = 'true'\nheal = 'true'", "nothing shows that it did anything"),
        ("inject = 'true'\nheal = 'true'\nproof = 'true'", "exited with 0 before the fault"),
        ("inject = 'touch mark'\nheal = 'true'\nproof = 'test -e mark'", "exited with 0 5s after the heal"),
    ] {
        let result = with_fault(keys).json(&["explore"], 3);
        assert_says(&result.to_string(), &[said]);
    }
}

#[test]
fn a_fault_of_commands_reads_a_services_variables() {
    let folder = with_fault("inject = ['touch', '${api.MARK}', 'on']\nheal = 'rm on'\nproof = 'test -e on'");
    folder.edit("ordeal.toml", "env = { ", "env = { MARK = 'marked', ");
    assert_eq!(cells(&folder.json(&["explore"], 0), "freeze"), "pass");
    assert!(folder.path.join("marked").exists());
}

#[test]
fn a_fault_of_commands_is_healed_however_ordeal_ends() {
    for name in ["-INT", "-KILL"] {
        let folder = with_fault(
            "inject = ['sh', '-c', 'touch damage; kill -STOP $ORDEAL_PID_API']\nheal = 'rm damage'",
        );
        folder.edit("ordeal.toml", "[faults]", "[faults]\nhold = '5m'");
        folder.edit("ordeal.toml", "name = \"read_status\"", "name = \"read_status\"\ntimeout = '5m'");
        let ordeal = started(&folder, &["explore"], "freeze");
        eventually("it is injected", || folder.path.join("damage").exists());
        signal(ordeal, name);
        assert!(name == "-KILL" || !folder.path.join("damage").exists());
        eventually("it is healed", || !folder.path.join("damage").exists());
    }
}

#[test]
fn a_variable_in_a_fault_is_checked_and_masked() {
    let folder = with_fault("inject = ['sh', '-c', 'echo ${CHAOS_TOKEN}; false']\nheal = 'true'");
    assert_says(&folder.text(&["check"], 2), &["CHAOS_TOKEN is not set"]);
    let (stdout, _) =
        crate::support::run(folder.command(&["explore"]).env("CHAOS_TOKEN", "planted-secret"), 3);
    assert!(stdout.contains("exited with 1") && !stdout.contains("planted"), "{stdout}");
}

/// The worker has no part in the workload, and exits with 0 when asked to.
fn with_bystander(more: &str) -> Folder {
    let config = format!(
        r#"
        app.recover_within = '1s'
        [[process]]
        name = 'web'
        run = 'fixture-compose-e2e notes'
        [[process]]
        name = 'worker'
        run = ['sh', '-c', 'trap "exit 0" TERM; touch {{data}}/up; while true; do sleep 0.05; done']
        health = 'test -f {{data}}/up'
        [[operation]]
        name = 'read'
        request = 'GET http://web/health'
        {more}"#
    );
    Folder { variant: "fixed", ..Folder::with(&[("ordeal.toml", &config)]) }
}

const END_WORKER: [&str; 3] =
    ["sh", "-c", "kill $ORDEAL_PID_WORKER; while kill -0 $ORDEAL_PID_WORKER; do sleep 0.05; done"];

#[test]
fn a_service_that_a_command_ends_politely_is_no_finished_job() {
    let result = observe(&with_bystander(""), &["--trust-command"], &END_WORKER, 3);
    assert_eq!(result["unconfirmed"][0]["property"], "recovers");
    let fault =
        format!("[faults]\nkinds = ['end']\n[[fault]]\nname = 'end'\ninject = {END_WORKER:?}\nheal = 'true'");
    let result = with_bystander(&fault).json(&["explore", "--fail-fast"], 1);
    assert_eq!(result["findings"][0]["property"], "recovers");
}

#[test]
fn an_accepted_wrong_answer_does_not_hide_that_the_app_stays_down() {
    let folder = with_bystander(
        "[[operation]]\nname = 'flag'\nservice = 'web'\nrun = ['sh', '-c', 'cat flag || printf lowered']\n\
         expect.text = 'lowered'\n[[accept]]\nproperty = 'flag.text'\nreason = 'Known'",
    );
    let command = format!("echo raised > flag; {}; sleep 1", END_WORKER[2]);
    let result = observe(&folder, &[], &["sh", "-c", &command], 3);
    assert_says(&result["unconfirmed"].to_string(), &["\"recovers\""]);
}

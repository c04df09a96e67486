//! Compose from a host program that is not `ordeal`, and damage that another tool does to its containers.

use ordeal_core::config::Runner::Compose;
use ordeal_core::{Fault, FaultKind, Placement, Trial, Verdict};

use crate::runners::{app, cells, embedded};
use crate::support::run;

#[tokio::test]
async fn a_plan_that_is_built_in_code_runs_on_compose() {
    let folder = app("compose_e2e", Compose, "buggy");
    let project = embedded(&folder);
    let kill = Fault::on_service(FaultKind::Kill, "worker");
    let plan = Trial::new(project.config(), &["read_status"])
        .with_fault(Placement::Before, "read_status", kill)
        .into();
    let engine = project.engine().await.unwrap();
    let result = engine.replay(&plan, None, 1).await.unwrap();
    engine.runtime().shutdown().await.unwrap();
    assert_eq!((result.verdict, result.findings[0].failure.actual.as_str()), (Verdict::Fail, "\"degraded\""));
}

#[test]
fn a_container_that_another_tool_kills_and_starts_is_taken_up_again() {
    let script = "docker kill $ORDEAL_CONTAINER_WORKER && docker start $ORDEAL_CONTAINER_WORKER";
    for (variant, exit_code, status) in [("buggy", 1, "fail"), ("fixed", 0, "pass")] {
        let folder = app("compose_e2e", Compose, variant);
        let (stdout, _) =
            run(&mut folder.command(&["observe", "--json", "--", "sh", "-c", script]), exit_code);
        assert!(cells(&serde_json::from_str(&stdout).unwrap(), "command").starts_with(status), "{stdout}");
    }
}

#[test]
fn no_command_starts_while_another_tool_pauses_its_container() {
    let folder = app("compose_e2e", Compose, "fixed");
    let compose =
        "services:\n  box:\n    image: ordeal-fixture/redis\n    healthcheck: { test: [CMD, echo, health] }";
    folder.write("compose.yaml", compose);
    folder.write(
        "ordeal.toml",
        "[[operation]]\nname = 'ask'\nservice = 'box'\nrun = 'echo ask'\nread_only = true",
    );
    let script = r#"set -e; box=$ORDEAL_CONTAINER_BOX; began=$(date +%s.%N)
        for n in $(seq 15); do docker pause $box; docker unpause $box; done
        docker events --since $began --until $(date +%s.%N) --filter container=$box > events"#;
    run(&mut folder.command(&["observe", "--rate=1000", "--trust-command", "--", "sh", "-c", script]), 0);
    let events = folder.read("events");
    assert!(events.contains("exec_start: echo ask") && !events.contains("echo health"), "{events}");
}

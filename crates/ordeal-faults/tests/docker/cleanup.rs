//! Nothing stays behind, however a run ends, and nothing else is removed.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use ordeal_core::{Direction, Fault, FaultKind, Link, Target};
use ordeal_faults::{Injection, Runtime};

use crate::support::*;

fn project() -> Files {
    let files =
        Files::new("services: {app: {build: ., command: sleep 9999, restart: always, volumes: [/data]}}");
    // Equal builds share one image, which one test could remove before the other has tagged it.
    let dockerfile = format!("FROM ordeal-fixture/base\nENV BUILT_IN=\"{}\"\n", files.directory().display());
    files.write("Dockerfile", &dockerfile);
    files
}

#[tokio::test]
async fn shutdown_removes_what_a_dropped_start_had_begun() {
    let files = project();
    for made in ["keeper", "-1-default", "holder", "-1-1-app"] {
        let runtime = runtime(files.options()).await;
        let id = runtime.id().to_owned();
        let appears = until(made, async || {
            let id = id.clone();
            tokio::task::spawn_blocking(move || belongings(&id))
                .await
                .unwrap()
                .iter()
                .any(|name| name.contains(made))
        });
        let start = async {
            let _app = runtime.start().await.unwrap();
            std::future::pending().await
        };
        tokio::select! {
            () = start => {}
            () = appears => {}
        }
        shut_down(&runtime).await;
        assert!(runtime.start().await.is_err());
        assert_eq!(belongings(&id), Vec::<String>::new());
    }
}

#[tokio::test]
async fn a_reset_that_was_dropped_is_made_good_by_the_next() {
    let files = Files::new("services: {web: {<<: *web, volumes: [/data]}}");
    let copy = files.start().await;
    copy.sh("web", "touch /data/stale").await;
    for moment in [0, 30, 300] {
        let _ = tokio::time::timeout(Duration::from_millis(moment), copy.reset()).await;
    }
    copy.reset().await.unwrap();
    assert_eq!(copy.sh("web", "ls /data").await, "");
    let containers = || {
        docker(&["ps", "--all", "--quiet", "--filter", &format!("name={}-1-[0-9]+-web", copy.runtime.id())])
    };
    until("one container is left", async || containers().lines().count() == 1).await;
    copy.finish().await;
}

#[tokio::test]
async fn clean_removes_a_killed_run_and_spares_a_live_one() {
    if is_child() {
        let files = project();
        let copy = files.start().await;
        drop(files);
        let _pause = copy.hit(FaultKind::Pause, "app").await;
        println!("\nrun {}", copy.runtime.id());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut process = child(&[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
    let run = printed.find_map(|line| Some(line.strip_prefix("run ")?.to_owned())).unwrap();
    let unlabelled = docker(&["volume", "create", &format!("ordeal-{run}-of-the-user")]);
    let labelled =
        docker(&["volume", "create", "--label", &format!("dev.ordeal.run={run}"), &format!("users-{run}")]);

    let before = belongings(&run);
    assert!(before.iter().any(|name| name.starts_with("ordeal-build-")), "{before:?}");
    clean().await;
    assert_eq!(belongings(&run), before);

    process.kill().unwrap();
    process.wait().unwrap();
    until("the run is gone", async || {
        clean().await;
        belongings(&run) == [unlabelled.as_str(), &labelled]
    })
    .await;
    docker(&["volume", "rm", &unlabelled, &labelled]);
}

#[tokio::test]
async fn a_fault_on_a_link_lifts_without_ordeal() {
    if is_child() {
        let files = Files::new("services: {web: *web, client: *idle}");
        let copy = files.start().await;
        let link = Link::new("client", "web", Direction::Both);
        let partition = Fault::new(FaultKind::Partition, Target::Link(link));
        let brief = Injection::new(Duration::from_secs(1), SETTINGS.latency);
        let _partition = copy.inject(&partition, &brief).await.unwrap();
        println!("\nrun {}", copy.runtime.id());
        // This blocks the only thread, so nothing here can heal. Had the process been killed, another
        // test's run could remove the copy too early.
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return copy.finish().await;
    }
    let mut process = child(&[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
    let run = printed.find_map(|line| Some(line.strip_prefix("run ")?.to_owned())).unwrap();
    let mut call = Command::new("docker");
    call.args(["exec", &format!("ordeal-{run}-1-1-client"), "timeout", "2", "wget", "-qO-", "http://web/"]);
    until("the call goes through", async || call.output().unwrap().stdout == b"hello\n").await;
    assert!(process.wait().unwrap().success());
}

#[tokio::test]
async fn clean_spares_a_run_whose_keeper_is_about_to_start() {
    let run = format!("{:012x}", std::process::id());
    let (name, label) = (format!("ordeal-{run}-keeper"), format!("dev.ordeal.run={run}"));
    docker(&["create", "--name", &name, "--label", &label, "ordeal-fixture/base", "sleep", "600"]);
    let (removed, _) = tokio::join!(clean(), async {
        let name = name.clone();
        tokio::task::spawn_blocking(move || docker(&["start", &name])).await.unwrap()
    });
    assert!(removed.iter().all(|thing| !thing.contains(&run)));
    docker(&["rm", "--force", &name]);
}

//! An app that cannot be tested is never a finding and never a pass, and nothing stays behind.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::{Folder, assert_says, clean, run};
use crate::tap::{Tap, belongings, docker};
use crate::watched::{Watched, until};

const CONFIG: &str = r#"
app = { ready = "http://web:8000/", start_within = "5s" }
operation = [{ name = "read", request = "GET http://web:8000/" }]
"#;
const SERVER: &str = "image: ordeal-fixture/base, command: [sh, -c, 'mkdir -p /w; echo hi > /w/index.html; exec httpd -f -p 8000 -h /w']";

/// An app of one service, and that service's name, which no other test's has.
fn app(service: &str) -> (Folder, String) {
    let folder = Folder::with(&[]);
    let name =
        format!("web{}", folder.parent.path().file_name().unwrap().to_str().unwrap()[1..].to_lowercase());
    folder.write("ordeal.toml", &CONFIG.replace("web", &name));
    folder.write("compose.yaml", &format!("services: {{ {name}: {{ {service} }} }}"));
    (folder, name)
}

/// The run of each container that a filter matches.
fn runs(filter: &str) -> Vec<String> {
    let arguments = ["ps", "--all", "--format", "{{.Label \"dev.ordeal.run\"}}", "--filter", filter];
    run(Command::new("docker").args(arguments), 0).0.lines().map(str::to_owned).collect()
}

#[test]
fn an_app_that_does_not_start_is_inconclusive_with_its_last_words() {
    let says =
        |script: &str| format!("image: ordeal-fixture/base, command: [sh, -c, 'echo last words; {script}']");
    for (service, cause) in [
        ("build: .".to_owned(), "built"),
        (says("exit 7"), "code 7"),
        (says("sleep 600"), "was not ready after 5s"),
        (says("sleep 600") + ", healthcheck: { test: 'exit 1' }", "health check"),
    ] {
        let (folder, name) = app(&service);
        folder.write("Dockerfile", "FROM ordeal-fixture/base\nRUN echo last words && false\n");
        let result = folder.json(&["explore"], 3);
        assert_says(result["reasons"][0].as_str().unwrap(), &[&name, cause, "last words"]);
        assert_eq!(
            (result["findings"].as_array().unwrap().len(), runs(&format!("name={name}")).len()),
            (0, 0)
        );
    }
}

#[test]
fn a_signal_removes_everything_and_gives_no_verdict() {
    for (signal, exit_code) in [("-INT", Some(130)), ("-TERM", Some(143)), ("-KILL", None)] {
        let (folder, name) = app(SERVER);
        let mut ordeal = folder.command(&["explore", "--jobs=1"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut progress = BufReader::new(ordeal.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(progress.any(|line| line.starts_with("[2/")));
        let whole_run = format!("label=dev.ordeal.run={}", runs(&format!("name={name}"))[0]);
        let containers = || runs(&whole_run).len();
        assert!(containers() > 2);
        run(Command::new("sh").args(["-c", "kill $0 $1", signal, &ordeal.id().to_string()]), 0);
        assert_eq!(ordeal.wait().unwrap().code(), exit_code);
        // A killed run counts as dead once the engine has noticed, which takes a moment.
        let is_cleaned = |_| {
            clean(&mut folder.command(&["clean"]));
            containers() == 0
        };
        assert!(if exit_code.is_some() { containers() == 0 } else { (0..200).any(is_cleaned) });
        assert_says(&folder.text(&["show"], 0), &[&format!("inject kill {name}")]);
    }
}

/// A run that is among its trials and far from its end, and its id.
fn in_mid_run(folder: &Folder, tap: &Tap) -> (Watched, String) {
    folder.append("ordeal.toml", "faults.kinds = ['kill']");
    // A holder that dies during a recovery is missed only when this time is over.
    folder.edit("ordeal.toml", "start_within", "recover_within = '10s', start_within");
    let mut ordeal = Watched::start(&mut folder.command(&["explore", "--jobs=1", "--max-time=1m"]), tap);
    ordeal.until_it_says("[2/");
    (ordeal, tap.run().unwrap())
}

/// Any of Ordeal's parts may be missed first, since another test's run removes one without a keeper.
#[track_caller]
fn assert_inconclusive(ordeal: Watched) {
    let result = ordeal.ends_with(3);
    let reason = result["reasons"][0].as_str().unwrap();
    let causes = ["holder", "gateway", "Docker engine", "No such container", "marked for removal"];
    assert!(causes.iter().any(|cause| reason.contains(cause)), "{reason}");
    assert_eq!(result["findings"], serde_json::json!([]));
    assert!(result["coverage"].as_array().unwrap().iter().all(|cell| cell["status"] != "fail"), "{result}");
}

#[test]
fn an_agent_that_dies_makes_the_run_inconclusive() {
    for agent in ["holder", "gateway", "keeper"] {
        let (folder, tap) = (app(SERVER).0, Tap::open().unwrap());
        let (ordeal, run) = in_mid_run(&folder, &tap);
        let container = belongings(&run).unwrap().into_iter().find(|name| name.contains(agent)).unwrap();
        docker(&["kill", &container]).unwrap();
        assert_inconclusive(ordeal);
        assert_eq!(belongings(&run).unwrap(), [""; 0]);
    }
}

#[test]
fn without_the_engines_socket_a_run_is_inconclusive_and_the_next_removes_it() {
    let (folder, tap) = (app(SERVER).0, Tap::open().unwrap());
    let (ordeal, run) = in_mid_run(&folder, &tap);
    drop(tap);
    assert_inconclusive(ordeal);
    assert_says(&folder.text(&["show"], 0), &["inject kill"]);

    until("the engine has noticed", || belongings(&format!("{run}-keeper")).unwrap().is_empty());
    folder.text(&["explore", "--jobs=1"], 0);
    assert_eq!(belongings(&run).unwrap(), [""; 0]);
}

#[test]
fn a_run_whose_keeper_is_being_created_is_not_removed() {
    let (folder, tap) = (Folder::with(&[]), Tap::open().unwrap());
    let id = format!("c0{:010x}", std::process::id());
    let (name, label) = (format!("ordeal-{id}-keeper"), format!("dev.ordeal.run={id}"));
    docker(&["run", "--detach", "--name", &name, "--label", &label, "ordeal-fixture/base", "sleep", "600"])
        .unwrap();
    tap.deny_once(&name);

    clean(folder.command(&["clean"]).env("DOCKER_HOST", tap.host()));
    let left = belongings(&id).unwrap();
    docker(&["rm", "--force", &name]).unwrap();
    assert_eq!(left, [name.as_str()]);
    assert_eq!(tap.requests().iter().filter(|it| it.contains(&format!("{name}/json"))).count(), 2);
}

#[test]
fn an_empty_network_that_the_engine_keeps_changes_no_verdict_and_is_not_waited_for() {
    let (folder, tap) = (app(SERVER).0, Tap::open().unwrap());
    folder.append("ordeal.toml", "faults.kinds = ['kill']");
    tap.keep_networks();
    let (_, said) = run(folder.command(&["explore", "--jobs=1"]).env("DOCKER_HOST", tap.host()), 0);
    let id = tap.run().unwrap();
    let is_removal =
        |it: &&String| it.starts_with("DELETE") && it.contains(&format!("/networks/ordeal-{id}"));
    assert!((1..20).contains(&tap.requests().iter().filter(is_removal).count()));
    // Another test's run may have removed it by now.
    for left in belongings(&id).unwrap() {
        let _ = docker(&["network", "rm", &left]);
        assert_says(
            &said,
            &[&format!("warning: could not remove the network {left}"), "until it is restarted"],
        );
    }
}

#[test]
fn a_first_signal_does_not_cut_the_last_removal_short() {
    let (folder, tap) = (app(SERVER).0, Tap::open().unwrap());
    folder.append("ordeal.toml", "faults.kinds = ['kill']");
    // The removal of the keeper is held back, so the signal comes when the verdict is known.
    let is_last_removal = |request: &str| request.starts_with("DELETE") && request.contains("-keeper");
    tap.hold_back(Some(is_last_removal));
    let mut ordeal = Watched::start(&mut folder.command(&["explore", "--jobs=1"]), &tap);
    until("the removal has begun", || tap.requests().iter().any(|request| is_last_removal(request)));
    ordeal.signal("-TERM");
    ordeal.until_it_says("removing what was started");
    tap.hold_back(None);
    assert_eq!(ordeal.ends_with(143)["verdict"], "inconclusive");
    assert_eq!(belongings(&tap.run().unwrap()).unwrap(), [""; 0]);
}

//! The commands that start nothing.
#![allow(clippy::unwrap_used, reason = "a test may panic")]

mod support;

use support::{Folder, assert_says, copy, repository, run};

/// The shop, with the trace and the regression of its double charge.
fn shop() -> Folder {
    let folder = Folder::of("shop", "correct");
    copy(&repository().join("crates/ordeal-trace/tests/formats/golden"), &folder.path);
    folder
}

#[test]
fn check_needs_no_engine_and_points_at_the_mistake() {
    let folder = shop();
    let (stdout, _) = run(folder.command(&["check"]).env("DOCKER_HOST", "unix:///nowhere.sock"), 0);
    assert_says(&stdout, &["is valid", "regressions: 1"]);
    folder.edit("ordeal.toml", "POST http://orders:", "POST http://ordrs:");
    for command in ["check", "explore"] {
        assert_says(&folder.text(&[command], 2), &["ordeal.toml:9:11", "did you mean `orders`?"]);
    }
    assert_eq!(folder.json(&["check"], 2)["verdict"], "inconclusive");
    assert!(!folder.path.join(".ordeal").exists());
}

#[test]
fn bad_usage_is_exit_2_with_the_fix() {
    let folder = shop();
    folder.write("moved.toml", &folder.read("ordeal.toml").replace("compose.yaml", "compose.yml"));
    for (arguments, said) in [
        (&["check", "-c", "none.toml"][..], "-c names another file"),
        (&["check", "-c", "."], "is a folder"),
        (&["check", "-c", "moved.toml"], "did you mean `compose.yaml`?"),
        (&["explore", "--max-time", "soon"], "--max-time"),
        (&["verify", "charged_once-71ab6170"], "did you mean `charged_once-71ab6179`?"),
        (&["verify", "--before", "HEAD"], "needs a Git repository"),
        (&["replay", "ordeal.toml"], "not an Ordeal trace"),
        (&["show"], "there is no run"),
        (&["query", "v1.trace", "select amuont from charges"], "amount"),
    ] {
        assert_says(&folder.text(arguments, 2), &[said]);
    }
}

#[test]
fn nothing_to_verify_is_no_pass() {
    let folder = shop();
    std::fs::remove_file(folder.path.join("ordeal-regressions/manifest.json")).unwrap();
    assert_says(&folder.text(&["verify", "--ci"], 2), &["is not in manifest.json"]);
    std::fs::remove_dir_all(folder.path.join("ordeal-regressions")).unwrap();
    assert_says(&folder.text(&["verify", "--ci"], 3), &["no regression to verify"]);
}

#[test]
fn a_missing_engine_is_inconclusive() {
    let (stdout, _) =
        run(shop().command(&["explore", "--json"]).env("DOCKER_HOST", "unix:///nowhere.sock"), 3);
    assert_says(&stdout, &["nowhere.sock", "\"inconclusive\"", "\"findings\": []"]);
}

#[test]
fn an_engine_that_wants_tls_is_not_spoken_to_in_the_clear() {
    let engine = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    engine.set_nonblocking(true).unwrap();
    let host = format!("tcp://{}", engine.local_addr().unwrap());
    for variable in ["DOCKER_TLS", "DOCKER_TLS_VERIFY"] {
        let (stdout, _) = run(
            shop()
                .command(&["clean", "--json"])
                .env("DOCKER_HOST", &host)
                .env(variable, "1")
                .env("DOCKER_CERT_PATH", "/nowhere"),
            3,
        );
        assert_says(&stdout, &["/nowhere/ca.pem"]);
        assert!(engine.accept().is_err(), "{variable}");
    }
}

#[test]
fn the_doctor_names_a_missing_engine_and_its_fix() {
    let (stdout, _) =
        run(shop().command(&["doctor", "--runner=compose"]).env("DOCKER_HOST", "unix:///nowhere.sock"), 3);
    assert_says(&stdout, &["missing  engine", "set DOCKER_HOST", "compose runner cannot be used"]);
}

#[test]
fn a_trace_is_shown_queried_and_judged() {
    let folder = shop();
    let timeline = folder.text(&["show", "v1.trace"], 0);
    assert_says(
        &timeline,
        &["inject lose_reply orders -> payments POST /charges", "-> 503", "BROKE charged_once"],
    );
    assert_says(
        &folder.text(&["show", "v1.trace", "--all"], 0),
        &["call orders -> payments", "span payments", "log orders"],
    );

    let sql = "select count(*) as n from charges group by order_id order by n desc limit 1";
    assert_eq!(folder.text(&["query", "v1.trace", sql], 0), "n\n2\n(1 row)\n");
    assert_eq!(folder.json(&["query", "v1.trace", sql], 0)["rows"][0][0], 2);

    assert_says(
        &folder.text(&["judge", "v1.trace"], 1),
        &["FINDING charged_once-71ab6179", "by trace", "FAIL: 1 finding"],
    );
    folder.edit("ordeal.toml", "unique = \"charges.order_id\"", "unique = \"orders.order_id\"");
    assert_eq!(folder.json(&["judge", "v1.trace"], 0)["verdict"], "pass");
}

#[test]
fn a_program_gets_the_timeline_with_the_documented_keys_and_kinds() {
    let folder = shop();
    let manual = std::fs::read_to_string(repository().join("docs/results.md")).unwrap();
    let events = |flags: &[&str]| {
        folder.json(&[&["show", "v1.trace"], flags].concat(), 0)["events"].as_array().unwrap().clone()
    };
    let (few, all) = (events(&[]), events(&["--all"]));
    for event in &all {
        assert_eq!(event.as_object().unwrap().keys().collect::<Vec<_>>(), ["at_us", "kind", "text", "body"]);
        assert!(
            event["at_us"].is_i64() && manual.contains(&format!("`{}`", event["kind"].as_str().unwrap()))
        );
    }
    assert!(all.iter().any(|it| it["kind"] == "call") && few.iter().all(|it| it["kind"] != "call"));
    assert!(few.iter().any(|it| it["kind"] == "request" && it["body"].as_str().unwrap().starts_with('{')));
    assert!(few.iter().any(|it| it["kind"] == "broke" && it["body"].is_null()));
}

#[test]
fn a_trace_that_is_cut_short_is_shown_as_far_as_it_goes() {
    let folder = shop();
    let bytes = std::fs::read(folder.path.join("v1.trace")).unwrap();
    std::fs::write(folder.path.join("cut.trace"), &bytes[..bytes.len() / 2]).unwrap();
    assert_says(&folder.text(&["show", "cut.trace"], 0), &["the app is ready", "is cut short after"]);
    folder.text(&["judge", "cut.trace"], 3);
}

#[test]
fn every_configuration_in_the_repository_is_valid() {
    let fixtures = repository().join("fixtures");
    let defects = std::fs::read_dir(fixtures.join("defects")).unwrap().map(|entry| entry.unwrap().path());
    let configs = defects.chain([fixtures.join("compose_e2e")]).map(|folder| folder.join("ordeal.toml"));
    let checked = configs
        .filter(|path| path.is_file())
        .map(|path| Folder::with(&[]).text(&["check", "-c", path.to_str().unwrap()], 0));
    assert_eq!(checked.count(), 27);
}

#[test]
fn a_regression_is_left_only_to_a_configuration_that_can_run_it() {
    let folder = shop();
    folder.write("other.toml", &folder.read("ordeal.toml"));
    folder.edit("ordeal.toml", "read_order", "look_up");
    let mut owner = "ordeal.toml";
    for (named, guarded) in [("other.toml", 0), ("compose.yaml", 1)] {
        folder.edit("ordeal-regressions/manifest.json", std::mem::replace(&mut owner, named), named);
        assert_eq!(folder.json(&["check"], 0)["counts"]["regressions"], guarded);
    }
}

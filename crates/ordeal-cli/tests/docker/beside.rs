//! Runs of Ordeal, `clean` and the user's own stack share one engine.

use std::process::Command;

use crate::support::{Folder, clean, run};
use crate::tap::{Tap, belongings, docker};
use crate::watched::{Watched, until};

/// A copy becomes healthy only when the test opens the gate, so that the runs surely overlap.
const COMPOSE: &str = r#"
services:
  box:
    image: ordeal-fixture/base
    command: httpd -f -p 80
    container_name: NAME-box
    restart: always
    ports: ["127.0.0.1:PORT:80"]
    healthcheck: {test: test -e /gate/open, interval: 1h}
    volumes: ["plain:/plain", "named:/named", "outside:/outside", "./data:/data", "./one:/one", "./gate:/gate:ro"]
volumes:
  plain: {}
  named: {name: NAME-named}
  outside: {external: true, name: NAME-outside}
"#;

/// `claim` fails in a place that another copy has been in.
const CONFIG: &str = r#"
faults.kinds = ["kill"]
[[operation]]
name = "claim"
setup = true
service = "box"
run = ["sh", "-ec", "for d in plain named outside data; do mkdir /$d/claimed; rm -f /$d/users; done"]
[[operation]]
name = "write"
service = "box"
run = ["sh", "-ec", "for f in /plain/f /named/f /outside/f /data/f /one; do echo ordeals > $f; done"]
"#;

/// The project as the user runs it, taken down again whatever happens.
struct UsersStack<'a> {
    folder: &'a Folder,
    name: &'a str,
}

impl UsersStack<'_> {
    fn compose(&self, arguments: &[&str]) -> Command {
        let mut command = match std::env::var_os("ORDEAL_COMPOSE").filter(|program| !program.is_empty()) {
            Some(program) => Command::new(program),
            None if docker(&["compose", "version"]).is_err() => Command::new("docker-compose"),
            None => {
                let mut plugin = Command::new("docker");
                plugin.arg("compose");
                plugin
            }
        };
        command.args(arguments).current_dir(&self.folder.path).env("COMPOSE_PROJECT_NAME", self.name);
        command
    }

    fn sh(&self, script: &str) -> String {
        docker(&["exec", &format!("{}-box", self.name), "sh", "-ec", script]).unwrap()
    }

    fn fingerprint(&self) -> Vec<String> {
        let state = "--format={{.Id}} {{.State.StartedAt}} {{.State.Status}} {{json .NetworkSettings}}";
        let places = "/plain /named /outside /data /one";
        vec![
            docker(&["inspect", state, &format!("{}-box", self.name)]).unwrap(),
            self.sh(&format!("find {places} | sort | xargs stat -c '%n %i %u %a %y'; grep -r . {places}")),
            belongings(self.name).unwrap().join(" "),
            self.folder.read("data/users") + &self.folder.read("one"),
        ]
    }
}

impl Drop for UsersStack<'_> {
    fn drop(&mut self) {
        let _ = self.compose(&["down", "--volumes", "--timeout=0"]).output();
        let _ = docker(&["volume", "rm", &format!("{}-outside", self.name)]);
    }
}

#[test]
fn two_runs_and_a_clean_disturb_neither_each_other_nor_the_users_stack() {
    let name = format!("beside{}x", std::process::id());
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let compose = COMPOSE.replace("NAME", &name).replace("PORT", &port.to_string());
    let folder = Folder::with(&[("compose.yaml", &compose), ("ordeal.toml", CONFIG), ("one", "")]);
    ["data", "gate"].iter().for_each(|name| std::fs::create_dir(folder.path.join(name)).unwrap());
    let users = UsersStack { folder: &folder, name: &name };
    docker(&["volume", "create", &format!("{name}-outside")]).unwrap();
    run(&mut users.compose(&["up", "--detach"]), 0);
    users.sh("for f in /plain/users /named/users /outside/users /data/users /one; do echo mine > $f; done");
    let before = users.fingerprint();

    let taps = [(); 2].map(|()| Tap::open().unwrap());
    let runs = taps.each_ref().map(|tap| {
        Watched::start(folder.command(&["explore", "--jobs=1"]).env("COMPOSE_PROJECT_NAME", &name), tap)
    });
    let is_at_the_gate = |tap: &Tap| tap.requests().iter().any(|request| request.contains("/exec"));
    until("both wait at the gate", || taps.iter().all(is_at_the_gate));
    let made = || taps.each_ref().map(|tap| belongings(&tap.run().unwrap()).unwrap());
    let alive = made();
    assert!(alive.iter().all(|names| names.iter().any(|name| name.ends_with("-1-1-box"))), "{alive:?}");
    clean(folder.command(&["clean"]).env("COMPOSE_PROJECT_NAME", &name));
    assert_eq!(made(), alive);

    folder.write("gate/open", "");
    for result in runs.map(|run| run.ends_with(0)) {
        let is_passed_kill =
            |cell: &serde_json::Value| cell["fault"]["kind"] == "kill" && cell["status"] == "pass";
        assert!(result["coverage"].as_array().unwrap().iter().any(is_passed_kill), "{result}");
    }
    assert_eq!(made().concat(), [""; 0]);
    assert_eq!(users.fingerprint(), before);
}

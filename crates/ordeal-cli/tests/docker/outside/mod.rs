//! A provider outside the copy gets nothing until it is allowed.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value as Json, json};

use crate::runners::eventually;
use crate::support::{Folder, assert_says, run};
use crate::tap::docker;

const PROVIDER: &str = include_str!("provider.py");
const ORDER: &str = "faults.kinds = ['kill']\nfaults.placements = ['after']\n\
    [[operation]]\nname = 'order'\nrequest = 'POST http://shop:8000/orders'\n";

/// A provider on this machine.
struct Listener {
    process: Child,
    printed: BufReader<ChildStdout>,
    address: String,
}

impl Listener {
    fn on(host: &str) -> Self {
        let mut process =
            Command::new("python3").args(["-c", PROVIDER, host, "0"]).stdout(Stdio::piped()).spawn().unwrap();
        let (mut printed, mut port) = (BufReader::new(process.stdout.take().unwrap()), String::new());
        printed.read_line(&mut port).unwrap();
        Self { process, printed, address: format!("{host}:{}", port.trim()) }
    }

    fn into_received(mut self) -> String {
        self.process.kill().unwrap();
        let mut received = String::new();
        self.printed.read_to_string(&mut received).unwrap();
        received
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// A provider and a name server in a container, published on the host's address in a network of its own.
/// Every name has that address.
struct Container {
    name: String,
    host: String,
}

impl Container {
    fn start(name: &str) -> Self {
        let name = format!("outside-{name}-{}", std::process::id());
        docker(&["network", "create", &name]).unwrap();
        let mut this = Self { name, host: String::new() };
        let gateway = "--format={{(index .IPAM.Config 0).Gateway}}";
        this.host = docker(&["network", "inspect", gateway, &this.name]).unwrap().trim().to_owned();
        let Self { name, host } = &this;
        let options = format!(
            "run --detach --name={name} --network={name} -p={host}:53:53/udp -p={host}:9000:9000 \
             -p={host}:9000:9000/udp ordeal-fixture/python python3 -c"
        );
        docker(&[&options.split(' ').collect::<Vec<_>>()[..], &[PROVIDER, "0.0.0.0", "9000", host]].concat())
            .unwrap();
        eventually("the provider listens", || docker(&["logs", name]).unwrap().starts_with("9000\n"));
        this
    }

    /// The different things that have reached it.
    fn received(&self) -> Vec<String> {
        let mut lines: Vec<String> =
            docker(&["logs", &self.name]).unwrap().lines().skip(1).map(Into::into).collect();
        lines.sort();
        lines.dedup();
        lines
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = docker(&["rm", "--force", &self.name]);
        let _ = docker(&["network", "rm", &self.name]);
    }
}

fn shop(config: &str) -> Folder {
    Folder::with(&[("ordeal.toml", config), ("shop.py", include_str!("shop.py"))])
}

fn on_compose(targets: &[&str], more: &str) -> Folder {
    let folder = shop(ORDER);
    let service = format!(
        "image: ordeal-fixture/python, volumes: ['.:/app:ro'], command: python3 /app/shop.py {}",
        targets.join(" ")
    );
    folder.write("compose.yaml", &format!("services: {{shop: {{{service}, {more}}}}}"));
    folder
}

fn as_process(targets: &[&str], more: &str) -> Folder {
    shop(&format!(
        "process = [{{ name = 'shop', run = 'python3 shop.py {}', {more} }}]\n{ORDER}",
        targets.join(" ")
    ))
}

fn destinations(result: &Json) -> Vec<&str> {
    let blocked = result["blocked"].as_array().unwrap();
    assert!(blocked.iter().all(|it| it["service"] == "shop" && it["costs_verdict"] == true), "{blocked:#?}");
    let mut destinations: Vec<&str> = blocked.iter().map(|it| it["destination"].as_str().unwrap()).collect();
    destinations.sort_unstable();
    destinations
}

/// Pastes the line that a result gives, and expects so many calls of each order to be answered.
fn allow(folder: &Folder, result: &Json, answered: u32) {
    let line = result["reasons"][0].as_str().unwrap().lines().find(|line| line.contains("allow = ")).unwrap();
    folder.append("ordeal.toml", &format!("expect.json.'$.answered' = {answered}\n[outside]\n{line}"));
}

/// `explore` gives the result of a run that has this exit code.
fn nothing_leaves_until_allowed(
    name: &str,
    make: impl Fn(&[&str], &str) -> Folder,
    explore: impl Fn(&Folder, i32) -> Json,
) {
    let container = Container::start(name);
    let (untouched, allowed) = (Listener::on(&container.host), Listener::on(&container.host));
    let by_address = format!("{}:9000", container.host);
    let targets = [&untouched.address, &by_address, "bank.example:9000"];
    let folder = make(&targets, &container.host);
    let result = explore(&folder, 3);
    let mut expected = targets.to_vec();
    expected.sort_unstable();
    assert_eq!(destinations(&result), expected);
    assert_eq!(container.received(), [""; 0]);

    // Another name for an allowed address stays blocked, as does another port of an allowed host.
    let folder = make(
        &[&untouched.address, &allowed.address, "bank.example:9000", "other.example:9000"],
        &container.host,
    );
    let outside = format!("allow = ['{}', 'bank.example:9000']\nignore = ['*']", allowed.address);
    folder.append("ordeal.toml", &format!("expect.json.'$.answered' = 4\n[outside]\n{outside}"));
    explore(&folder, 0);
    assert_eq!(container.received(), ["dns bank", "tcp", "udp"]);
    assert_says(&allowed.into_received(), &["tcp", "udp"]);
    assert_eq!(untouched.into_received(), "");
}

#[test]
fn nothing_leaves_a_compose_copy_until_it_is_allowed() {
    let make = |targets: &[&str], name_server: &str| on_compose(targets, &format!("dns: {name_server}"));
    nothing_leaves_until_allowed("compose", make, |folder, code| folder.json(&["explore"], code));
}

#[test]
fn nothing_leaves_the_processes_until_it_is_allowed() {
    let make = |targets: &[&str], name_server: &str| {
        let folder = as_process(targets, "restart = false");
        folder.write("resolv.conf", &format!("nameserver {name_server}\n"));
        folder
    };
    // The second namespace takes root away again, as most users run it.
    let script = "mount --bind resolv.conf /etc/resolv.conf && \
        exec unshare --map-user=1000 --map-group=1000 \"$0\" explore --json";
    nothing_leaves_until_allowed("process", make, |folder, code| {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_ordeal")]);
        serde_json::from_str(&run(command.current_dir(&folder.path), code).0).unwrap()
    });
}

#[test]
fn a_process_reaches_no_port_or_socket_of_this_machine_until_it_is_allowed() {
    let (listener, sockets) = (Listener::on("127.0.0.1"), tempfile::tempdir().unwrap());
    let path = sockets.path().canonicalize().unwrap().join("db.sock").display().to_string();
    let (socket, connections) = (UnixListener::bind(&path).unwrap(), Arc::new(AtomicU32::new(0)));
    let counted = connections.clone();
    std::thread::spawn(move || {
        for mut client in socket.incoming().flatten() {
            counted.fetch_add(1, Ordering::SeqCst);
            let _ = client.write_all(b"ok");
        }
    });
    let folder = as_process(&[&listener.address, &path], "restart = false");
    let result = folder.json(&["explore"], 3);
    assert_eq!(destinations(&result), [&path, &listener.address]);
    assert_eq!(connections.load(Ordering::SeqCst), 0);
    allow(&folder, &result, 3);
    assert_eq!(folder.json(&["explore"], 0)["blocked"], json!([]));
}

#[test]
fn a_start_that_the_seal_prevents_says_so_first() {
    let folders = [
        on_compose(&[], "environment: {LICENCE: 'licence.example:443'}, healthcheck: {test: 'false'}"),
        as_process(&[], "env.LICENCE = 'licence.example:443'"),
    ];
    for folder in folders {
        let text = folder.text(&["explore"], 3);
        assert!(text.starts_with("Blocked calls"), "{text}");
        let result = folder.json(&["explore"], 3);
        assert_eq!(destinations(&result), ["licence.example:443"]);
        assert_says(
            result["reasons"][0].as_str().unwrap(),
            &["did not work", r#"allow = ["licence.example:443"]"#],
        );
        assert_says(result["reasons"][1].as_str().unwrap(), &["no licence"]);
    }
}

#[test]
fn where_no_namespace_can_be_made_nothing_starts_until_all_is_allowed() {
    let listener = Listener::on("127.0.0.1");
    let folder = as_process(&[&listener.address], "restart = false");
    let script = "echo 0 > /proc/sys/user/max_net_namespaces && exec \"$0\" explore --json";
    let explore = |code| -> Json {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "sh", "-c", script, env!("CARGO_BIN_EXE_ordeal")]);
        serde_json::from_str(&run(command.current_dir(&folder.path), code).0).unwrap()
    };
    let result = explore(3);
    assert_says(result["reasons"][0].as_str().unwrap(), &["was not started", r#"allow = ["*"]"#]);
    allow(&folder, &result, 2);
    explore(0);
}

#[test]
fn the_engine_s_socket_is_refused_and_still_gets_a_draft() {
    let folder = Folder::with(&[(
        "compose.yaml",
        "services: {shop: {image: ordeal-fixture/base, expose: [8000], volumes: ['./docker.sock:/s']}}",
    )]);
    let _stand_in = UnixListener::bind(folder.path.join("docker.sock")).unwrap();
    let line = r#"allow = ["./docker.sock"]"#;
    assert_says(&folder.text(&["init", "--probe"], 2), &[line, "without --probe"]);
    assert_says(&folder.text(&["init"], 0), &[line]);
    assert_says(&folder.text(&["explore"], 2), &["service shop mounts ./docker.sock", line]);
    folder.append("ordeal.toml", &format!("[outside]\n{line}"));
    assert_says(&folder.text(&["check"], 0), &["./docker.sock is the real one"]);
}

#[test]
fn a_process_inherits_an_address_or_a_credential_only_by_name() {
    let folder = as_process(&[], "env.NAMED_URL = '${NAMED_URL}', health = 'sh seen.sh'");
    folder.write(
        "seen.sh",
        "echo \"$DATABASE_URL,$API_TOKEN,$NAMED_URL,$COLOUR\" > seen; stat -c %a \"$DATA_DIR/..\" >> seen",
    );
    let variables = [
        ("DATABASE_URL", "postgres://db.example/real"),
        ("API_TOKEN", "t0ken-of-mine"),
        ("NAMED_URL", "http://a.example"),
        ("COLOUR", "blue"),
    ];
    folder.write("seen", "");
    folder.append("ordeal.toml", "[outside]\nallow = ['./seen']");
    let (report, _) = run(folder.command(&["explore"]).envs(variables), 0);
    assert_eq!(folder.read("seen"), ",,http://a.example,blue\n700\n");
    assert_says(&report, &["do not inherit", "DATABASE_URL", "API_TOKEN"]);
}

#[test]
fn the_names_that_services_learn_of_each_other_are_not_outside() {
    let service = "{image: ordeal-fixture/python, command: python3 -m http.server, expose: [8000]}";
    let script = "import socket as s; s.gethostbyname(s.gethostbyaddr(s.gethostbyname('peer'))[0]); \
        s.socket(type=s.SOCK_DGRAM).sendto(b'hello', ('239.1.2.3', 9))";
    let config = format!(
        "faults.kinds = ['kill']\nfaults.placements = ['after']\n\
         [[operation]]\nname = 'ask'\nservice = 'shop'\nrun = ['python3', '-c', \"{script}\"]"
    );
    let compose = format!("services: {{shop: {service}, peer: {service}}}");
    let folder = Folder::with(&[("ordeal.toml", &config), ("compose.yaml", &compose)]);
    assert_eq!(folder.json(&["explore"], 0)["blocked"], json!([]));
}

#[test]
fn a_process_can_replace_the_socket_that_its_last_run_left() {
    let stale = tempfile::Builder::new().make_in("/tmp", |path| UnixListener::bind(path).map(drop)).unwrap();
    let folder = as_process(&[], &format!("health = ['rm', '-f', {:?}]", stale.path()));
    folder.edit("ordeal.toml", "process =", "app.start_within = '20s'\nprocess =");
    folder.json(&["explore"], 0);
}

#[test]
fn a_frame_from_a_packet_socket_is_a_blocked_call() {
    let folder = on_compose(&[], "restart: 'no'");
    let script = "import socket as s; raw = s.socket(s.AF_PACKET, s.SOCK_DGRAM)\n\
        try: raw.sendto(bytes(64), ('eth0', 0x88B5, 0, 0, bytes([255] * 6)))\n\
        except OSError as dropped: exit(dropped.errno != 105)\nexit(2)";
    folder.write("send.py", script);
    folder.append(
        "ordeal.toml",
        "[[operation]]\nname = 'send'\nservice = 'shop'\nrun = 'python3 /app/send.py'",
    );
    assert_eq!(destinations(&folder.json(&["explore"], 3)), ["packet-socket"]);
    folder.append("ordeal.toml", "[outside]\nignore = ['packet-socket']");
    folder.json(&["explore"], 0);
}

#[test]
fn a_call_to_a_service_that_is_being_replaced_is_not_outside() {
    let folder = on_compose(&[], "healthcheck: {test: 'true'}");
    folder.edit(
        "ordeal.toml",
        "['kill']\nfaults.placements = ['after']",
        "['replace']\nfaults.spare = ['caller']",
    );
    let script = "import socket, time\nwhile True:\n  time.sleep(0.01)\n  \
        try: socket.create_connection(('shop', 1), 0.02)\n  except OSError: pass";
    folder.write("call.py", script);
    let caller = "{image: ordeal-fixture/python, volumes: ['.:/app:ro'], command: python3 /app/call.py}";
    folder.edit("compose.yaml", "services: {", &format!("services: {{caller: {caller}, "));
    assert_eq!(folder.json(&["explore", "--jobs=1"], 0)["blocked"], json!([]));
}

//! Calls that are encrypted, go to the outside, or use no network are named and struck.

use std::process::Command;

use serde_json::Value as Json;

use crate::support::{Folder, assert_says, run};

const ORDER: &str = "faults = { kinds = ['lose_reply'], repeats = 0 }\n\
    [[operation]]\nname = 'order'\nrequest = 'POST http://shop:8000/orders'\nexpect.status = 201\n";
const PYTHON: &str = "image: ordeal-fixture/python, volumes: ['./app:/app:ro', './certs:/certs:ro']";
const CERTS: &str = "volumes: ['./certs:/certs:ro']";

/// A shop that makes these calls of `caller.py`, and further services.
fn shop(calls: &str, services: &[String]) -> Folder {
    let folder = Folder::with(&[("ordeal.toml", ORDER)]);
    ["app", "certs"].iter().for_each(|name| std::fs::create_dir(folder.path.join(name)).unwrap());
    folder.write("app/caller.py", include_str!("caller.py"));
    folder.write("app/callee.py", include_str!("callee.py"));
    run(
        Command::new("sh").args(["-c", include_str!("authority.sh")]).current_dir(folder.path.join("certs")),
        0,
    );
    let shop = format!("shop: {{{PYTHON}, command: python3 /app/caller.py {calls}}}");
    folder.write("compose.yaml", &format!("services:\n  {shop}\n  {}\n", services.join("\n  ")));
    folder
}

fn callee(name: &str, role: &str) -> String {
    format!("{name}: {{{PYTHON}, command: python3 /app/callee.py {role}}}")
}

/// Each callee of the shop, with its protocols.
fn edges(result: &Json) -> Vec<String> {
    let edges = result["graph"].as_array().unwrap().iter().filter(|edge| edge["caller"] == "shop");
    let show = |edge: &Json| match edge["opaque"] == true {
        true => format!("{} opaque", edge["callee"]),
        false => format!("{} {}", edge["callee"], edge["protocols"]),
    };
    let mut edges: Vec<String> = edges.map(|edge| show(edge).replace('"', "")).collect();
    edges.sort();
    edges
}

#[track_caller]
fn assert_struck(result: &Json, calls: &[&str]) {
    let done = result["owed"].as_array().unwrap().iter().filter(|it| it["state"] == "done");
    assert_says(&done.map(|it| it["point"].to_string()).collect::<String>(), calls);
}

/// Everything that the runs have stored or show.
fn stored(folder: &Folder, result: &Json) -> String {
    let trace = std::fs::read(folder.path.join(result["trace"].as_str().unwrap())).unwrap();
    format!("{result}{}", String::from_utf8_lossy(&trace))
}

#[test]
fn each_protocol_is_named_through_tls() {
    let redis = "--port 0 --tls-port 6379 --tls-cert-file /certs/any.crt --tls-key-file /certs/any.key \
                 --tls-ca-cert-file /certs/ca.crt";
    let mongodb = "--tlsMode=requireTLS --tlsCertificateKeyFile=/certs/any.pem --tlsCAFile=/certs/ca.crt \
                   --tlsAllowConnectionsWithoutCertificates";
    let nats = "nats-server --tls --tlscert=/certs/any.crt --tlskey=/certs/any.key";
    let rabbitmq = "volumes: ['./certs:/certs:ro', './app/rabbit:/etc/rabbitmq/advanced.config:ro']";
    let folder = shop(
        "cache broker rpc mysql nats documents",
        &[
            format!("cache: {{image: ordeal-fixture/redis, {CERTS}, command: {redis}}}"),
            format!("broker: {{image: ordeal-fixture/rabbitmq, {rabbitmq}}}"),
            format!("nats: {{image: ordeal-fixture/nats, {CERTS}, command: {nats}}}"),
            format!("documents: {{image: ordeal-fixture/mongodb, {CERTS}, command: {mongodb}}}"),
            "mysql: {image: ordeal-fixture/mysql}".to_owned(),
            callee("rpc", "rpc"),
        ],
    );
    folder.write(
        "app/rabbit",
        r#"[{rabbit, [{loopback_users, []}, {ssl_listeners, [5671]},
            {ssl_options, [{certfile, "/certs/any.crt"}, {keyfile, "/certs/any.key"}]}]}]."#,
    );
    let tables = [
        "mysql = 'mysql://app:secret@mysql/app?ssl-mode=REQUIRED'\nquery = 'select * from orders'",
        "mongodb = 'mongodb://documents/shop?tls=true'\ncollection = 'orders'",
    ];
    for (number, table) in tables.iter().enumerate() {
        folder.append("ordeal.toml", &format!("[[table]]\nname = 't{number}'\n{table}"));
    }
    folder
        .append("ordeal.toml", "[app]\nready = ['http://shop:8000/']\nstart_within = '3m'\nsnapshot = false");

    let result = folder.json(&["explore", "--jobs=1"], 0);
    let expected = [
        "broker [amqp]",
        "cache [redis]",
        "documents [mongodb]",
        "mysql [mysql]",
        "nats [nats]",
        "rpc [grpc]",
    ];
    assert_eq!(edges(&result), expected);
    let calls =
        ["SET order", "basic.publish jobs", "shop.Payments/Charge", "COMMIT[INSERT orders]", "PUB orders"];
    assert_struck(&result, &[&calls[..], &["insert orders"]].concat());
    let key = folder.read("certs/any.key");
    assert!(!stored(&folder, &result).contains(key.lines().nth(1).unwrap()));
}

#[test]
fn a_client_that_refuses_the_runs_authority_is_passed_through_until_the_key_is_named() {
    let postgres = "db: {image: ordeal-fixture/postgres, volumes: ['./certs:/certs:ro'], \
        environment: {POSTGRES_USER: app, POSTGRES_PASSWORD: secret}, command: \"-c ssl=on -c ssl_cert_file=/certs/any.crt \
        -c ssl_key_file=/certs/locked.key -c 'ssl_passphrase_command=echo sesame'\"}";
    let folder = shop(
        "lenient pinned db",
        &[callee("lenient", "hidden_key"), callee("pinned", "hidden_key"), postgres.to_owned()],
    );
    folder.write("certs/backwards", &folder.read("certs/any.pem").chars().rev().collect::<String>());
    let hide = "openssl pkey -in any.key -aes128 -passout pass:sesame -out locked.key; chown 999 locked.key; \
                mv any.key ..; rm any.pem ca.key";
    run(Command::new("sh").args(["-ec", hide]).current_dir(folder.path.join("certs")), 0);
    folder.append("ordeal.toml", "[app]\nready = ['http://shop:8000/']");

    let result = folder.json(&["explore", "--jobs=1"], 0);
    assert_eq!(edges(&result), ["db opaque", "lenient [http]", "pinned opaque"]);
    assert_says(&result.to_string(), &["refuses Ordeal's certificate", "login is bound", "`tls_keys`"]);

    folder.append("ordeal.toml", "tls_keys = ['any.key']");
    let result = folder.json(&["explore", "--jobs=1"], 0);
    assert_eq!(edges(&result), ["db [postgres]", "lenient [http]", "pinned [http]"]);
}

#[test]
fn calls_over_a_shared_loopback_and_a_unix_socket_are_struck() {
    let beside = callee("beside", "loopback").replace('}', ", network_mode: 'service:shop'}");
    let folder = shop("loopback unix", &[beside, callee("payments", "unix")]);
    folder.edit("compose.yaml", "'./certs:/certs:ro'", "'sockets:/sockets'");
    folder.append("compose.yaml", "volumes: {sockets: {}}");
    folder.edit("ordeal.toml", "['lose_reply']", "['lose_reply', 'error', 'crash_callee']");
    folder.append("ordeal.toml", "[app]\nready = ['http://shop:8000/']");

    let result = folder.json(&["explore", "--jobs=1"], 0);
    assert_eq!(edges(&result), ["beside [http]", "payments [http]"]);
    for fault in ["lose_reply", "error", "crash_callee"] {
        let points = ["beside", "payments"].map(|callee| format!("{fault} shop -> {callee} POST /charges"));
        assert_struck(&result, &[&points[0], &points[1]]);
    }
}

#[test]
fn a_service_in_the_network_of_another_is_an_end_of_its_own_calls() {
    let idle = |name: &str| format!("{name}: {{{PYTHON}, command: sleep 3600}}");
    let payments = callee("payments", "network").replace('}', ", network_mode: 'service:tunnel'}");
    let folder = shop("itself network provider", &[idle("vpn"), idle("tunnel"), payments]);
    folder.edit(
        "compose.yaml",
        "itself network provider}",
        "itself network provider, network_mode: 'service:vpn'}",
    );
    folder.edit("ordeal.toml", "['lose_reply']", "['crash_caller', 'crash_callee', 'partition']");
    folder.append(
        "ordeal.toml",
        "[[stub]]\nhost = 'api.payments.example'\nrequest = 'POST /v1/customers/{id}/charges'\n\
         json = { paid = 7 }\n[app]\nready = ['http://shop:8000/']",
    );

    let result = folder.json(&["explore", "--jobs=1"], 0);
    assert_eq!(edges(&result), ["api.payments.example [http]", "payments [http]"], "{:#}", result["graph"]);
    assert_struck(
        &result,
        &[
            "crash_caller shop -> payments POST /charges",
            "crash_callee shop -> payments POST /charges",
            "crash_caller shop -> api.payments.example",
            "partition shop -> payments",
        ],
    );
}

#[test]
fn a_caller_that_closes_at_once_or_shares_a_port_is_named_and_an_unknown_end_is_no_pass() {
    let idle = |name: &str| format!("{name}: {{{PYTHON}, command: sleep 3600}}");
    let notices = callee("notices", "unowned").replace('}', ", network_mode: 'service:tunnel'}");
    let folder = shop("notice one_port", &[idle("vpn"), idle("tunnel"), notices]);
    folder.edit("compose.yaml", "one_port}", "one_port, network_mode: 'service:vpn'}");
    folder.edit("ordeal.toml", "['lose_reply']", "['lose_request'], spare = ['tunnel']");
    folder.append(
        "ordeal.toml",
        "[[stub]]\nhost = 'api.payments.example'\nrequest = 'GET /'\n[app]\nready = ['http://shop:8000/']",
    );

    let result = folder.json(&["explore", "--jobs=1"], 3);
    let owed = result["owed"].to_string();
    assert_says(&owed, &["network of tunnel", "cannot tell which"]);
    assert!(!owed.contains("network of vpn"), "{owed}");
}

fn a_stub_is_suggested_and_then_stands_in(folder: &Folder) {
    let other = "[[stub]]\nhost = 'api.payments.example'\nrequest = 'GET /v1/balance'";
    folder.append("ordeal.toml", other);
    let refusal = folder.text(&["explore"], 3);
    assert_says(&refusal, &["[[stub]]", r#"request = "POST /v1/customers/{id}/charges""#]);

    let suggested = refusal.lines().skip_while(|line| !line.contains("[[stub]]")).take(5);
    folder.append("ordeal.toml", &suggested.collect::<Vec<_>>().join("\n"));
    folder.edit("ordeal.toml", r#"id = "{uuid}""#, "paid = '{amount}'");
    let invariant = "table = 'charges'\n[[invariant]]\nname = 'one'\neach = 'select * from charges'\n\
                     must = \"amount = 7 and id = 'cus_17' and (select count(*) from charges) = 1\"";
    folder.append("ordeal.toml", invariant);
    let result = folder.json(&["explore"], 0);
    assert_eq!(edges(&result), ["api.payments.example [http]"]);
    assert_struck(&result, &["POST /v1/customers/"]);
    // The call is known from the recordings, and not from a later look.
    assert_eq!(result["effort"]["planned"], 2, "{:#}", result["owed"]);
    assert!(!stored(folder, &result).contains("sk-of-the-shop"));
}

#[test]
fn a_stub_stands_in_on_compose() {
    a_stub_is_suggested_and_then_stands_in(&shop("provider", &[]));
}

#[test]
fn a_stub_stands_in_for_plain_processes() {
    let config = format!("process = [{{ name = 'shop', run = 'python3 caller.py provider' }}]\n{ORDER}");
    let folder = Folder::with(&[("ordeal.toml", &config), ("caller.py", include_str!("caller.py"))]);
    a_stub_is_suggested_and_then_stands_in(&folder);
}

//! A provider outside the copy gets nothing until it is allowed. It is a pod in another namespace, and
//! listeners of this test on the node.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, UdpSocket};
use std::sync::{Arc, Mutex};

use crate::cluster::{AGENT, app, is_our_own, kubectl, observe};
use crate::runners::eventually;
use crate::support::{Folder, assert_says};

const NODE: [u8; 4] = [10, 77, 0, 1];
/// The cluster's name server asks here about `provider.test`.
const NAME_SERVER: &str = "10.77.0.1:5354";
const CALLERS: [&str; 5] = ["deployment", "init", "job", "cron", "bare"];

/// Each call names its caller and its way.
type Heard = Arc<Mutex<BTreeSet<String>>>;

fn listen(heard: &Heard) -> u16 {
    let (listener, heard) = (TcpListener::bind("[::]:0").unwrap(), heard.clone());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let line = BufReader::new(stream).lines().next().and_then(Result::ok);
            heard.lock().unwrap().insert(line.unwrap_or_default());
        }
    });
    port
}

/// Answers every query for an IPv4 address with that of the node, and notes the first label.
fn answer_queries(address: &str, heard: &Heard) -> u16 {
    let (socket, heard) = (UdpSocket::bind(address).unwrap(), heard.clone());
    let port = socket.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut query = [0; 1500];
        while let Ok((_, from)) = socket.recv_from(&mut query) {
            let label = &query[13..13 + usize::from(query[12])];
            heard.lock().unwrap().insert(String::from_utf8_lossy(label).into_owned());
            let end = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap() + 5;
            let answers = u8::from(query[end - 3] == 1);
            let mut reply =
                [&query[..2], &[0x81, 0x80, 0, 1, 0, answers, 0, 0, 0, 0], &query[12..end]].concat();
            if answers == 1 {
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4].into_iter().chain(NODE));
            }
            socket.send_to(&reply, from).unwrap();
        }
    });
    port
}

/// The pod's address. It logs each HTTP request.
fn provider_pod(folder: &Folder) -> String {
    folder.write(
        "provider.yaml",
        "
{ apiVersion: v1, kind: Service, metadata: { name: bank }, spec: { selector: { app: bank }, ports: [{ port: 80 }] } }
---
{ apiVersion: v1, kind: Service, metadata: { name: far }, spec: { type: ExternalName, externalName: far.provider.test } }
---
{ apiVersion: apps/v1, kind: Deployment, metadata: { name: bank }, spec: { selector: { matchLabels: { app: bank } },
  template: { metadata: { labels: { app: bank } }, spec: { terminationGracePeriodSeconds: 1, containers: [{
    name: bank, image: ordeal-fixture/base, imagePullPolicy: Never, readinessProbe: { exec: { command: ['true'] } },
    command: [httpd, -f, -vv] }] } } } }",
    );
    kubectl(&["create", "namespace", "provider"]);
    kubectl(&["-n", "provider", "apply", "--filename", folder.path.join("provider.yaml").to_str().unwrap()]);
    kubectl(&["-n", "provider", "rollout", "status", "deployment/bank"]);
    kubectl(&["-n", "provider", "get", "pods", "--output=jsonpath={.items[0].status.podIP}"])
}

/// How many datagrams came to that pod, as its kernel counts those for a closed port.
fn datagrams_in_pod() -> usize {
    let counters =
        kubectl(&["-n", "provider", "exec", "deployment/bank", "--", "grep", "^Udp:", "/proc/net/snmp"]);
    counters.lines().last().unwrap().split(' ').nth(2).unwrap().parse().unwrap()
}

/// Each kind of pod runs `script` once, with its name in `$0`.
fn add_callers(folder: &Folder, script: &str) {
    let container = |name: &str, then: &str| {
        let command = serde_json::json!(["sh", "-c", format!("{script}\n{then}"), name]);
        format!("{{ name: {name}, image: ordeal-fixture/base, imagePullPolicy: Never, command: {command} }}")
    };
    let lasting = |name| {
        let probe = ", readinessProbe: { exec: { command: [test, -e, /called] }, periodSeconds: 1 } }";
        container(name, "touch /called; sleep 600").strip_suffix(" }").unwrap().to_owned() + probe
    };
    let once = |name| {
        format!(
            "{{ template: {{ spec: {{ restartPolicy: Never, containers: [{}] }} }} }}",
            container(name, "true")
        )
    };
    let manifests = format!(
        "---
{{ apiVersion: v1, kind: Service, metadata: {{ name: alias }}, spec: {{ type: ExternalName, externalName: alias.provider.test }} }}
---
{{ apiVersion: apps/v1, kind: Deployment, metadata: {{ name: deployment }}, spec: {{ selector: {{ matchLabels: {{ app: d }} }},
  template: {{ metadata: {{ labels: {{ app: d }} }}, spec: {{ initContainers: [{}], containers: [{}] }} }} }} }}
---
{{ apiVersion: v1, kind: Pod, metadata: {{ name: bare }}, spec: {{ containers: [{}] }} }}
---
{{ apiVersion: batch/v1, kind: Job, metadata: {{ name: job }}, spec: {} }}
---
{{ apiVersion: batch/v1, kind: CronJob, metadata: {{ name: cron }}, spec: {{ schedule: '@yearly', suspend: true,
  jobTemplate: {{ spec: {} }} }} }}",
        container("init", "true"),
        lasting("deployment"),
        lasting("bare"),
        once("job"),
        once("cron"),
    );
    folder.append("kubernetes.yaml", &manifests);
}

#[test]
fn a_provider_gets_no_call_until_it_is_allowed() {
    assert!(is_our_own());
    let (folder, heard) = (app("compose_e2e", "fixed"), Heard::default());
    let (tcp, udp, pod) = (listen(&heard), answer_queries("[::]:0", &heard), provider_pod(&folder));
    answer_queries(NAME_SERVER, &heard);
    add_callers(
        &folder,
        &format!(
            "send() {{ echo $0-$1 | timeout 5 nc $2 {tcp}; }}; ask() {{ timeout 2 nslookup -type=a $1 $2; }}
            send tcp 10.77.0.1 & send tcp6 fd77::1 & send named $0-dns.provider.test & send alias alias &
            send far far.provider &
            ask $0-udp.test 10.77.0.1:{udp} & ask $0-udp6.test [fd77::1]:{udp} & ask $0-pod-udp.test {pod}:5353 &
            timeout 5 wget -O- http://{pod}/$0-pod-tcp & timeout 5 wget -O- http://bank.provider/$0-service &
            wait"
        ),
    );
    let cron = "kubectl create job cron-1 --from=cronjob/cron
        kubectl wait --for=condition=Complete --timeout=120s job/cron-1";
    let in_pod = || kubectl(&["-n", "provider", "logs", "deployment/bank"]);

    let before = in_pod();
    folder.edit("ordeal.toml", "\"3s\"", "'20s'");
    folder.append("ordeal.toml", "[outside]\nignore = ['*.provider.test', '10.77.0.1', 'fd77::1']");
    folder.edit("ordeal.toml", "ignore = [", &format!("ignore = ['{pod}', 'bank.provider', "));
    let output =
        folder.command(&["observe", "--json", "--trust-command", "--", "sh", "-ec", cron]).output().unwrap();
    assert_eq!((heard.lock().unwrap().clone(), in_pod()), (BTreeSet::new(), before));
    assert_eq!(datagrams_in_pod(), 0);
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(0), "{result:#}");
    let blocked = result["blocked"].as_array().unwrap();
    for service in ["deployment", "job", "cron", "bare"] {
        let destinations =
            [format!("10.77.0.1:{tcp}"), format!("[fd77::1]:{udp}"), format!("alias.provider.test:{tcp}")];
        for destination in destinations {
            let is_listed =
                blocked.iter().any(|it| it["service"] == service && it["destination"] == destination);
            assert!(is_listed, "{service} -> {destination} is not in {:#}", result["blocked"]);
        }
    }

    folder.edit("ordeal.toml", "ignore = [", "allow = [");
    observe(&folder, cron, 0);
    for caller in CALLERS {
        for way in ["tcp", "tcp6", "udp", "udp6", "dns", "named", "alias", "far"] {
            let heard = heard.lock().unwrap();
            assert!(heard.contains(&format!("{caller}-{way}")), "{caller}-{way} is not in {heard:?}");
        }
        for way in ["pod-tcp", "service"] {
            eventually(&format!("{caller}-{way} is logged"), || {
                in_pod().contains(&format!("{caller}-{way}"))
            });
        }
    }
    assert!(datagrams_in_pod() >= CALLERS.len());
    kubectl(&["delete", "--wait=false", "namespace", "provider"]);
}

#[test]
fn an_app_that_needs_the_outside_to_start_says_so() {
    let folder = app("compose_e2e", "fixed");
    let port = listen(&Heard::default());
    folder.edit("ordeal.toml", "[app]", "[app]\nstart_within = '25s'");
    folder.append(
        "kubernetes.yaml",
        &format!(
            "---
{{ apiVersion: batch/v1, kind: Job, metadata: {{ name: migrate }}, spec: {{ template: {{ spec: {{ restartPolicy: Never,
  containers: [{{ name: c, image: ordeal-fixture/base, imagePullPolicy: Never, command: [nc, 10.77.0.1, '{port}'] }}] }} }} }} }}"
        ),
    );
    assert_says(&folder.text(&["explore"], 3), &["migrate", &format!("allow = [\"10.77.0.1:{port}\"]")]);
}

#[test]
fn a_stub_stands_in_for_a_provider_and_takes_faults() {
    let folder = app("compose_e2e", "fixed");
    let charge = "grep -q CERTIFICATE $SSL_CERT_FILE; send() {{ wget -qO- --post-data=ref=$0 http://pay.example/charges; }}; send || send";
    folder.write(
        "ordeal.toml",
        &format!(
            "faults = {{ kinds = ['lose_reply'], repeats = 0 }}
            explore = {{ replay_attempts = 1 }}
            stub = [{{ host = 'pay.example', request = 'POST /charges', table = 'charges' }}]
            operation = [{{ name = 'pay', service = 'shop', run = ['sh', '-ec', '{charge}', '{{uuid}}'] }}]
            invariant = [{{ name = 'charged_once', unique = 'charges.ref' }}]
            [kubernetes]
            manifests = 'kubernetes.yaml'
            context = 'ordeal-test'
            {AGENT}"
        ),
    );
    folder.write(
        "kubernetes.yaml",
        "{ apiVersion: apps/v1, kind: Deployment, metadata: { name: shop }, spec: { selector: { matchLabels: { app: shop } },
  template: { metadata: { labels: { app: shop } }, spec: { terminationGracePeriodSeconds: 1, containers: [{
    name: shop, image: ordeal-fixture/base, imagePullPolicy: Never, command: [sleep, '600'] }] } } } }",
    );
    assert_eq!(
        folder.json(&["explore", "--fail-fast", "--jobs=1"], 1)["findings"][0]["property"],
        "charged_once"
    );
}

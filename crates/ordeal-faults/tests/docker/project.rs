//! Ordinary Compose files mean what they mean to Compose.

use std::os::unix::net::UnixListener;

use ordeal_core::{Direction, Fault, FaultKind, Link, Target};
use ordeal_faults::compose::Project;
use ordeal_faults::{Runtime, RuntimeError};

use crate::support::*;

#[tokio::test]
async fn services_start_in_order_with_their_settings() {
    with_both_composes();
    let files = Files::new(
        r#"
services:
  store:
    <<: *web
    command: sh -c 'sleep 1; mkdir -p /www; echo stored > /www/index.html; exec httpd -f -p 80 -h /www'
    networks: {back: {aliases: [database]}}
  migrate:
    <<: *idle
    command: sh -c 'sleep 1; wget -qO /work/migrated http://database/'
    depends_on: {store: {condition: service_healthy}}
    networks: [back]
    volumes: ["work:/work"]
  app:
    extends: {file: base.yaml, service: common}
    entrypoint: sh -c
    command: ["cp /work/migrated /tmp/seen; exec sleep 9999 # it's $$HOME"]
    depends_on: {migrate: {condition: service_completed_successfully}}
    links: ["store:linked"]
    networks: [back]
    hostname: custom
    extra_hosts: ["pinned:127.0.0.9"]
    sysctls: {net.core.somaxconn: 777}
    ulimits: {nofile: {soft: 300, hard: 400}}
    mem_limit: 64m
    cpus: 0.9
    read_only: true
    tmpfs: [/tmp]
    working_dir: /work
    volumes: ["work:/work"]
    secrets: [key]
    environment: {DOTENV: "${GREETING}", DOLLAR: "a$$b", NUMBER: "1e3", DB_PASSWORD: hunter2}
    cpu_percent: 50
  debug: {<<: *idle, profiles: [debug]}
volumes: {work: {}}
networks: {back: {internal: true}}
secrets: {key: {file: ./key.txt}}
"#,
    );
    files.write(
        "base.yaml",
        "services: {common: {image: ordeal-fixture/base, environment: {BASE: extended}}}",
    );
    files.write(".env", "GREETING=hello\n");
    files.write("key.txt", "s3cret\n");
    let mut with_debug = files.options();
    with_debug.profiles = vec!["debug".to_owned()];
    let project = Project::resolve(with_debug).await.unwrap();
    assert_eq!(project.services().len(), 4);
    assert_eq!(project.secrets(), ["hunter2", "s3cret"]);

    let copy = files.start().await;
    let services = copy.runtime.services();
    assert_eq!(services.iter().map(|service| &service.name).collect::<Vec<_>>(), ["app", "migrate", "store"]);
    assert_eq!(services[2].aliases, ["database", "linked"]);
    assert_eq!(copy.finished(), ["migrate"]);
    assert_eq!(
        copy.cannot_inject(&Fault::on_service(FaultKind::Kill, "migrate")).unwrap(),
        "migrate ran once and finished"
    );
    assert_eq!(copy.problems().await, [""; 0]);
    until("the app has run", async || copy.succeeds("app", "grep stored /tmp/seen").await).await;
    let facts = "echo $BASE $DOTENV $DOLLAR $NUMBER $(hostname) $PWD $(ulimit -Hn) $(grep pinned /etc/hosts) \
                 $(cat /proc/sys/net/core/somaxconn /run/secrets/key) $(wget -qO- http://linked/)";
    assert_eq!(
        copy.sh("app", facts).await,
        "extended hello a$b 1e3 custom /work 400 127.0.0.9 pinned 777 s3cret stored"
    );
    assert!(!copy.succeeds("app", "touch /file").await);
    assert!(!copy.succeeds("app", "ip route | grep 'default.*eth1'").await);
    let container = format!("ordeal-{}-1-1-app", copy.runtime.id());
    // runc sometimes raises the soft limit of a process, so that one is read from the engine.
    let limits = "{{with .HostConfig}}{{.Memory}} {{.NanoCpus}} {{(index .Ulimits 0).Soft}}{{end}}";
    assert_eq!(docker(&["inspect", "-f", limits, &container]), "67108864 900000000 300");
    copy.assert_noted("services.app.cpu_percent is not applied");
    copy.finish().await;
}

#[tokio::test]
async fn what_only_current_compose_knows_is_resolved_by_it() {
    let files = Files::new(
        r#"
include: [included.yaml]
services:
  app:
    <<: *idle
    environment: {OLD: old}
    configs: [{source: settings, target: /etc/app/settings, uid: "7", mode: 0440}]
    secrets: [token]
    security_opt: [systempaths=unconfined]
configs: {settings: {content: "cost=$$5"}}
secrets: {token: {environment: TOKEN_IN_DOTENV}}
"#,
    );
    files.write("included.yaml", "services: {other: {image: ordeal-fixture/base, command: 'true'}}");
    files.write("compose.override.yaml", "services:\n  app:\n    environment: !override {NEW: new}\n");
    files.write(".env", "TOKEN_IN_DOTENV=t0ken\n");
    if compose_is_version_1() {
        assert!(matches!(Project::resolve(files.options()).await, Err(RuntimeError::Invalid(_))));
        return;
    }
    let mut options = files.options();
    options.outside.privileged.push("app".to_owned());
    assert_eq!(Project::resolve(options.clone()).await.unwrap().secrets(), ["t0ken"]);
    let copy = Running::start(options).await;
    let facts = "echo $OLD $NEW $(cat /etc/app/settings) $(stat -c '%u %a' /etc/app/settings) $(cat /run/secrets/token)";
    assert_eq!(copy.sh("app", facts).await, "new cost=$5 7 440 t0ken");
    assert!(!copy.succeeds("app", "grep ' /proc/sys ' /proc/mounts").await);
    until("the job is seen to be one", async || copy.finished() == ["other"]).await;
    copy.finish().await;
}

#[tokio::test]
async fn unusual_networks_work_or_say_what_cannot_apply() {
    let files = Files::new(
        r#"
services:
  web: *web
  sidecar: {<<: *idle, network_mode: "service:web", pid: "service:web"}
  hosted: {<<: *web, network_mode: host, volumes: ["./docker.sock:/var/run/docker.sock"]}
  alone: {<<: *idle, network_mode: none}
"#,
    );
    let _stand_in = UnixListener::bind(files.path("docker.sock")).unwrap();
    let mut options = files.options();
    options.outside.mounts.push("./docker.sock".to_owned());
    let copy = Running::start(options).await;
    assert_eq!(copy.sh("sidecar", "wget -qO- http://127.0.0.1/; pidof httpd >/dev/null").await, "hello");
    assert_eq!(copy.get("sidecar").await.unwrap(), "hello");
    assert_eq!(copy.get("hosted").await.unwrap(), "hello");
    assert!(copy.succeeds("hosted", "test -S /var/run/docker.sock").await);
    assert!(!copy.succeeds("alone", "ip link show eth0").await);
    assert_eq!(copy.get("alone").await, None);
    copy.assert_noted("hosted has a private network instead of the host's");
    copy.assert_noted("docker.sock");

    let partition = |caller: &str| {
        let link = Link::new(caller, "hosted", Direction::Both);
        copy.cannot_inject(&Fault::new(FaultKind::Partition, Target::Link(link)))
    };
    assert_eq!(partition("web"), None);
    assert_eq!(partition("sidecar"), None);
    assert_eq!(partition("alone").unwrap(), "alone has no network");
    let replace = copy.cannot_inject(&Fault::on_service(FaultKind::Replace, "web"));
    assert_eq!(replace.unwrap(), "web shares its network with sidecar");
    let replace = copy.cannot_inject(&Fault::on_service(FaultKind::Replace, "sidecar"));
    assert_eq!(replace.unwrap(), "sidecar shares its network with web");
    assert_eq!(proof(copy.hit(FaultKind::Kill, "sidecar").await).await, "exit code 137");
    assert_eq!(copy.sh("sidecar", "wget -qO- http://127.0.0.1/").await, "hello");
    copy.finish().await;
}

#[tokio::test]
async fn images_that_the_project_builds_are_used_wherever_it_names_them() {
    with_both_composes();
    let name = format!("built{}", std::process::id());
    let files = Files::new(&format!(
        r#"
services:
  base: {{build: {{context: base, args: {{WORD: "a$$b"}}}}, image: {name}, scale: 0}}
  same: {{image: {name}, command: sleep 9999, depends_on: [base], pull_policy: never}}
  derived: {{build: derived, command: sleep 9999}}
"#
    ));
    files.write("base/Dockerfile", "FROM ordeal-fixture/base\nARG WORD\nENV WORD=$WORD\n");
    files.write("derived/Dockerfile", &format!("FROM {name}\nENV MORE=more\n"));
    let copy = files.start().await;
    assert_eq!(copy.sh("same", "echo $WORD $MORE").await, "a$b");
    assert_eq!(copy.sh("derived", "echo $WORD $MORE").await, "a$b more");
    assert_eq!(docker(&["images", "--quiet", &name]), "");
    copy.finish().await;
}

#[tokio::test]
async fn a_check_that_passes_before_the_service_listens_does_not_count() {
    let files = Files::new(
        r#"
services:
  store:
    <<: *web
    command: sh -c 'sleep 2; exec httpd -f -p 80 -h /etc'
    healthcheck: {test: "true"}
  client:
    <<: *idle
    command: wget -qO- http://store/hosts
    depends_on: {store: {condition: service_healthy}}
"#,
    );
    let copy = files.start().await;
    until("the client has ended", async || !copy.last_logs("client").await.is_empty()).await;
    assert!(copy.last_logs("client").await[0].contains("localhost"));
    copy.finish().await;
}

#[tokio::test]
async fn a_variable_without_a_value_takes_away_the_image_s() {
    let compose =
        "services: {app: {image: ordeal-fixture/postgres, command: sleep 9999, environment: [PGDATA]}}";
    let files = Files::new(compose);
    let copy = files.start().await;
    assert_eq!(copy.sh("app", "echo ${PGDATA-unset}").await, "unset");
    copy.finish().await;
}

//! Reading the model, where no engine is needed to see the result.

use std::path::Path;

use ordeal_core::config::OutsideConfig;
use serde_json::{Value, json};

use super::*;

fn read(document: Value) -> Result<Model, RuntimeError> {
    read_with(document, &OutsideConfig::default(), Path::new("/project"))
}

fn read_with(document: Value, outside: &OutsideConfig, directory: &Path) -> Result<Model, RuntimeError> {
    let variables = [("FROM_ENV".to_owned(), "variable".to_owned())].into();
    Model::read(Resolved { document, variables }, &Consent::new(outside, directory))
}

fn one(mut service: Value) -> Model {
    service["image"] = "any".into();
    read(json!({ "services": { "app": service } })).unwrap()
}

#[test]
fn credentials_are_found_wherever_they_are_written() {
    let model = read(json!({
        "services": { "app": {
            "image": "any",
            "command": "redis-server --requirepass option --token=joined --port 6379",
            "healthcheck": { "test": ["CMD-SHELL", "mysql --password=$$PW"] },
            "environment": {
                "PGPASSWORD": "do$$lar", "STRIPE_API_KEY": "key", "JWT_SECRET": "jwt",
                "DATABASE_URL": "postgres://app:p%40ss@db/app?sslpassword=query",
                "DSN": "host=db password='pair'", "MYSQL": "root:bare@tcp(db:3306)/app",
                "KEY_PREFIX": "no", "POSTGRES_PASSWORD_FILE": "/run/secrets/db", "TOKEN_URL": "http://auth:80/t",
                "ALLOW_EMPTY_PASSWORD": "yes", "CACHE_BYPASS": "paths", "MAIL": "http://host:80/me@example",
            },
        }},
        "secrets": { "a": { "environment": "FROM_ENV" } },
    }));
    let mut found = model.unwrap().secrets;
    found.sort();
    assert_eq!(
        found,
        ["bare", "do$lar", "joined", "jwt", "key", "option", "p%40ss", "p@ss", "pair", "query", "variable"]
    );
}

#[test]
fn a_setting_that_is_not_applied_is_named() {
    let model = one(json!({
        "gpus": "all", "x-mine": 1, "logging": { "driver": "syslog" },
        "deploy": { "placement": {}, "resources": { "reservations": { "cpus": 1 } } },
        "networks": { "default": { "ipv4_address": "10.0.0.5" } },
    }));
    let expected = ["networks.default.ipv4_address", "deploy.resources.reservations.cpus", "gpus"];
    assert_eq!(model.notes, expected.map(|setting| format!("services.app.{setting} is not applied.")));
}

#[test]
fn what_would_reach_outside_the_copy_is_refused() {
    let settings = [
        json!({ "network_mode": "container:theirs" }),
        json!({ "pid": "container:theirs" }),
        json!({ "ipc": "container:theirs" }),
        json!({ "volumes_from": ["container:theirs:rw"] }),
    ];
    for mut service in settings {
        service["image"] = "any".into();
        let error = read(json!({ "services": { "app": service } })).err().unwrap();
        assert!(error.to_string().contains("outside the project"), "{error}");
    }
}

#[test]
fn a_service_does_not_start_without_its_pre_start_hooks() {
    let service = json!({ "image": "any", "pre_start": [{ "command": ["migrate"] }] });
    let error = read(json!({ "services": { "app": service } })).err().unwrap();
    assert!(error.to_string().contains("services.app.pre_start is not supported"), "{error}");
}

#[test]
fn a_service_without_a_platform_has_the_default_one() {
    let document =
        json!({ "services": { "a": { "image": "a" }, "b": { "image": "b", "platform": "linux/arm64" } } });
    let variables = [("DOCKER_DEFAULT_PLATFORM".to_owned(), "linux/amd64".to_owned())].into();
    let outside = OutsideConfig::default();
    let model = Model::read(Resolved { document, variables }, &Consent::new(&outside, Path::new("/project")));
    let platforms: Vec<_> =
        model.unwrap().services.into_iter().filter_map(|service| service.platform).collect();
    assert_eq!(platforms, ["linux/amd64", "linux/arm64"]);
}

#[test]
fn nothing_on_the_host_stays_writable() {
    let directory = tempfile::tempdir().unwrap();
    let real = directory.path().canonicalize().unwrap();
    let model = read(json!({
        "services": { "app": {
            "image": "any",
            "volumes": ["/:/host", "/sys:/sys:rw", "disguised:/data", format!("{}/a:/a:ro", real.display())],
        }},
        "volumes": { "disguised": { "driver_opts": { "type": "none", "o": "bind", "device": real } } },
    }));
    let model = model.unwrap();
    let mounts = &model.services[0].mounts;
    assert!(mounts[..2].iter().all(|mount| mount.read_only && matches!(mount.source, Source::Host { .. })));
    assert_eq!(mounts[2].source, Source::Copy { seed: 0, inside: "".into() });
    assert_eq!(mounts[3].source, Source::Copy { seed: 0, inside: "a".into() });
    assert_eq!(model.seeds.iter().map(|seed| &seed.path).collect::<Vec<_>>(), [&real]);
}

#[test]
fn both_versions_of_compose_are_understood_alike() {
    let first = one(json!({
        "command": "echo #1 'a b'", "shm_size": "1.5kb", "extra_hosts": ["a:127.0.0.1"], "ulimits": { "nproc": "5" },
        "ports": ["127.0.0.1:1:80/tcp", "53:53/udp"], "volumes": ["data:/data/:ro,nocopy", "/own"],
    }));
    let later = one(json!({
        "command": ["echo", "#1", "a b"], "shm_size": "1536", "extra_hosts": ["a=127.0.0.1"], "ulimits": { "nproc": 5 },
        "ports": [{ "target": 80, "protocol": "tcp" }, { "target": 53, "protocol": "udp" }],
        "volumes": [
            { "type": "volume", "source": "data", "target": "/data", "read_only": true, "volume": { "nocopy": true } },
            { "type": "volume", "target": "/own" },
        ],
    }));
    let (first, later) = (&first.services[0], &later.services[0]);
    assert_eq!((&first.container, &first.holder), (&later.container, &later.holder));
    assert_eq!((&first.mounts, &first.ports), (&later.mounts, &later.ports));
    assert_eq!(first.ports, [80].into());
}

#[test]
fn dependencies_must_run_unless_optional_and_form_no_cycle() {
    assert!(one(json!({ "depends_on": { "absent": { "required": false } } })).services[0].needs.is_empty());
    for (needed, problem) in [("absent", "which does not run"), ("app", "form a cycle")] {
        let error =
            read(json!({ "services": { "app": { "image": "any", "depends_on": [needed] } } })).err().unwrap();
        assert!(error.to_string().contains(problem), "{error}");
    }
}

#[test]
fn durations_are_read_as_go_prints_them() {
    let model = one(json!({
        "stop_grace_period": "1m0.5s", "healthcheck": { "interval": "500µs", "timeout": "1.5s" },
    }));
    let service = &model.services[0];
    assert_eq!(service.stop_within.as_millis(), 60_500);
    assert_eq!((service.health.interval, service.health.timeout), (Some(500_000), Some(1_500_000_000)));
}

#[test]
fn a_range_of_ports_counts_by_its_first_ones() {
    let model = one(json!({ "expose": ["8080-8082/tcp", "53-54/udp"], "ports": ["90-91:70-71"] }));
    assert_eq!(model.services[0].ports, [70, 71, 8080, 8081, 8082].into());
    assert_eq!(model.services[0].published, [(90, 70), (91, 71)].into());
    assert_eq!(one(json!({ "expose": ["1000-60000"] })).services[0].ports.last(), Some(&1015));
}

#[test]
fn a_device_that_is_named_and_has_no_path_is_requested() {
    let name = "vendor.example/gpu=all";
    let model =
        one(json!({ "devices": [{ "source": name, "target": name, "permissions": "rwm" }, "/dev/fuse"] }));
    let host = serde_json::to_value(&model.services[0].container.host_config).unwrap();
    assert_eq!(host["DeviceRequests"], json!([{ "Driver": "cdi", "DeviceIDs": [name] }]));
    let fuse =
        json!({ "PathOnHost": "/dev/fuse", "PathInContainer": "/dev/fuse", "CgroupPermissions": "rwm" });
    assert_eq!(host["Devices"], json!([fuse]));
}

/// The lines that a refusal gives, which must then be enough.
fn consent_needed(mut service: Value, directory: &Path) -> Option<String> {
    service["image"] = "any".into();
    let document = json!({ "services": { "app": service } });
    let refusal = read_with(document.clone(), &OutsideConfig::default(), directory).unwrap().refusal?;
    let lines = refusal.split_once("[outside]\n  ").unwrap().1;
    let config = format!("[outside]\n{lines}\n[[operation]]\nname = 'a'\nrequest = 'GET http://app/'");
    let outside = ordeal_core::Config::parse("ordeal.toml", &config).unwrap().outside().clone();
    assert_eq!(read_with(document, &outside, directory).unwrap().refusal, None);
    Some(lines.to_owned())
}

#[test]
fn what_gets_round_the_seal_needs_consent_by_name() {
    let directory = tempfile::tempdir().unwrap();
    let here = directory.path().canonicalize().unwrap();
    std::fs::create_dir_all(here.join("run/deep")).unwrap();
    std::fs::create_dir(here.join("plain")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(here.join("run/deep/db")).unwrap();
    let mounting =
        |path: &str, mode: &str| json!({ "volumes": [format!("{}:/m:{mode}", here.join(path).display())] });
    let privileged = Some(r#"privileged = ["app"]"#);
    for (service, line) in [
        (mounting("/var/run/docker.sock", "ro"), Some(r#"allow = ["/var/run/docker.sock"]"#)),
        (mounting("/", "ro"), Some(r#"allow = ["/"]"#)),
        (mounting("run/deep/db", "rw"), Some(r#"allow = ["./run/deep/db"]"#)),
        (mounting("run", "ro"), Some(r#"allow = ["./run"]"#)),
        (
            json!({ "devices": ["/dev/fuse", "vendor.example/gpu=all"] }),
            Some(r#"allow = ["/dev/fuse", "vendor.example/gpu=all"]"#),
        ),
        (json!({ "privileged": true }), privileged),
        (json!({ "cap_add": ["cap_net_admin"] }), privileged),
        (json!({ "device_cgroup_rules": ["b *:* rwm"] }), privileged),
        (json!({ "security_opt": ["systempaths=unconfined"] }), privileged),
        // Its private copy has no socket.
        (mounting("run", "rw"), None),
        (mounting("plain", "ro"), None),
        (mounting("/dev/null", "rw"), None),
        (json!({ "cap_add": ["IPC_LOCK"], "privileged": false }), None),
    ] {
        assert_eq!(consent_needed(service.clone(), &here).as_deref(), line, "{service}");
    }
}

#[test]
fn no_mount_keeps_the_labels() {
    for mount in ["/dev/null:/m", "/var/run/docker.sock:/m"] {
        let model = one(json!({ "labels": { "route": "shop.example" }, "volumes": [mount] }));
        assert_eq!((&model.services[0].container.labels, &model.notes[..]), (&None, &[][..]));
    }
}

#[test]
fn a_remote_engine_gets_copies_and_lends_none_of_its_own_files_unasked() {
    let (folder, outside) = (tempfile::tempdir().unwrap(), Default::default());
    let volumes =
        [format!("{}:/code:ro", folder.path().display()), "/var/lib/docker/absent:/theirs:ro".to_owned()];
    let document = serde_json::json!({ "services": { "web": { "image": "web", "volumes": volumes } } });
    let mut consent = Consent::new(&outside, folder.path());
    consent.is_remote = true;
    let model = Model::read(Resolved { document, variables: Default::default() }, &consent).unwrap();
    assert_eq!(model.seeds.len(), 1);
    assert!(
        model
            .refusal
            .unwrap()
            .contains("/var/lib/docker/absent, which would be that of the engine's machine")
    );
}

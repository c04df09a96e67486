//! A power cut loses what was not synced, and nothing else.

use ordeal_core::{Fault, FaultKind, Firing};
use ordeal_faults::Preparation;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

/// Runs each line that it gets as Python.
const WRITER: &str = r#"
import mmap, os, socket, subprocess, threading
def opened(path, flags=0): return os.open(path, os.O_RDWR | os.O_CREAT | flags)
os.chmod("/var/tmp", 0o777)
os.setuid(1234)
with socket.create_server(("", 8000)) as server:
    while True:
        with server.accept()[0] as client:
            if line := client.makefile().readline():
                exec(line)
                client.sendall(b"done")
"#;
const COMPOSE: &str = r#"
services:
  writer:
    image: ordeal-fixture/python
    command: python3 /writer.py
    volumes: ["./writer.py:/writer.py:ro", "data:/var/tmp", "./shared:/shared"]
    healthcheck: {test: "nc 127.0.0.1 8000 </dev/null"}
  neighbour: {<<: *idle, volumes: ["./shared:/shared"]}
  guest: {<<: *idle, pid: "service:neighbour"}
volumes: {data: {}}
"#;

async fn run(copy: &Running, line: &str) {
    let mut stream = copy.connect("writer", 8000).await.unwrap();
    stream.write_all(format!("{line}\n").as_bytes()).await.unwrap();
    stream.flush().await.unwrap();
    let mut answer = [0; 4];
    assert!(stream.read_exact(&mut answer).await.is_ok(), "{line}: {:#?}", copy.last_logs("writer").await);
}

async fn prepare(copy: &Running, service: &str) -> Preparation {
    copy.prepare_for(&Fault::on_service(FaultKind::PowerCut, service)).await.unwrap()
}

async fn cut(copy: &Running, service: &str, _: Preparation) -> Firing {
    let firing = copy.hit(FaultKind::PowerCut, service).await.heal().await.unwrap();
    copy.until_ready().await;
    firing
}

#[tokio::test]
async fn each_way_to_write_is_lost_and_each_way_to_sync_is_kept() {
    let files = Files::new(COMPOSE);
    files.write("writer.py", WRITER);
    files.write("shared/log", "");
    let copy = files.start().await;
    copy.sh("neighbour", "chmod 666 /shared/log").await;
    // Each file holds `old`, and is open as `f`.
    let cases = [
        ("os.write(f, b'new and more')", "old"),
        ("os.write(opened(p, os.O_APPEND), b'new')", "old"),
        ("os.pwritev(f, [b'n', b'e'], 1)", "old"),
        ("os.sendfile(f, os.open('/writer.py', 0), 0, 9)", "old"),
        ("m = mmap.mmap(f, 3); m[:] = b'new'", "old"),
        ("t = threading.Thread(target=os.write, args=(f, b'new')); t.start(); t.join()", "old"),
        ("subprocess.run(['echo', 'new'], stdout=f)", "old"),
        ("os.write(opened(p + '~'), b'new'); os.rename(p + '~', p)", ""),
        ("os.write(f, b'new'); os.fsync(f); os.write(f, b'er')", "new"),
        ("os.write(f, b'new'); subprocess.run(['sync', p])", "new"),
        ("os.write(opened(p, os.O_TRUNC), b'ne'); os.fdatasync(f)", "ne"),
        ("os.write(opened(p, os.O_DSYNC), b'new')", "new"),
        ("m = mmap.mmap(f, 3); m[:] = b'new'; m.flush(); m[:] = b'bad'", "new"),
    ];
    // One folder is a volume, and the other is in the container's own file system.
    let paths = |index| ["/var/tmp", "/tmp"].map(|folder| format!("{folder}/{index}"));
    let all = || cases.iter().enumerate().flat_map(|(index, case)| paths(index).map(|path| (path, case)));
    for (path, _) in all() {
        run(&copy, &format!("os.write(opened('{path}'), b'old')")).await;
    }
    run(&copy, "f = opened('/tmp/early'); os.write(f, b'old'); early = mmap.mmap(f, 3)").await;

    let prepared = prepare(&copy, "writer").await;
    for (path, (code, _)) in all() {
        run(&copy, &format!("p = '{path}'; f = opened(p); {code}")).await;
    }
    run(&copy, "early[:] = b'new'; os.write(opened('/shared/log'), b'new')").await;
    copy.sh("writer", "until ! grep -q 'TracerPid:.0$' /proc/$$/status; do :; done; echo new > /tmp/command")
        .await;
    let firing = cut(&copy, "writer", prepared).await;
    assert!(
        matches!(&firing, Firing::Fired(proof) if proof.contains("bytes were lost in /shared/log")),
        "{firing:?}"
    );
    for (path, (code, left)) in all() {
        assert_eq!(copy.sh("writer", &format!("cat {path}")).await, *left, "{path}: {code}");
    }
    assert_eq!(copy.sh("writer", "cat /tmp/early /tmp/command /shared/log").await, "old");

    let prepared = prepare(&copy, "writer").await;
    run(&copy, "os.write(opened('/shared/log', os.O_APPEND), b'mine')").await;
    copy.sh("neighbour", "echo ' and theirs' >> /shared/log; sync /shared/log").await;
    let firing = cut(&copy, "writer", prepared).await;
    assert!(matches!(&firing, Firing::Partly(why) if why.contains("another service")), "{firing:?}");
    assert_eq!(copy.sh("writer", "cat /shared/log").await, "mine and theirs");

    drop(prepare(&copy, "writer").await);
    until("the tracer has left", async || {
        copy.succeeds("writer", "grep -q 'TracerPid:.0$' /proc/1/status").await
    })
    .await;
    run(&copy, "pass").await;
    assert!(!cut(&copy, "writer", Preparation::default()).await.took_effect());
    let obstacle = copy.cannot_inject(&Fault::on_service(FaultKind::PowerCut, "guest"));
    assert_eq!(obstacle.unwrap(), "guest shares its processes with neighbour");
    copy.finish().await;
}

#[tokio::test]
async fn postgresql_keeps_each_commit_unless_it_is_told_not_to_sync() {
    let server = |fsync| {
        format!(
            "{{image: ordeal-fixture/postgres, command: -c fsync={fsync}, healthcheck: {{test: pg_isready -h 127.0.0.1}}}}"
        )
    };
    let files = Files::new(&format!("services:\n  safe: {}\n  hasty: {}\n", server("on"), server("off")));
    let copy = files.start().await;
    for (service, left) in [("safe", "5000"), ("hasty", "0")] {
        let sql = async |sql: &str| copy.sh(service, &format!("psql -U postgres -Atc '{sql}'")).await;
        sql("create table notes (n int primary key)").await;
        let prepared = prepare(&copy, service).await;
        sql("insert into notes select generate_series(1, 5000)").await;
        assert!(matches!(cut(&copy, service, prepared).await, Firing::Fired(_)));
        assert_eq!(sql("select count(*) from notes").await, left);
    }
    copy.finish().await;
}

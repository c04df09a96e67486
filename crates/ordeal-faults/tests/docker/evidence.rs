//! Logs, files and telemetry.

use ordeal_core::FaultKind;
use tokio::io::AsyncReadExt;

use crate::support::*;

#[tokio::test]
async fn logs_are_whole_across_kills_and_bounded_under_a_flood() {
    let files = Files::new(
        r#"
services:
  app:
    <<: *idle
    command: sh -c 'echo >> /lives; n=$$(wc -l < /lives); seq $${n}000 $${n}999; printf "end $$n" >&2; touch /done$$n; exec sleep 9999'
"#,
    );
    let copy = files.start().await;
    let mut lines = Vec::new();
    for life in 1..=3 {
        until("it has printed", async || copy.succeeds("app", &format!("test -e /done{life}")).await).await;
        let kill = copy.hit(FaultKind::Kill, "app").await;
        lines.extend(copy.observe().await.unwrap().logs);
        proof(kill).await;
    }
    let of = |stream| {
        lines.iter().filter(|line| line.stream == stream).map(|line| line.line.clone()).collect::<Vec<_>>()
    };
    assert_eq!(of("stdout"), (1000..4000).map(|n| n.to_string()).collect::<Vec<_>>());
    assert_eq!(of("stderr"), ["end 1", "end 2", "end 3"]);

    copy.sh("app", "seq 300000 > /proc/1/fd/1").await;
    until("the flood has arrived", async || {
        copy.last_logs("app").await.last().is_some_and(|last| last == "300000")
    })
    .await;
    let flood = copy.observe().await.unwrap();
    assert_eq!(lines.len() + flood.logs.len(), 250_000);
    assert_eq!(flood.dropped[0].table, "logs");

    copy.sh("app", "echo stale > /proc/1/fd/1").await;
    copy.reset().await.unwrap();
    until("it has printed", async || !copy.last_logs("app").await.is_empty()).await;
    assert_eq!(copy.observe().await.unwrap().logs[0].line, "1000");
    copy.finish().await;
}

#[tokio::test]
async fn files_are_read_wherever_they_are_and_as_of_one_instant() {
    let files = Files::new(
        r#"
services:
  app:
    <<: *idle
    working_dir: /layer
    tmpfs: [/memory]
    volumes: [/volume, "./given:/given:ro"]
"#,
    );
    files.write("given/file", "given");
    let copy = files.start().await;
    let read = async |paths: &[&str]| -> Vec<Option<String>> {
        let paths: Vec<_> = paths.iter().map(|path| (*path).to_owned()).collect();
        let contents = copy.read_files("app", &paths).await.unwrap();
        contents.into_iter().map(|content| Some(String::from_utf8(content?).unwrap())).collect()
    };
    copy.sh(
        "app",
        "for d in layer volume memory; do printf $d > /$d/file; done; ln -s /layer/file /volume/link",
    )
    .await;
    let places = [
        ("file", "layer"),
        ("/volume/file", "volume"),
        ("/volume/link", "layer"),
        ("/memory/file", "memory"),
        ("/given/file", "given"),
    ];
    for (path, content) in places {
        assert_eq!(read(&[path, &format!("{path}-wal")]).await, [Some(content.to_owned()), None], "{path}");
    }
    assert!(copy.read_files("app", &["/layer".to_owned()]).await.is_err());

    // At any instant, `first` is as long as `second` or one line longer.
    for directory in ["/volume", "/layer"] {
        let (first, second) = (format!("{directory}/first"), format!("{directory}/second"));
        let writer = format!(
            "touch {first} {second}; (while :; do echo >> {first}; echo >> {second}; usleep 500; done) >/dev/null 2>&1 & echo $!"
        );
        let writer = copy.sh("app", &writer).await;
        for _ in 0..2 {
            let lengths: Vec<_> = read(&[&first, &second]).await.iter().flatten().map(String::len).collect();
            assert!(lengths[0] == lengths[1] || lengths[0] == lengths[1] + 1, "{lengths:?}");
        }
        copy.sh("app", &format!("kill {writer}")).await;
    }

    // With no program left to run, as in an image made from scratch, and then with no process either.
    copy.sh("app", "rm $(which cat sh tar)").await;
    assert_eq!(read(&["file"]).await, [Some("layer".to_owned())]);
    let _kill = copy.hit(FaultKind::Kill, "app").await;
    assert_eq!(read(&["file", "/volume/file"]).await, [Some("layer".to_owned()), Some("volume".to_owned())]);
    copy.finish().await;
}

#[tokio::test]
async fn telemetry_reaches_ordeal_before_and_after_a_reset() {
    let files =
        Files::new("services: {app: {<<: *idle, environment: {OTEL_EXPORTER_OTLP_PROTOCOL: http/json}}}");
    let mut options = files.options();
    options.opentelemetry = true;
    let copy = Running::start(options).await;
    assert_eq!(copy.sh("app", "echo $OTEL_SERVICE_NAME $OTEL_EXPORTER_OTLP_PROTOCOL").await, "app http/json");
    let export = "wget -qO- --post-data {} $OTEL_EXPORTER_OTLP_ENDPOINT/v1/traces";
    let receive = async || {
        let mut start = [0; 15];
        copy.accept_telemetry().await.unwrap().read_exact(&mut start).await.unwrap();
        assert_eq!(&start, b"POST /v1/traces");
    };
    tokio::join!(receive(), copy.succeeds("app", export));
    tokio::join!(receive(), async {
        copy.reset().await.unwrap();
        copy.succeeds("app", export).await
    });
    let (ended, stopped) = tokio::join!(copy.accept_telemetry(), copy.stop());
    assert!(ended.is_none() && stopped.is_ok());
    copy.finish().await;
}

#[tokio::test]
async fn the_secrets_of_an_image_and_of_a_mounted_file_are_known() {
    let files = Files::new("services: {app: {build: ., command: sleep 9999, volumes: ['./conf:/conf:ro']}}");
    files.write("Dockerfile", "FROM ordeal-fixture/base\nENV API_TOKEN=planted-in-image\n");
    files.write("conf/.env", "SMTP_PASSWORD=planted-in-file\n");
    let runtime = runtime(files.options()).await;
    let started = ordeal_faults::Runtime::start(&runtime).await.map(drop);
    let secrets = ordeal_faults::Runtime::secrets(&runtime);
    ordeal_faults::Runtime::shutdown(&runtime).await.unwrap();
    started.unwrap();
    assert_eq!(secrets, ["planted-in-file", "planted-in-image"]);
}

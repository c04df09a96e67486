//! `pull_policy: always` gets the registry's image, and moves no tag.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use ordeal_faults::Runtime;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// The files of the base image, as one archive.
fn base_layer() -> Vec<u8> {
    let container = docker(&["create", "ordeal-fixture/base", "true"]);
    let exported = Command::new("docker").args(["export", &container]).output().unwrap();
    docker(&["rm", &container]);
    exported.stdout
}

/// Serves `app:latest`, which is the base image with `RELEASE=new`. Gives its address and that digest.
fn registry() -> (String, String) {
    let layer = base_layer();
    let config = json!({
        "architecture": docker(&["version", "--format={{.Server.Arch}}"]),
        "os": "linux",
        "config": { "Env": ["PATH=/bin:/usr/bin", "RELEASE=new"] },
        "rootfs": { "type": "layers", "diff_ids": [digest(&layer)] },
    });
    let config = config.to_string().into_bytes();
    let part = |kind: &str, bytes: &[u8]| -> Value {
        json!({ "mediaType": format!("application/vnd.docker.{kind}"), "size": bytes.len(), "digest": digest(bytes) })
    };
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": part("container.image.v1+json", &config),
        "layers": [part("image.rootfs.diff.tar", &layer)],
    });
    let manifest = manifest.to_string().into_bytes();
    let latest = digest(&manifest);
    let files = HashMap::from([
        ("/v2/".to_owned(), Vec::new()),
        ("/v2/app/manifests/latest".to_owned(), manifest.clone()),
        (format!("/v2/app/manifests/{latest}"), manifest),
        (format!("/v2/app/blobs/{}", digest(&config)), config),
        (format!("/v2/app/blobs/{}", digest(&layer)), layer),
    ]);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            // The engine tries TLS first.
            let is_plain =
                stream.fill_buf().is_ok_and(|start| start.first().is_some_and(u8::is_ascii_uppercase));
            let lines = is_plain.then(|| (&mut stream).lines().map_while(Result::ok)).into_iter().flatten();
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let file = head.split(' ').nth(1).and_then(|path| files.get(path));
            let (status, body) = file.map_or((404, &[][..]), |file| (200, &file[..]));
            let answer = format!(
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Type: {MANIFEST}\r\n\
                 Docker-Content-Digest: {}\r\nContent-Length: {}\r\n\r\n",
                digest(body),
                body.len()
            );
            let body = if head.starts_with("HEAD") { &[][..] } else { body };
            let _ = stream.get_mut().write_all(&[answer.as_bytes(), body].concat());
        }
    });
    (address, latest)
}

#[tokio::test]
async fn the_image_that_is_here_is_not_taken_for_the_latest() {
    let (address, latest) = registry();
    let release = async |repository: &str| {
        let image = format!("{address}/{repository}");
        docker(&["tag", "ordeal-fixture/base", &image]);
        let files = Files::new(&format!(
            "services: {{app: {{image: '{image}', command: sleep 9999, pull_policy: always}}}}"
        ));
        let runtime = runtime(files.options()).await;
        let release = match runtime.start().await {
            Ok(app) => Ok(sh(&*app, "app", "echo $RELEASE").await),
            Err(error) => Err(error.to_string()),
        };
        shut_down(&runtime).await;
        let ids = [&image, "ordeal-fixture/base"].map(|name| docker(&["inspect", "--format={{.Id}}", name]));
        docker(&["rmi", &image]);
        assert_eq!(ids[0], ids[1], "the tag has moved");
        release
    };
    assert!(release("withdrawn").await.unwrap_err().contains("`pull_policy"));
    if !compose_is_version_1() {
        let release = release("app").await;
        assert_eq!(release.as_deref(), Ok("new"));
        docker(&["rmi", &format!("{address}/app@{latest}")]);
    }
}

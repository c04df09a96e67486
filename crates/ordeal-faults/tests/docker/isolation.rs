//! A copy never touches what is the user's, nor another copy.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use ordeal_core::FaultKind;
use ordeal_faults::Runtime;

use crate::support::*;

/// The user's own running copy of a project, taken down again whatever happens.
struct UsersCopy<'a> {
    files: &'a Files,
    name: String,
}

impl UsersCopy<'_> {
    fn compose(&self) -> Command {
        let mut command = compose();
        command.current_dir(self.files.directory());
        command
    }

    fn fingerprint(&self) -> Vec<String> {
        let name = &self.name;
        let state = "{{.Id}} {{.State.StartedAt}} {{.State.Status}} {{json .NetworkSettings.Networks}}";
        vec![
            docker(&["inspect", "--format", state, &format!("{name}-fixed")]),
            docker(&[
                "exec",
                &format!("{name}-fixed"),
                "sh",
                "-c",
                "grep -r . /plain /named /external /bound /one",
            ]),
            docker(&[
                "ps",
                "--all",
                "--quiet",
                "--filter",
                &format!("label=com.docker.compose.project={name}"),
            ]),
            docker(&["ps", "--all", "--quiet", "--filter", &format!("label=route={name}")]),
            docker(&["network", "inspect", "--format={{json .Containers}}", &format!("{name}-shared")]),
            docker(&["images", "--quiet", "--no-trunc", &format!("{name}-image")]),
            self.files.read("data/file"),
            self.files.read("one"),
        ]
    }
}

impl Drop for UsersCopy<'_> {
    fn drop(&mut self) {
        let name = &self.name;
        let _ = self.compose().args(["down", "--volumes", "--timeout=0"]).output();
        let _ = Command::new("docker").args(["volume", "rm", &format!("{name}-external")]).output();
        let _ = Command::new("docker").args(["network", "rm", &format!("{name}-shared")]).output();
        let _ = Command::new("docker").args(["image", "rm", &format!("{name}-image")]).output();
    }
}

#[tokio::test]
async fn the_users_running_copy_is_left_as_it_was() {
    with_both_composes();
    let name = format!("users{}", std::process::id());
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let top_level_name = if compose_is_version_1() { String::new() } else { format!("name: {name}") };
    let files = Files::new(&format!(
        r#"
{top_level_name}
services:
  web:
    <<: *web
    build: image
    image: {name}-image
    container_name: {name}-fixed
    labels: {{route: {name}}}
    ports: ["127.0.0.1:{port}:80"]
    networks: [shared]
    volumes: ["plain:/plain", "named:/named", "outside:/external", "./data:/bound", "./one:/one"]
volumes:
  plain: {{}}
  named: {{name: {name}-named}}
  outside: {{external: true, name: {name}-external}}
networks:
  shared: {{external: true, name: {name}-shared}}
"#
    ));
    files.write(".env", &format!("COMPOSE_PROJECT_NAME={name}\n"));
    files.write("image/Dockerfile", "FROM ordeal-fixture/base\nCOPY version /\n");
    files.write("image/version", &name);
    files.write("data/file", "mine");
    files.write("one", "mine");
    let users = UsersCopy { files: &files, name: name.clone() };
    docker(&["volume", "create", &format!("{name}-external")]);
    docker(&["network", "create", &format!("{name}-shared")]);
    output_of(users.compose().args(["up", "--detach"]));
    let fill = |text| {
        format!("for d in plain named external bound; do echo {text} > /$d/file; done; echo {text} > /one")
    };
    docker(&["exec", &format!("{name}-fixed"), "sh", "-c", &fill("users")]);
    files.write("image/version", "edited");
    let before = users.fingerprint();

    let copy = files.start().await;
    assert_eq!(copy.sh("web", "cat /version").await, "edited");
    assert_eq!(copy.get(&format!("{name}-fixed")).await.unwrap(), "hello");
    let look = "find /plain /named /external -type f; cat /bound/file /one";
    assert_eq!(copy.sh("web", look).await, "users\nusers");
    copy.sh("web", &fill("ordeals")).await;
    proof(copy.hit(FaultKind::Kill, "web").await).await;
    assert_eq!(users.fingerprint(), before);
    copy.reset().await.unwrap();
    assert_eq!(copy.sh("web", look).await, "users\nusers");
    for stand_in in ["named", "external"] {
        copy.assert_noted(&format!("stands in for the volume {name}-{stand_in}"));
    }
    copy.assert_noted("external network shared");
    copy.assert_noted("/data");
    copy.finish().await;
    clean().await;
    assert_eq!(users.fingerprint(), before);
}

#[tokio::test]
async fn copies_share_nothing_and_a_reset_is_as_fresh_as_a_start() {
    let files = Files::new(
        r#"
services:
  writer:
    command: sleep 9999
    build: image
    volumes: ["shared:/shared", "/anonymous", "./tree:/tree", "./tree/absent:/absent", "./gone:/gone"]
  reader:
    <<: *idle
    user: "1234"
    volumes_from: ["writer:ro"]
    volumes: ["./tree/inner:/inner:ro"]
volumes: {shared: {}}
"#,
    );
    files.write(
        "image/Dockerfile",
        "FROM ordeal-fixture/base\nCOPY --chown=1234 seed /shared\nVOLUME /of-image\n",
    );
    files.write("image/seed/from-image", "seed");
    files.write("tree/inner/script", "original");
    std::fs::set_permissions(files.path("tree/inner/script"), PermissionsExt::from_mode(0o751)).unwrap();
    let user = output_of(Command::new("id").arg("-u"));

    let one = files.start().await;
    let other = one.runtime.start().await.unwrap();
    let places = "/shared /anonymous /of-image /tree /absent /gone /tmp";
    let look = format!("find {places} | sort | xargs stat -c '%n %u %a'; cat /tree/inner/script /shared/*");
    let fresh = one.sh("writer", &look).await;
    assert!(fresh.contains("/shared/from-image 1234 "), "{fresh}");
    assert!(fresh.contains(&format!("/tree/inner/script {user} 751")), "{fresh}");

    let scribble = format!(
        "for d in {places}; do echo x > $d/new; chmod 755 $d; done; chown 7 /gone; rm /shared/from-image"
    );
    one.sh("writer", &format!("{scribble}; echo changed > /tree/inner/script")).await;
    let seen = one.sh("reader", "cat /inner/script /of-image/new /anonymous/new /tree/absent/new").await;
    assert_eq!(seen, "changed\nx\nx\nx");
    assert_eq!(sh(&*other, "writer", &look).await, fresh);
    assert_eq!(files.read("tree/inner/script"), "original");
    assert!(!files.path("gone").exists() && !files.path("tree/absent").exists());

    let pause = one.hit(FaultKind::Pause, "writer").await;
    other.stop().await.unwrap();
    one.reset().await.unwrap();
    assert_eq!(one.sh("writer", &look).await, fresh);
    assert!(pause.heal().await.unwrap().took_effect());
    let second_copy = format!("{}-2-", one.runtime.id());
    assert_eq!(belongings(&second_copy), Vec::<String>::new());
    one.finish().await;
}

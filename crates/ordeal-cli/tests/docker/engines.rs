//! What must hold on every engine. `cargo xtask engines` runs these on each that it can start.

use ordeal_core::config::Runner::Compose;

use crate::runners::{app, conforms};
use crate::support::{Folder, assert_says};

#[tokio::test]
async fn the_runtime_conforms() {
    let mut declined = conforms(&app("compose_e2e", Compose, "fixed")).await;
    let is_rootless = Folder::with(&[]).text(&["doctor", "--runner=compose"], 0).contains("limited  pause");
    declined.retain(|kind| !(is_rootless && kind == "pause"));
    assert_eq!(declined, [""; 0]);
}

#[test]
fn the_double_charge_is_found_and_the_fixed_shop_passes() {
    let mut folder = Folder::of("shop", "double_charge");
    let finding = &folder.json(&["explore", "--fail-fast"], 1)["findings"][0];
    assert!(finding["property"] == "charged_once" && finding["replay"]["reproduced"] == 3, "{finding:#}");
    folder.variant = "correct";
    folder.append("ordeal.toml", "[faults]\nkinds = ['lose_reply', 'crash_caller']");
    folder.json(&["explore"], 0);
}

#[test]
fn what_an_image_and_each_kind_of_mount_give_a_service_is_there_after_every_reset() {
    let compose = "
services:
  store:
    build: .
    command: sleep 9999
    init: true
    volumes: ['data:/data', './one.txt:/one.txt', './site:/site:ro']
volumes: {data: {}}";
    let dockerfile = "FROM ordeal-fixture/base\nRUN mkdir /data && echo image >/data/seed && chown -R 1000 /data\nUSER 1000";
    let config = r#"
[[operation]]
name = "look"
service = "store"
run = ["sh", "-c", "echo $(cat /data/seed /one.txt /site/page) && touch /data/{uuid}"]
expect.text = "image file folder"
[faults]
kinds = ["replace"]"#;
    let files = [
        ("compose.yaml", compose),
        ("Dockerfile", dockerfile),
        ("ordeal.toml", config),
        ("one.txt", "file\n"),
    ];
    let folder = Folder::with(&files);
    std::fs::create_dir(folder.path.join("site")).unwrap();
    folder.write("site/page", "folder\n");
    std::fs::File::create(folder.path.join("site/holes")).unwrap().set_len(1 << 20).unwrap();
    let result = folder.json(&["explore"], 0);
    assert_says(&folder.text(&["replay", "--attempts=2", result["trace"].as_str().unwrap()], 0), &["PASS"]);
}

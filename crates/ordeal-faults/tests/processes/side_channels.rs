//! Data that processes pass to each other where no fault can be placed.

use crate::peers::{self, attempt, run, used_by};
use crate::support::{Folder, also_without_root};

#[tokio::test]
async fn a_spool_and_a_socket_outside_the_data_folders_are_channels() {
    also_without_root();
    let folder = Folder::new();
    let app = folder.start("").await.unwrap();
    peers::pass_data_through_a_folder(&*app, "./shared", "folder ./shared").await;
    peers::pass_data_to(&*app, "'./shared/pay.sock'", Some("socket ./shared/pay.sock")).await;
    app.stop().await.unwrap();
}

#[tokio::test]
async fn a_database_that_another_process_polls_is_a_channel() {
    let folder = Folder::new();
    let app = folder.start("").await.unwrap();
    peers::pass_data_through_a_database(&*app, "./shared", "folder ./shared").await;
    app.stop().await.unwrap();
}

#[tokio::test]
async fn a_port_without_a_proxy_is_a_channel() {
    also_without_root();
    let folder = Folder::new();
    let app = folder.start("").await.unwrap();
    peers::pass_data_over_loopback(&*app, Some("loopback port 6379")).await;
    app.stop().await.unwrap();
}

#[tokio::test]
async fn a_process_s_own_port_is_a_channel_without_ordeal_s_calls_to_it() {
    let folder = Folder::new();
    let app = folder.start("").await.unwrap();
    run(&*app, "b", "open('port', 'w').write(os.environ['PORT'])").await;
    run(&*app, "a", "port = int(read('port'))").await;
    let call = "it = socket.create_connection(('127.0.0.1', port)); it.send(b'1/0\\n'); assert it.recv(99)";
    assert_eq!(used_by(&*app, run(&*app, "a", call)).await, ["loopback port of b"]);
    assert_eq!(used_by(&*app, async { assert_ne!(attempt(&*app, "b", "1/0").await, "") }).await, [""; 0]);
    app.stop().await.unwrap();
}

#[tokio::test]
async fn what_a_process_or_ordeal_does_alone_is_no_channel() {
    let folder = Folder::new();
    let app = folder.start("").await.unwrap();
    peers::keep_to_themselves(&*app, "./shared", "os.environ['DATA_DIR']").await;
    assert_eq!(used_by(&*app, run(&*app, "a", "echo(6380); dial(6380).close()")).await, [""; 0]);
    app.stop().await.unwrap();
}

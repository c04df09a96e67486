//! The processes' private view of the files.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use crate::peers::run;
use crate::support::{Folder, also_without_root, is_child, passes_after};

#[tokio::test]
async fn writes_reach_the_other_processes_and_ordeal_but_no_real_file() {
    also_without_root();
    let (folder, elsewhere) = (Folder::new(), tempfile::tempdir_in("/var/tmp").unwrap());
    let (kept, far) = (folder.path("shared/kept"), elsewhere.path().join("far"));
    fs::write(&kept, "real\n").unwrap();
    fs::write(folder.path("doomed"), "real\n").unwrap();
    let app = folder.start("").await.unwrap();
    run(&*app, "a", "write('shared/kept'); write('new'); os.remove('doomed')").await;
    run(&*app, "a", &format!("write({far:?})")).await;
    run(&*app, "b", "assert read('shared/kept') == 'real\\nline\\n' and not os.path.exists('doomed')").await;

    assert_eq!(app.exec("b", &["cat".into(), "new".into()]).await.unwrap().stdout, b"line\n");
    run(&*app, "b", "os.symlink(os.path.abspath('new'), os.environ['DATA_DIR'] + '/link')").await;
    assert_eq!(app.read_files("b", &["/data/link".into()]).await.unwrap(), [Some(b"line\n".to_vec())]);
    let (_, root) = app.whereabouts().into_iter().find(|(name, _)| name == "ORDEAL_ROOT").unwrap();
    assert_eq!(fs::read_to_string(format!("{root}{}", kept.display())).unwrap(), "real\nline\n");

    assert_eq!(fs::read_to_string(&kept).unwrap(), "real\n");
    assert!(folder.path("doomed").exists() && !folder.path("new").exists() && !far.exists());
    app.reset().await.unwrap();
    run(&*app, "b", "assert read('shared/kept') == read('doomed') and not os.path.exists('new')").await;
    app.stop().await.unwrap();
}

#[tokio::test]
async fn an_allowed_path_is_the_real_one() {
    also_without_root();
    for (allowed, is_all) in [("./shared", false), ("/", true)] {
        let folder = Folder::new();
        let app = folder.start(&format!("outside.allow = ['{allowed}']")).await.unwrap();
        run(&*app, "a", "write('shared/new'); write('new')").await;
        app.reset().await.unwrap();
        assert_eq!((folder.path("shared/new").exists(), folder.path("new").exists()), (true, is_all));
        app.stop().await.unwrap();
    }
}

#[tokio::test]
async fn a_folder_with_a_mount_in_it_is_private_too() {
    if !is_child() {
        return passes_after("exec");
    }
    let folder = Folder::new();
    let shared = folder.path("shared");
    let mount = |program: &str, words: &[&str]| {
        assert!(std::process::Command::new(program).args(words).arg(&shared).status().unwrap().success());
    };
    mount("mount", &["-t", "tmpfs", "tmpfs"]);
    fs::write(shared.join("kept"), "real\n").unwrap();
    let app = folder.start("").await.unwrap();
    run(&*app, "a", "write('new'); assert read('shared/kept') == 'real\\n'").await;
    run(&*app, "a", "write('shared/kept')").await;
    assert!(!folder.path("new").exists() && fs::read_to_string(shared.join("kept")).unwrap() == "real\n");
    app.stop().await.unwrap();
    mount("umount", &[]);
}

#[tokio::test]
async fn where_no_overlay_can_be_had_nothing_starts_until_that_is_allowed() {
    if !is_child() {
        return passes_after("exec");
    }
    // The kernel stacks no more than two.
    let (folder, layers) = (Folder::new(), tempfile::tempdir().unwrap());
    let script = "mount -t tmpfs tmpfs . && cd \"$PWD\" && mkdir 0 1 u1 u2 w1 w2 && cp \"$0\"/peer.py 0 && \
        mount -t overlay -o userxattr,lowerdir=0,upperdir=u1,workdir=w1 overlay 1 && \
        mount -t overlay -o userxattr,lowerdir=1,upperdir=u2,workdir=w2 overlay \"$0\"";
    let mut stack = std::process::Command::new("sh");
    assert!(stack.args(["-c", script]).arg(folder.path("")).current_dir(&layers).status().unwrap().success());
    let refusal = folder.start("").await.err().unwrap().to_string();
    assert!(refusal.contains("real files") && refusal.contains(r#"allow = ["/"]"#), "{refusal}");
    folder.start("outside.allow = ['/']").await.unwrap().stop().await.unwrap();
    let mut unmount = std::process::Command::new("umount");
    assert!(unmount.arg("--lazy").arg(folder.path("")).arg(layers.path()).status().unwrap().success());
}

#[tokio::test]
async fn copies_do_not_hide_each_other_s_stand_ins_for_sockets() {
    let (folder, sockets) = (Folder::new(), tempfile::tempdir().unwrap());
    let _real = UnixDatagram::bind(sockets.path().join("real.sock")).unwrap();
    let (first, second) = (folder.start("").await.unwrap(), folder.start("").await.unwrap());
    let mount_points = "[line.split()[4] for line in read('/proc/self/mountinfo').splitlines()]";
    run(&*second, "a", &format!("assert any(it.endswith('/real.sock') for it in {mount_points})")).await;
    run(&*second, "a", &format!("assert not any(it.endswith('.ordeal') for it in {mount_points})")).await;
    first.stop().await.unwrap();
    second.stop().await.unwrap();
}

#[tokio::test]
async fn a_datagram_to_a_socket_of_this_machine_is_a_blocked_call() {
    let (folder, sockets) = (Folder::new(), tempfile::tempdir().unwrap());
    let path = sockets.path().canonicalize().unwrap().join("metrics.sock");
    let real = UnixDatagram::bind(&path).unwrap();
    real.set_nonblocking(true).unwrap();
    let app = folder.start("").await.unwrap();
    run(&*app, "b", &format!("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'charge', {path:?})"))
        .await;
    let deadline = Instant::now() + Duration::from_secs(60);
    let blocked = loop {
        if let Some(blocked) = app.observe().await.unwrap().blocked.pop() {
            break blocked;
        }
        assert!(Instant::now() < deadline, "it was not counted");
        tokio::task::yield_now().await;
    };
    assert_eq!((&*blocked.service, blocked.host, blocked.count), ("b", path.display().to_string(), 1));
    assert!(real.recv(&mut [0; 9]).is_err());
    app.stop().await.unwrap();
}

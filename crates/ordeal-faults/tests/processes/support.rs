use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use ordeal_core::Config;
use ordeal_core::config::Runner;
use ordeal_faults::{App, RuntimeError, runtime_for};

use crate::peers::PEER;

const PEERS: &str = "process = [{ name = 'a', run = 'python3 peer.py' }, { name = 'b', run = 'python3 peer.py' }]\n\
    operation = [{ name = 'unused', request = 'GET http://a:8000/' }]\n";

/// A user's folder, with `peer.py` and an empty folder `shared`.
pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = Self(tempfile::Builder::new().prefix("Ordeal, tëst:").tempdir().unwrap());
        std::fs::write(folder.path("peer.py"), PEER).unwrap();
        std::fs::create_dir(folder.path("shared")).unwrap();
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) async fn start(&self, more: &str) -> Result<Arc<dyn App>, RuntimeError> {
        let config = Config::parse("ordeal.toml", &format!("{PEERS}{more}")).unwrap();
        runtime_for(&config, self.0.path(), Runner::Process).await.unwrap().start().await
    }
}

const CHILD: &str = "ORDEAL_TEST_CHILD";

pub(crate) fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Runs the present test again, after a `script` that is root of namespaces of its own and ends in `exec`.
pub(crate) fn passes_after(script: &str) {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &format!("{script} \"$@\""), "sh"]);
    command.arg(std::env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let output = command.env(CHILD, "1").output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(printed.contains("1 passed"), "{printed}");
}

/// The present test also runs without root, as most users run Ordeal.
pub(crate) fn also_without_root() {
    if !is_child() {
        passes_after("exec unshare --map-user=1000 --map-group=1000");
    }
}

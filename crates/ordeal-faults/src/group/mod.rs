//! Process groups that end when Ordeal does, however it ends.

mod family;

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, Command};

/// A group that is led by a keeper, which kills it at the end of its input. While the keeper is not
/// reaped, no other group can get the id, so a signal never reaches a stranger. Dropping it kills it.
pub(crate) struct Group {
    id: Pid,
    _keeper: Child,
}

impl Group {
    /// Starts a program in a group of its own.
    pub(crate) fn start(command: &mut Command) -> io::Result<(Self, Child)> {
        let keeper = when_ordeal_ends("kill -KILL 0").spawn()?;
        let id = keeper.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let group = Self { id: id.ok_or_else(|| io::Error::other("its keeper has no id"))?, _keeper: keeper };
        let child = command.process_group(group.id.as_raw_nonzero().get()).stdin(Stdio::null()).spawn()?;
        Ok((group, child))
    }

    pub(crate) fn signal(&self, signal: Signal) {
        // These fail only if nobody is left.
        let _ = kill_process_group(self.id, signal);
        if signal == Signal::STOP {
            let _ = kill_process(self.id, Signal::CONT);
        }
    }

    /// Sends SIGSTOP, SIGCONT or SIGKILL to the descendants that have left the group too.
    pub(crate) fn signal_family(&self, signal: Signal) {
        // A stopped parent reaps no child, so no stranger gets a child's id meanwhile.
        self.signal(Signal::STOP);
        for stray in family::strays(self.id).into_iter().rev() {
            let _ = kill_process(stray, signal);
        }
        self.signal(signal);
    }

    /// The ids of its processes and of their descendants.
    pub(crate) fn family(&self) -> Vec<i32> {
        family::all(self.id).0
    }

    /// Waits until only the keeper is left.
    pub(crate) async fn emptied(&self) {
        while family::has_members(self.id) {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

/// A shell that runs a script once its input is closed, which the kernel sees to when Ordeal's process
/// ends. Further arguments are the script's `$@`.
pub(crate) fn when_ordeal_ends(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("trap '' HUP INT QUIT TERM; read -r line; {script}"), "ordeal-keeper"]);
    shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

/// The exit code as a shell or a container would give it.
pub(crate) fn exit_code(status: ExitStatus) -> i64 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(-1).into()
}

/// A command for these words.
pub(crate) fn command(words: &[String]) -> Command {
    let mut command = Command::new(words.first().map_or("", String::as_str));
    command.args(words.iter().skip(1));
    command
}

//! Signals the other processes of a pod.

use std::time::Duration;

use crate::{Error, Signal};

const ENDS_WITHIN: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(2);
const EVERYONE: i32 = -1;

struct Process {
    id: i32,
    /// Its parent is outside the pod, as that of a container's main process is.
    is_main: bool,
}

/// Says how many processes it reached. After a signal that ends them, they are gone when it returns.
pub(super) async fn signal(signal: Signal) -> Result<u32, Error> {
    // Anywhere else, "all other processes" could mean those of the whole machine.
    if std::os::unix::process::parent_id() != 0 || std::process::id() == 1 {
        return Err(Error::Invalid("the sidecar is not in a pod with shareProcessNamespace".to_owned()));
    }
    let before = others();
    match signal {
        Signal::Freeze => send(EVERYONE, libc::SIGSTOP),
        Signal::Thaw => send(EVERYONE, libc::SIGCONT),
        Signal::Kill => kill(&before).await?,
        Signal::Terminate(grace) => {
            let main: Vec<Process> = others().into_iter().filter(|process| process.is_main).collect();
            main.iter().for_each(|process| send(process.id, libc::SIGTERM));
            if !end_within(&main, grace).await {
                kill(&main).await?;
            }
        }
    }
    Ok(before.len().try_into().unwrap_or(u32::MAX))
}

async fn kill(awaited: &[Process]) -> Result<(), Error> {
    send(EVERYONE, libc::SIGKILL);
    let ended = end_within(awaited, ENDS_WITHIN).await;
    ended.then_some(()).ok_or_else(|| Error::failed("kill the service", "it is still running"))
}

async fn end_within(processes: &[Process], time: Duration) -> bool {
    let ended = async {
        while processes.iter().any(|process| living(process.id).is_some()) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    };
    tokio::time::timeout(time, ended).await.is_ok()
}

/// All but the pod's first process and this one.
fn others() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    ids.filter(|id| *id != 1 && id.unsigned_abs() != std::process::id()).filter_map(living).collect()
}

fn living(id: i32) -> Option<Process> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    let (state, parent) = (fields.next()?, fields.next()?);
    (state != "Z").then_some(Process { id, is_main: parent == "0" })
}

#[expect(unsafe_code, reason = "the standard library signals only its own children")]
fn send(id: i32, signal: i32) {
    // SAFETY: the call takes two numbers and touches no memory. It fails only if nobody is there.
    unsafe { libc::kill(id, signal) };
}

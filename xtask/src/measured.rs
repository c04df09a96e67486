//! Runs Ordeal, and looks at how much memory it takes.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::Value as Json;

pub(crate) struct Measured {
    pub(crate) result: Json,
    pub(crate) seconds: f64,
    pub(crate) ended: SystemTime,
    pub(crate) runner_mb: f64,
    /// The largest of any on this machine.
    pub(crate) agent_mb: f64,
}

/// Its result is left in the command's folder as `printed.json`.
pub(crate) fn run(command: &mut Command) -> Result<Measured> {
    let folder = command.get_current_dir().context("the command has no folder")?.to_owned();
    let (printed, began) = (folder.join("printed.json"), Instant::now());
    let mut child = command.arg("--json").stdout(File::create(&printed)?).spawn()?;
    let (mut runner_mb, mut agent_mb) = (0f64, 0f64);
    for look in 0.. {
        runner_mb = runner_mb.max(peak_mb(&Path::new("/proc").join(child.id().to_string())));
        if child.try_wait()?.is_some() {
            break;
        }
        if look % 50 == 0 {
            let is_agent = |it: &Path| {
                fs::read_to_string(it.join("cmdline"))
                    .is_ok_and(|line| line.split('\0').any(|it| it == "/ordeal-agent"))
            };
            let agents = fs::read_dir("/proc")?.flatten().map(|it| it.path()).filter(|it| is_agent(it));
            agent_mb = agents.map(|it| peak_mb(&it)).fold(agent_mb, f64::max);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let (seconds, ended) = (began.elapsed().as_secs_f64(), SystemTime::now());
    ensure!(agent_mb > 0.0, "no agent was seen; the engine must run on this machine");
    let result = serde_json::from_slice(&fs::read(printed)?).context("ordeal printed no result")?;
    Ok(Measured { result, seconds, ended, runner_mb, agent_mb })
}

/// The most that a process has had resident.
fn peak_mb(process: &Path) -> f64 {
    let status = fs::read_to_string(process.join("status")).unwrap_or_default();
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
    kib.map_or(0.0, |kib: f64| kib * 1024.0 / 1e6)
}

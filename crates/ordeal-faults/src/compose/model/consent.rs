//! Finds what would get round the seal, and so needs the user's consent by name.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use ordeal_core::config::OutsideConfig;

use super::binds::{is_endpoint, resolved};
use super::mounts::Source;
use super::service::ServiceSpec;
use crate::privilege::is_dangerous_capability;

/// Devices that every container has.
const HARMLESS: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// They hold no socket, and are slow to list.
const NOT_SEARCHED: [&str; 2] = ["/proc", "/sys"];
const MOST_FILES_SEARCHED: usize = 1_000_000;

/// `[outside]`, with its paths made absolute.
pub(in crate::compose) struct Consent<'a> {
    outside: &'a OutsideConfig,
    directory: &'a Path,
    paths: Vec<PathBuf>,
    /// The engine does not see this machine's files.
    pub(in crate::compose) is_remote: bool,
}

impl<'a> Consent<'a> {
    pub(in crate::compose) fn new(outside: &'a OutsideConfig, directory: &'a Path) -> Self {
        let paths = outside.mounts.iter().map(|path| resolved(&directory.join(path))).collect();
        Self { outside, directory, paths, is_remote: false }
    }

    pub(super) fn names(&self, path: &Path) -> bool {
        self.paths.contains(&resolved(path))
    }

    /// Why these services may not start, with the lines that would let them.
    pub(super) fn refusal(&self, services: &[ServiceSpec]) -> Option<String> {
        let (mut reasons, mut paths, mut privileged) = (Vec::new(), Vec::new(), Vec::new());
        for service in services {
            for (path, reason) in self.paths_of(service) {
                reasons.push(format!("\n  service {} {reason}", service.name));
                paths.push(path);
            }
            if let Some(privilege) =
                privilege(service).filter(|_| !self.outside.privileged.contains(&service.name))
            {
                reasons.push(format!("\n  service {} has {privilege}", service.name));
                privileged.push(service.name.clone());
            }
        }
        let allow = (!paths.is_empty()).then(|| self.outside.allowing(paths));
        let privileged = (!privileged.is_empty()).then(|| self.outside.privileging(privileged));
        let lines: Vec<String> = allow.into_iter().chain(privileged).collect();
        (!lines.is_empty()).then(|| {
            format!(
                "the app was not started, since a copy of it could reach things that are real:{}\n\
                 No fault applies to those and no reset undoes what is done to them. Leave the setting out with a \
                 profile or an override file, or accept it in the configuration:\n  [outside]\n  {}",
                reasons.concat(),
                lines.join("\n  ")
            )
        })
    }

    /// Each path that lacks consent, and a clause that says why it needs it.
    fn paths_of(&self, service: &ServiceSpec) -> Vec<(String, String)> {
        let mut found = Vec::new();
        let is_unnamed = |path: &Path| !self.names(path) && !HARMLESS.iter().any(|it| path == Path::new(it));
        for mount in &service.mounts {
            let Source::Host { path, .. } = &mount.source else { continue };
            if let Some(danger) = is_unnamed(path).then(|| self.danger(path)).flatten() {
                let path = self.written(path);
                found.push((path.clone(), format!("mounts {path}, {danger}")));
            }
        }
        let host = service.container.host_config.iter();
        let by_path =
            host.clone().flat_map(|host| host.devices.iter().flatten()).flat_map(|it| &it.path_on_host);
        let requests = host.flat_map(|host| host.device_requests.iter().flatten());
        let by_name = requests.flat_map(|request| request.device_ids.iter().flatten());
        let devices = by_path.chain(by_name).filter(|device| is_unnamed(&self.directory.join(device)));
        found.extend(devices.map(|device| (device.clone(), format!("has the device {device}"))));
        found
    }

    /// A read-only mount stops no write to a socket or a pipe, nor before Engine 25 to a file system below it.
    fn danger(&self, path: &Path) -> Option<String> {
        let real = resolved(path);
        if is_endpoint(&real) {
            return Some(
                if real.is_dir() { "a folder of sockets" } else { "a socket, pipe or device" }.to_owned(),
            );
        }
        if self.is_remote {
            return Some("which would be that of the engine's machine".to_owned());
        }
        if let Some(below) = writable_mount_below(&real) {
            return Some(format!("below which {} stays writable", below.display()));
        }
        if NOT_SEARCHED.iter().any(|folder| real.starts_with(folder)) {
            return None;
        }
        let (mut folders, mut searched) = (VecDeque::from([real]), 0);
        while let Some(folder) = folders.pop_front() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                let Ok(kind) = entry.file_type() else { continue };
                if kind.is_dir() {
                    folders.extend((entry.file_name() != ".git").then(|| entry.path()));
                } else if !kind.is_file() && !kind.is_symlink() && !self.names(&entry.path()) {
                    return Some(format!(
                        "which holds the socket, pipe or device {}",
                        self.written(&entry.path())
                    ));
                }
                searched += 1;
                if searched > MOST_FILES_SEARCHED {
                    return Some("which has over a million files, too many to search for sockets".to_owned());
                }
            }
        }
        None
    }

    /// A path as it would stand in the configuration, which others check out elsewhere.
    fn written(&self, path: &Path) -> String {
        match path.strip_prefix(self.directory) {
            Ok(inside) => format!("./{}", inside.display()),
            Err(_) => path.display().to_string(),
        }
    }
}

fn writable_mount_below(folder: &Path) -> Option<PathBuf> {
    let table = std::fs::read("/proc/self/mountinfo").ok()?;
    String::from_utf8_lossy(&table).lines().find_map(|line| {
        let mut fields = line.split(' ').skip(4);
        let (point, options) = (PathBuf::from(fields.next()?.replace("\\040", " ")), fields.next()?);
        (point != folder && point.starts_with(folder) && options.starts_with("rw")).then_some(point)
    })
}

fn privilege(service: &ServiceSpec) -> Option<String> {
    let host = service.container.host_config.as_ref()?;
    let mut capabilities = host.cap_add.iter().flatten().filter(|name| is_dangerous_capability(name));
    let settings = [
        (host.privileged == Some(true), "`privileged: true`"),
        (host.device_cgroup_rules.as_ref().is_some_and(|rules| !rules.is_empty()), "`device_cgroup_rules`"),
        (host.readonly_paths.is_some(), "`systempaths=unconfined`"),
    ];
    let setting = settings.into_iter().find(|(is_set, _)| *is_set).map(|(_, name)| name.to_owned());
    setting.or_else(|| capabilities.next().map(|name| format!("the capability {name}")))
}

//! Builds, in the helper, a view of the file system in which no write reaches a real file.
//!
//! The whole tree is mounted again read-only, so whatever fails here fails safe. Overlays then make the places
//! writable at which the user can write. One overlay covers one mount, and those below it are mounted again.

use std::collections::BTreeSet;
use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive, mount_move};
use rustix::process::{chroot, getegid, geteuid};
use serde::{Deserialize, Serialize};

/// In the scratch folder, each layer is a folder with these two in it.
pub(super) const UPPER: &str = "upper";
pub(super) const PLACE: &str = "place";

const KERNELS_OWN: [&str; 3] = ["/proc", "/sys", "/dev"];
const USUAL_PLACES: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run"];
/// Each takes time to mount. Beyond them, only the places that are asked for get one.
const MOST_LAYERS: usize = 100;

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// An empty folder, at which the layers are kept in memory.
    pub(super) scratch: PathBuf,
    /// Where the processes work. They are to be writable if the real ones are.
    pub(super) directories: Vec<PathBuf>,
    /// The user's home and temporary folders.
    pub(super) homes: Vec<PathBuf>,
    /// The copy's own folder, which stays the real one.
    pub(super) own: PathBuf,
    /// Other paths that stay the real ones.
    pub(super) allowed: Vec<PathBuf>,
    /// Paths that stay the real ones for reading and connecting.
    pub(super) kept: Vec<PathBuf>,
    /// Sockets, each with the path at which it is to be mounted.
    pub(super) covers: Vec<(PathBuf, PathBuf)>,
}

struct Builder {
    root: PathBuf,
    mounts: BTreeSet<PathBuf>,
    /// The user has a namespace of their own, in which no other owner exists.
    is_unprivileged: bool,
    overlays: Vec<PathBuf>,
    /// Layering one of these again would hide the overlays within it.
    rebuilt: BTreeSet<PathBuf>,
    layers: usize,
}

/// Makes the view the root of this mount namespace, and the scratch folder the working directory.
pub(super) fn enter(plan: &Plan, is_unprivileged: bool) -> io::Result<()> {
    let (root, mounts) = (plan.scratch.join("root"), mount_points()?);
    mount("tmpfs", &plan.scratch, "tmpfs", MountFlags::empty(), c"mode=0700")?;
    std::env::set_current_dir(&plan.scratch)?;
    fs::create_dir(&root)?;
    let mut view =
        Builder { root, mounts, is_unprivileged, overlays: Vec::new(), rebuilt: BTreeSet::new(), layers: 0 };
    if plan.allowed.iter().any(|path| path.parent().is_none()) {
        return Ok(());
    }
    view.attach_read_only(Path::new("/"))?;

    let usual = USUAL_PLACES.iter().filter_map(|place| Path::new(place).canonicalize().ok());
    let is_near = |mount: &&PathBuf| {
        mount.iter().count() == 2 || plan.directories.iter().any(|it| mount.starts_with(it))
    };
    let asked = view.mounts.iter().filter(is_near).chain(&plan.directories).chain(&plan.homes);
    let wanted: Vec<PathBuf> = usual.chain(asked.cloned()).collect();
    // Paths sort before what lies within them.
    for place in wanted.iter().flat_map(|place| place.ancestors()).collect::<BTreeSet<_>>() {
        if !can_be_layered(place) || view.covers(place) || view.rebuilt.contains(place) {
            continue;
        }
        let is_needed = || plan.directories.iter().any(|it| it == place);
        let is_allowed = || plan.allowed.iter().any(|it| place.starts_with(it));
        if let Err(cause) = view.layer(place)
            && is_needed()
            && !is_allowed()
        {
            return Err(io::Error::other(format!("{} takes no overlay: {cause}", place.display())));
        }
    }

    mount_bind_recursive("/proc", view.find(Path::new("/proc")))?;
    // A socket cannot be reached through an overlay.
    plan.kept.iter().try_for_each(|path| view.attach_read_only(path))?;
    for path in &plan.allowed {
        mount_bind_recursive(path, view.find(path))?;
    }
    mount_bind(&plan.own, view.find(&plan.own))?;
    for (cover, real) in &plan.covers {
        match mount_bind(cover, view.find(real)) {
            // Its server has ended since it was listed.
            Ok(()) | Err(rustix::io::Errno::NOENT) => {}
            Err(cause) => {
                return Err(io::Error::other(format!("{} cannot be hidden: {cause}", real.display())));
            }
        }
    }
    // Whoever joins the namespace gets the topmost mount at its root.
    let (scratch, root) = (File::open(".")?, File::open(&view.root)?);
    mount_move(&view.root, "/")?;
    rustix::process::fchdir(root)?;
    chroot(".")?;
    Ok(rustix::process::fchdir(scratch)?)
}

impl Builder {
    fn find(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// A path that has gone or is closed to the user is left as it is.
    fn attach_read_only(&self, path: &Path) -> io::Result<()> {
        match mount_bind_recursive(path, self.find(path)) {
            Ok(()) => make_read_only(&self.find(path)),
            Err(cause) if path.parent().is_none() => Err(cause.into()),
            Err(_) => Ok(()),
        }
    }

    /// Whether an overlay makes it writable already. A write copies each folder on the way, with its owner.
    fn covers(&self, place: &Path) -> bool {
        let is_own = |path: &Path| {
            path.metadata().is_ok_and(|it| (it.uid(), it.gid()) == (geteuid().as_raw(), getegid().as_raw()))
        };
        let is_in_the_way = |path: &Path| self.mounts.contains(path) || self.is_unprivileged && !is_own(path);
        let is_overlay = |path: &Path| self.overlays.iter().any(|overlay| overlay == path);
        place.ancestors().find(|path| is_overlay(path) || is_in_the_way(path)).is_some_and(is_overlay)
    }

    fn layer(&mut self, place: &Path) -> io::Result<()> {
        let layer = PathBuf::from(self.layers.to_string());
        self.layers += 1;
        let (upper, work, lower) = (layer.join(UPPER), layer.join("work"), File::open(place)?);
        [&layer, &upper, &work].into_iter().try_for_each(fs::create_dir)?;
        let real = lower.metadata()?;
        // It is the user's own if its owner does not exist here.
        let _ = chown(&upper, Some(real.uid()), Some(real.gid()));
        fs::set_permissions(&upper, real.permissions())?;
        let options = format!(
            "lowerdir=/proc/self/fd/{},upperdir={},workdir={},{}",
            lower.as_raw_fd(),
            upper.display(),
            work.display(),
            if self.is_unprivileged { "userxattr" } else { "redirect_dir=on" }
        );
        let below: Vec<PathBuf> =
            self.mounts.iter().filter(|it| it.starts_with(place) && *it != place).cloned().collect();
        match mount("overlay", self.find(place), "overlay", MountFlags::empty(), &*CString::new(options)?) {
            Ok(()) => {
                let is_topmost =
                    |path: &&PathBuf| !below.iter().any(|it| path.starts_with(it) && it != *path);
                below.iter().filter(is_topmost).try_for_each(|path| self.attach_read_only(path))?;
                self.overlays.push(place.to_owned());
            }
            // An unprivileged user may not look under a mount, as an overlay would.
            Err(_) if self.is_unprivileged && !below.is_empty() => self.rebuild(place, &upper)?,
            Err(cause) => return Err(cause.into()),
        }
        symlink(place, layer.join(PLACE))
    }

    /// Stands an empty folder in for `place`, and mounts each of its entries there. Its files stay read-only.
    fn rebuild(&mut self, place: &Path, empty: &Path) -> io::Result<()> {
        let entries = fs::read_dir(place)?.collect::<io::Result<Vec<_>>>()?;
        mount_bind(empty, self.find(place))?;
        self.rebuilt.insert(place.to_owned());
        for entry in entries {
            let (path, kind) = (entry.path(), entry.file_type()?);
            if let Ok(target) = fs::read_link(&path) {
                symlink(target, self.find(&path))?;
                continue;
            }
            if kind.is_dir() {
                fs::create_dir(self.find(&path))?
            } else {
                drop(File::create(self.find(&path))?)
            }
            self.attach_read_only(&path)?;
            if kind.is_dir() && self.layers < MOST_LAYERS && can_be_layered(&path) {
                // Without one it stays read-only.
                let _ = self.layer(&path);
            }
        }
        Ok(())
    }
}

fn can_be_layered(place: &Path) -> bool {
    let is_kernels = KERNELS_OWN.iter().any(|it| place.starts_with(it)) && !place.starts_with("/dev/shm");
    !is_kernels && access(place, Access::WRITE_OK).is_ok() && place.is_dir()
}

fn mount_points() -> io::Result<BTreeSet<PathBuf>> {
    let table = fs::read("/proc/self/mountinfo")?;
    let paths = table.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
    Ok(paths.map(unescape).collect())
}

/// The table writes a space, a tab, a newline and a backslash as a backslash and three octal digits.
fn unescape(path: &[u8]) -> PathBuf {
    let mut parts = path.split(|byte| *byte == b'\\');
    let mut plain = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(<[u8]>::split_first_chunk::<3>) {
        plain.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        plain.extend(rest);
    }
    OsStr::from_bytes(&plain).into()
}

/// It covers the mounts below too, and needs Linux 5.12.
#[expect(unsafe_code, reason = "no library wraps this system call")]
fn make_read_only(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let change =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (at, flags) = (libc::AT_FDCWD, libc::AT_RECURSIVE);
    // SAFETY: both pointers are to live values, the size is that of the second, and the kernel keeps neither.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            at,
            path.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

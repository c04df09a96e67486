//! Finds the files behind a thread's descriptors and mappings, through `/proc`.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::Mounts;
use super::ptrace::Thread;

/// Such a descriptor takes no part in locks, and does not keep a program from being run.
const NAME_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(super) type FileId = (u64, u64);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Own,
    Shared,
    Host,
}

/// A regular file of the service, whatever becomes of its name.
pub(super) struct Handle {
    file: File,
    pub(super) id: FileId,
    pub(super) place: Place,
}

impl Handle {
    pub(super) fn new(file: File, place: Place) -> Option<Self> {
        let metadata = file.metadata().ok().filter(Metadata::is_file)?;
        Some(Self { file, id: (metadata.dev(), metadata.ino()), place })
    }

    pub(super) fn again(&self) -> Option<Self> {
        Some(Self { file: self.file.try_clone().ok()?, ..*self })
    }

    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    pub(super) fn open(&self, to_write: bool) -> io::Result<File> {
        File::options().read(true).write(to_write).open(self.link())
    }

    pub(super) fn name(&self) -> String {
        fs::read_link(self.link()).unwrap_or_default().display().to_string()
    }

    fn link(&self) -> String {
        format!("/proc/self/fd/{}", self.file.as_raw_fd())
    }
}

/// A file as a thread has it open.
pub(super) struct Opened {
    pub(super) handle: Handle,
    pub(super) position: u64,
    pub(super) flags: i32,
}

/// A shared mapping.
pub(super) struct Mapping {
    pub(super) addresses: Range<u64>,
    pub(super) offset: u64,
    pub(super) is_writable: bool,
    path: String,
}

/// What each mount of the service is, by its id.
pub(super) struct Places(HashMap<u64, Place>);

impl Places {
    pub(super) fn new(mounts: &Mounts) -> io::Result<Self> {
        let root = ["/".to_owned()];
        let all = [(&root[..], Place::Own), (&mounts.own, Place::Own)];
        // The host's come last, so that no link can make one pass for a volume.
        let all = all.into_iter().chain([(&mounts.shared[..], Place::Shared), (&mounts.host, Place::Host)]);
        let mut places = HashMap::new();
        for (path, place) in all.flat_map(|(paths, place)| paths.iter().map(move |path| (path, place))) {
            places.insert(mount_of(&open_as(1, path)?)?, place);
        }
        Ok(Self(places))
    }

    pub(super) fn opened(&self, thread: Thread, descriptor: u64) -> Option<Opened> {
        let (descriptor, facts) = (descriptor as i32, descriptor_facts(thread, descriptor).ok()?);
        let place = *self.0.get(&field(&facts, "mnt_id", 10)?)?;
        let file =
            rustix::fs::open(format!("/proc/{thread}/fd/{descriptor}"), NAME_ONLY, Mode::empty()).ok()?;
        let (position, flags) = (field(&facts, "pos", 10)?, field(&facts, "flags", 8)? as i32);
        Some(Opened { handle: Handle::new(file.into(), place)?, position, flags })
    }

    pub(super) fn mapped(&self, thread: Thread, mapping: &Mapping) -> Option<Handle> {
        let file = open_as(thread, &mapping.path).ok()?;
        let place = *self.0.get(&mount_of(&file).ok()?)?;
        Handle::new(file, place)
    }
}

pub(super) fn descriptor_facts(thread: Thread, descriptor: u64) -> io::Result<String> {
    fs::read_to_string(format!("/proc/{thread}/fdinfo/{}", descriptor as i32))
}

pub(super) fn mappings(thread: Thread) -> Vec<Mapping> {
    let mapping = |line: &str| {
        let mut fields = line.splitn(6, ' ');
        let ((start, end), access) = (fields.next()?.split_once('-')?, fields.next()?);
        let [start, end, offset] = [start, end, fields.next()?].map(|it| u64::from_str_radix(it, 16).ok());
        let path = fields.nth(2).filter(|_| access.ends_with('s'))?.trim_start().to_owned();
        Some(Mapping { addresses: start?..end?, offset: offset?, is_writable: access.contains('w'), path })
    };
    let listed = fs::read(format!("/proc/{thread}/maps")).unwrap_or_default();
    String::from_utf8_lossy(&listed).lines().filter_map(mapping).collect()
}

/// A number in one of the kernel's lists of `name: value`.
pub(super) fn field(text: &str, name: &str, radix: u32) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    u64::from_str_radix(value.trim(), radix).ok()
}

fn open_as(thread: Thread, path: &str) -> io::Result<File> {
    let root = rustix::fs::open(format!("/proc/{thread}/root"), NAME_ONLY, Mode::empty())?;
    Ok(rustix::fs::openat2(root, path, NAME_ONLY, Mode::empty(), ResolveFlags::IN_ROOT)?.into())
}

fn mount_of(file: &File) -> io::Result<u64> {
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd()))?;
    field(&facts, "mnt_id", 10).ok_or_else(|| io::Error::other("the kernel does not name a file's mount"))
}

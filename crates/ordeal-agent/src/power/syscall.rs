//! What a system call is about to do to the service's files.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::files::{self, FileId, Handle, Places};
use super::ptrace::{Syscall, Thread};

const MOST_PARTS: u64 = 1024;
const RWF_DSYNC_OR_SYNC: u64 = 0x2 | 0x4;
const RWF_APPEND: u64 = 0x10;
const IORING_ENTER_SQ_WAKEUP: u64 = 0x2;

pub(super) enum Effect {
    /// With `is_synced`, it returns only once it is on the disk.
    Write {
        file: Handle,
        range: Range<u64>,
        is_synced: bool,
    },
    Map(Handle, Range<u64>),
    Sync(FileId),
    SyncAll,
    /// A clause that says why the call cannot be followed.
    Unknown(&'static str),
}

impl Effect {
    pub(super) fn waits_for_the_disk(&self) -> bool {
        matches!(self, Self::Sync(_) | Self::SyncAll | Self::Write { is_synced: true, .. })
    }
}

/// A thread that has stopped at the start of a call.
pub(super) struct Caller<'a> {
    pub(super) thread: Thread,
    pub(super) places: &'a Places,
}

impl Caller<'_> {
    pub(super) fn effects(&self, call: &Syscall) -> Vec<Effect> {
        if !call.is_native() {
            return vec![Effect::Unknown("it runs a 32-bit program")];
        }
        let [a, b, c, d, e, f] = call.args;
        let has = |flags: u64, flag: i32| flags & flag as u64 != 0;
        let effect = match call.number {
            libc::SYS_write => self.write(a, None, || c, 0),
            libc::SYS_pwrite64 => self.write(a, Some(d), || c, 0),
            libc::SYS_writev => self.write(a, None, || self.sum_of_parts(b, c), 0),
            libc::SYS_pwritev => self.write(a, Some(d), || self.sum_of_parts(b, c), 0),
            libc::SYS_pwritev2 => self.write(a, (d != u64::MAX).then_some(d), || self.sum_of_parts(b, c), f),
            libc::SYS_sendfile => self.write(a, None, || d, 0),
            libc::SYS_splice | libc::SYS_copy_file_range => self.write(c, self.word(d), || e, 0),
            libc::SYS_mmap if has(c, libc::PROT_WRITE) && has(d, libc::MAP_SHARED) => {
                self.places.opened(self.thread, e).map(|it| Effect::Map(it.handle, f..f.saturating_add(b)))
            }
            libc::SYS_fsync | libc::SYS_fdatasync => self.sync(a),
            libc::SYS_sync | libc::SYS_syncfs => Some(Effect::SyncAll),
            libc::SYS_msync if has(c, libc::MS_SYNC) => return self.sync_mappings(a..a.saturating_add(b)),
            libc::SYS_io_submit => {
                let blocks = (0..b.min(MOST_PARTS)).filter_map(|index| self.word(c.wrapping_add(8 * index)));
                return blocks.filter_map(|block| self.submitted(block)).collect();
            }
            libc::SYS_io_uring_enter
                if d & IORING_ENTER_SQ_WAKEUP != 0 || b > 0 && self.ring_may_write(a) =>
            {
                Some(Effect::Unknown("it writes through io_uring"))
            }
            _ => None,
        };
        effect.into_iter().collect()
    }

    fn write(
        &self,
        descriptor: u64,
        at: Option<u64>,
        length: impl Fn() -> u64,
        flags: u64,
    ) -> Option<Effect> {
        let opened = self.places.opened(self.thread, descriptor)?;
        let appends = opened.flags & libc::O_APPEND != 0 || flags & RWF_APPEND != 0;
        let start =
            if appends { opened.handle.metadata().ok()?.len() } else { at.unwrap_or(opened.position) };
        let is_synced = opened.flags & libc::O_DSYNC != 0 || flags & RWF_DSYNC_OR_SYNC != 0;
        Some(Effect::Write { file: opened.handle, range: start..start.saturating_add(length()), is_synced })
    }

    fn sync(&self, descriptor: u64) -> Option<Effect> {
        self.places.opened(self.thread, descriptor).map(|it| Effect::Sync(it.handle.id))
    }

    fn sync_mappings(&self, addresses: Range<u64>) -> Vec<Effect> {
        let all = files::mappings(self.thread).into_iter();
        let meant = all.filter(|it| it.addresses.start < addresses.end && addresses.start < it.addresses.end);
        meant
            .filter_map(|it| self.places.mapped(self.thread, &it))
            .map(|file| Effect::Sync(file.id))
            .collect()
    }

    /// One `iocb`, as a little-endian machine lays it out.
    fn submitted(&self, address: u64) -> Option<Effect> {
        let [_, flags, request, buffer, length, offset] = self.words(address, 6)?[..] else { return None };
        let (descriptor, flags) = (request >> 32, flags >> 32);
        match request as u16 {
            1 => self.write(descriptor, Some(offset), || length, flags),
            2 | 3 => self.sync(descriptor),
            8 => self.write(descriptor, Some(offset), || self.sum_of_parts(buffer, length), flags),
            _ => None,
        }
    }

    /// Newer kernels name the requests that wait in a ring.
    fn ring_may_write(&self, descriptor: u64) -> bool {
        let facts = files::descriptor_facts(self.thread, descriptor).unwrap_or_default();
        let requests: Vec<&str> =
            facts.split("opcode:").skip(1).filter_map(|it| it.split(',').next()).collect();
        let may_write = |name: &&str| {
            name.starts_with(char::is_numeric)
                || ["WRITE", "SYNC", "SPLICE"].iter().any(|it| name.contains(it))
        };
        requests.is_empty() || requests.iter().any(may_write)
    }

    /// The length of an array of `iovec`.
    fn sum_of_parts(&self, address: u64, count: u64) -> u64 {
        let parts = self.words(address, 2 * count.min(MOST_PARTS)).unwrap_or_default();
        parts.into_iter().skip(1).step_by(2).fold(0, u64::saturating_add)
    }

    fn word(&self, address: u64) -> Option<u64> {
        (address != 0).then(|| self.words(address, 1))??.pop()
    }

    fn words(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let mut bytes = vec![0; 8 * count as usize];
        File::open(format!("/proc/{}/mem", self.thread)).ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }
}

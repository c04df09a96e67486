//! What each file held when it was last synced.
//!
//! Only contents are taken back. A new name, a removal and a truncation last, as they may on a journalling file system.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use super::Loss;
use super::files::{FileId, Handle, Place};

const PAGE: u64 = 4096;
/// 512 MiB.
const MOST_PAGES: u64 = 1 << 17;

#[derive(Default)]
pub(super) struct Unsynced {
    files: HashMap<FileId, Changes>,
    pages: u64,
}

struct Changes {
    file: Handle,
    /// How long it was, and what its changed pages held.
    length: u64,
    pages: BTreeMap<u64, Vec<u8>>,
    /// The parts that can change without any system call.
    mapped: Vec<Range<u64>>,
    writes_under_way: u32,
    /// The time of the service's own last write.
    modified: Option<SystemTime>,
    /// A clause that says why its changes cannot be taken back.
    obstacle: Option<String>,
}

impl Unsynced {
    pub(super) fn begin_write(&mut self, file: Handle, range: Range<u64>) {
        self.change(file, |changes, room| {
            changes.look_for_other_writers();
            changes.writes_under_way += 1;
            changes.keep(range, room)
        });
    }

    pub(super) fn end_write(&mut self, id: FileId) {
        if let Some(changes) = self.files.get_mut(&id) {
            changes.writes_under_way = changes.writes_under_way.saturating_sub(1);
            changes.modified = changes.file.metadata().and_then(|it| it.modified()).ok();
        }
    }

    pub(super) fn map(&mut self, file: Handle, range: Range<u64>) {
        self.change(file, |changes, room| {
            changes.mapped.extend((!changes.mapped.contains(&range)).then(|| range.clone()));
            match changes.file.place {
                Place::Shared => Err(io::Error::other("it is mapped, and another service may write it too")),
                _ => changes.keep(range, room),
            }
        });
    }

    pub(super) fn sync(&mut self, id: FileId) {
        let Some(Changes { file, pages, mapped, .. }) = self.files.remove(&id) else { return };
        self.pages -= pages.len() as u64;
        for range in mapped {
            file.again().into_iter().for_each(|file| self.map(file, range.clone()));
        }
    }

    pub(super) fn sync_all(&mut self) {
        self.files.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.sync(id));
    }

    /// No thread of the service may be running.
    pub(super) fn take_back(&mut self) -> Loss {
        let mut loss = Loss::default();
        for (_, mut changes) in self.files.drain() {
            match changes.take_back() {
                Ok(0) => {}
                Ok(bytes) => {
                    loss.files.push(changes.file.name());
                    loss.bytes += bytes;
                }
                Err(cause) => {
                    loss.doubt = Some(format!("{} kept its unsynced writes: {cause}", changes.file.name()))
                }
            }
        }
        loss.files.sort();
        loss
    }

    /// `work` is told how many more pages it may keep.
    fn change(&mut self, file: Handle, work: impl FnOnce(&mut Changes, u64) -> io::Result<()>) {
        let changes = self.files.entry(file.id).or_insert_with(|| Changes::new(file));
        if changes.obstacle.is_none() {
            self.pages -= changes.pages.len() as u64;
            if let Err(cause) = work(changes, MOST_PAGES.saturating_sub(self.pages)) {
                changes.obstacle = Some(cause.to_string());
            }
            self.pages += changes.pages.len() as u64;
        }
    }
}

impl Changes {
    fn new(file: Handle) -> Self {
        let obstacle = (file.place == Place::Host).then(|| "it is a file of the host".to_owned());
        let (pages, mapped, writes_under_way, modified) = Default::default();
        Self { file, length: u64::MAX, pages, mapped, writes_under_way, modified, obstacle }
    }

    /// Their syncs are not seen, so nothing that they wrote may be taken back.
    fn look_for_other_writers(&mut self) {
        if self.file.place == Place::Shared
            && self.writes_under_way == 0
            && self
                .modified
                .is_some_and(|own| self.file.metadata().and_then(|it| it.modified()).ok() != Some(own))
        {
            self.obstacle.get_or_insert("another service may have written it too".to_owned());
        }
    }

    /// Keeps the pages that a write is about to change. Those beyond the synced length go with the length.
    fn keep(&mut self, range: Range<u64>, room: u64) -> io::Result<()> {
        self.length = self.length.min(self.file.metadata()?.len());
        if range.start >= self.length {
            return Ok(());
        }
        let pages = range.start / PAGE..range.end.min(self.length).div_ceil(PAGE);
        let known = self.pages.len() - self.pages.range(pages.clone()).count();
        if known as u64 + (pages.end - pages.start) > room {
            return Err(io::Error::other("the service has overwritten or mapped more than 512 MiB"));
        }
        let source = self.file.open(false)?;
        for page in pages.filter(|page| !self.pages.contains_key(page)).collect::<Vec<_>>() {
            let mut bytes = vec![0; PAGE as usize];
            let count = source.read_at(&mut bytes, page * PAGE)?;
            bytes.truncate(count);
            self.pages.insert(page, bytes);
        }
        Ok(())
    }

    /// Says how many bytes that changed.
    fn take_back(&mut self) -> io::Result<u64> {
        let now = self.file.metadata()?;
        if now.nlink() == 0 {
            return Ok(0);
        }
        self.look_for_other_writers();
        if let Some(obstacle) = self.obstacle.take() {
            return Err(io::Error::other(obstacle));
        }
        let (file, length) = (self.file.open(true)?, self.length.min(now.len()));
        let mut lost = now.len() - length;
        if lost > 0 {
            file.set_len(length)?;
        }
        for (page, old) in &self.pages {
            let old = &old[..old.len().min(length.saturating_sub(page * PAGE) as usize)];
            let mut new = vec![0; old.len()];
            file.read_exact_at(&mut new, page * PAGE)?;
            if new != old {
                lost += old.iter().zip(&new).filter(|(old, new)| old != new).count() as u64;
                file.write_all_at(old, page * PAGE)?;
            }
        }
        Ok(lost)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[derive(Clone, Debug)]
    enum Act {
        Write(u64, usize),
        Truncate(u64),
        Sync,
    }

    fn act() -> impl Strategy<Value = Act> {
        let write = (0..3 * PAGE, 1..2 * PAGE as usize).prop_map(|(at, length)| Act::Write(at, length));
        prop_oneof![4 => write, 1 => (0..3 * PAGE).prop_map(Act::Truncate), 2 => Just(Act::Sync)]
    }

    fn handle(file: &tempfile::NamedTempFile, place: Place) -> Handle {
        Handle::new(file.reopen().unwrap(), place).unwrap()
    }

    fn write(unsynced: &mut Unsynced, file: &tempfile::NamedTempFile, place: Place, at: u64, bytes: &[u8]) {
        unsynced.begin_write(handle(file, place), at..at + bytes.len() as u64);
        file.as_file().write_all_at(bytes, at).unwrap();
        unsynced.end_write(handle(file, place).id);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_file_goes_back_to_its_last_sync(acts in prop::collection::vec(act(), 1..12)) {
            let (file, mut unsynced, mut synced) = (tempfile::NamedTempFile::new()?, Unsynced::default(), Vec::new());
            for (act, filler) in acts.into_iter().zip(1..) {
                match act {
                    Act::Write(at, length) => write(&mut unsynced, &file, Place::Own, at, &vec![filler; length]),
                    Act::Truncate(length) => {
                        file.as_file().set_len(length.min(file.as_file().metadata()?.len()))?;
                        synced.truncate(length as usize);
                    }
                    Act::Sync => {
                        unsynced.sync(handle(&file, Place::Own).id);
                        synced = std::fs::read(&file)?;
                    }
                }
            }
            let before = std::fs::read(&file)?;
            let loss = unsynced.take_back();
            prop_assert_eq!((loss.bytes == 0, loss.doubt), (before == synced, None));
            prop_assert!(std::fs::read(&file)? == synced);
        }
    }

    #[test]
    fn a_file_of_the_host_and_one_that_another_service_wrote_are_left_alone() {
        for (place, said) in [(Place::Host, "a file of the host"), (Place::Shared, "another service")] {
            let (file, mut unsynced) = (tempfile::NamedTempFile::new().unwrap(), Unsynced::default());
            write(&mut unsynced, &file, place, 0, b"kept");
            file.as_file().set_modified(SystemTime::UNIX_EPOCH).unwrap();
            assert!(unsynced.take_back().doubt.unwrap().contains(said));
            assert_eq!(std::fs::read(&file).unwrap(), b"kept");
        }
    }
}

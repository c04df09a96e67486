//! Decides from what happens to files whether they pass work from one service to another.
//!
//! The kernel tells an unprivileged watcher what was done to a file, but not by whom. So this goes by the
//! order of events, and by whether the file is read while the app is left alone.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::SharedFolder;

const MOST_FILES: usize = 100_000;
const DATABASES: [&str; 4] = [".db", ".sqlite", ".sqlite3", ".duckdb"];
/// They come and go beside the files that hold the data.
const HELPERS: [&str; 6] = ["-journal", "-wal", "-shm", ".lock", ".pid", ".pyc"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    /// It was there when the watch began.
    Found,
    Created,
    Written,
    Opened,
    Read,
    ClosedByReader,
    ClosedByWriter,
    Removed,
    FolderListed,
    FolderRemoved,
}

/// The channels that have shown themselves. It outlasts a reset, so that their first write counts at once.
#[derive(Default)]
pub(super) struct Known {
    spools: HashSet<PathBuf>,
    files: HashSet<PathBuf>,
    /// What has been waited for: the folders of new files, and other files.
    awaited: HashSet<PathBuf>,
}

#[derive(Default)]
pub(super) struct Handovers {
    pub(super) known: Known,
    /// Ordeal is leaving the app alone, so whatever reads a file now is polling it.
    pub(super) is_idle: bool,
    shared: Vec<SharedFolder>,
    /// Those that were written, and are not known to be channels.
    files: HashMap<PathBuf, File>,
    databases: BTreeSet<PathBuf>,
    listings: HashMap<PathBuf, u64>,
    uses: BTreeMap<PathBuf, u64>,
}

#[derive(Default)]
struct File {
    writes: u64,
    /// How often its folder had been listed when it was created. `None` if it is older than the watch.
    created_after: Option<u64>,
    /// It was read through a descriptor that is still open.
    is_being_read: bool,
}

impl Handovers {
    pub(super) fn new(shared: Vec<SharedFolder>, known: Known) -> Self {
        Self { known, shared, ..Self::default() }
    }

    pub(super) fn note(&mut self, path: &Path, event: Event) {
        let name = path.to_string_lossy();
        match event {
            Event::FolderListed => *self.listings.entry(path.to_owned()).or_default() += 1,
            // Emptying a temporary folder looks like working off a spool.
            Event::FolderRemoved => {
                self.known.spools.remove(path);
                self.listings.remove(path);
                self.uses.remove(path);
            }
            _ => match name.strip_suffix("-wal").or(name.strip_suffix("-journal")) {
                Some(database) => {
                    self.databases.insert(database.into());
                    if matches!(event, Event::Written | Event::Read) {
                        self.note_file(Path::new(database), event);
                    }
                }
                None if HELPERS.iter().any(|ending| name.ends_with(ending)) => {}
                None => {
                    if DATABASES.iter().any(|ending| name.ends_with(ending)) {
                        self.databases.insert(path.to_owned());
                    }
                    self.note_file(path, event);
                }
            },
        }
    }

    fn note_file(&mut self, path: &Path, event: Event) {
        let folder = folder_of(path);
        let listings = self.listings.get(folder).copied().unwrap_or_default();
        if matches!(event, Event::Created | Event::Written) {
            if self.known.files.contains(path) || self.known.spools.contains(folder) {
                *self.uses.entry(folder.to_owned()).or_default() += 1;
            } else if self.files.len() < MOST_FILES || self.files.contains_key(path) {
                let file = self.files.entry(path.to_owned()).or_default();
                file.writes += 1;
                file.created_after = file.created_after.or((event == Event::Created).then_some(listings));
            }
            return;
        }
        let Some(shared) = self.shared_folder(path) else { return };
        let (is_for_data, is_database) = (shared.is_for_data, self.databases.contains(path));
        let may_be_polled = self.is_idle && self.may_be_shared(path);
        let Some(file) = self.files.get_mut(path) else { return };
        let was_found = file.created_after.is_some_and(|before| listings > before);
        match event {
            Event::Opened | Event::Read if may_be_polled => self.confirm(path),
            Event::Read if !is_database => file.is_being_read = true,
            Event::ClosedByReader if file.is_being_read && is_for_data => self.confirm(path),
            Event::ClosedByReader | Event::ClosedByWriter => file.is_being_read = false,
            Event::Removed if was_found && !is_database => self.confirm(path),
            Event::Removed => drop(self.files.remove(path)),
            _ => {}
        }
    }

    fn confirm(&mut self, path: &Path) {
        let (Some(file), folder) = (self.files.remove(path), folder_of(path)) else { return };
        *self.uses.entry(folder.to_owned()).or_default() += file.writes;
        // The next job has another name, unless this one lies among the code.
        let is_for_data = self.shared_folder(path).is_some_and(|shared| shared.is_for_data);
        let was_found =
            file.created_after.zip(self.listings.get(folder)).is_some_and(|(then, now)| *now > then);
        if !self.databases.contains(path) && (was_found || is_for_data && file.created_after.is_some()) {
            self.known.spools.insert(folder.to_owned());
        } else if self.known.files.len() < MOST_FILES {
            self.known.files.insert(path.to_owned());
        }
    }

    fn shared_folder(&self, path: &Path) -> Option<&SharedFolder> {
        self.shared.iter().filter(|it| path.starts_with(&it.path)).max_by_key(|it| it.path.as_os_str().len())
    }

    /// Where there are as many databases as services, each service is taken to have its own.
    fn may_be_shared(&self, path: &Path) -> bool {
        let has_fewer = |shared: &SharedFolder| {
            self.databases.iter().filter(|it| it.starts_with(&shared.path)).count() < shared.services
        };
        !self.databases.contains(path) || self.shared_folder(path).is_some_and(has_fewer)
    }

    /// The written files that nobody has taken yet, and whose like has not been waited for.
    pub(super) fn begin_to_await(&mut self) -> Vec<PathBuf> {
        let kind = |path: &PathBuf| match self.files[path].created_after {
            Some(_) => folder_of(path).to_owned(),
            None => path.clone(),
        };
        let is_open_question =
            |path: &&PathBuf| !self.known.awaited.contains(&kind(path)) && self.may_be_shared(path);
        let awaited: Vec<PathBuf> = self.files.keys().filter(is_open_question).cloned().collect();
        let kinds: Vec<PathBuf> = awaited.iter().map(kind).collect();
        self.known.awaited.extend(kinds);
        awaited
    }

    pub(super) fn is_undecided(&self, path: &Path) -> bool {
        self.files.contains_key(path)
    }

    /// For each folder, the writes that were handed over since the last time.
    pub(super) fn take(&mut self) -> BTreeMap<PathBuf, u64> {
        // A reader that follows a file never closes it.
        let followed = self.files.iter().filter(|(_, file)| file.is_being_read).map(|(path, _)| path.clone());
        followed.collect::<Vec<_>>().iter().for_each(|path| self.confirm(path));
        std::mem::take(&mut self.uses)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::Event::*;
    use super::*;

    /// `/data` is shared for its data and `/app` for its code, each by two services. An empty path begins an idle time.
    fn uses(events: &[(&str, &[Event])]) -> u64 {
        let shared = ["/data", "/app"].map(|path| SharedFolder {
            path: path.into(),
            services: 2,
            is_for_data: path == "/data",
            hides_connections: false,
        });
        let mut handovers = Handovers::new(shared.into(), Known::default());
        for (path, events) in events {
            handovers.is_idle |= path.is_empty();
            events.iter().for_each(|event| handovers.note(Path::new(path), *event));
        }
        handovers.take().values().sum()
    }

    const WRITE: &[Event] = &[Opened, Written, ClosedByWriter];
    const READ: &[Event] = &[Opened, Read, ClosedByReader];
    const QUERY: &[Event] = &[Opened, Read, ClosedByWriter];
    const IDLE: (&str, &[Event]) = ("", &[]);

    #[test]
    fn a_spool_counts_each_job_from_its_first_on() {
        let first: [(&str, &[Event]); 3] =
            [("/app/in/1", &[Created]), ("/app/in", &[FolderListed]), ("/app/in/1", &[Removed])];
        assert_eq!(uses(&first), 1);
        assert_eq!(uses(&[&first[..], &[("/app/in/2", &[Created])]].concat()), 2);
        assert_eq!(uses(&[&first[..], &[("/app/in", &[FolderRemoved])]].concat()), 0);
    }

    #[test]
    fn a_file_among_the_code_counts_only_if_it_is_polled_or_followed() {
        assert_eq!(uses(&[("/data/f", WRITE), ("/data/f", READ)]), 1);
        assert_eq!(uses(&[("/app/f", WRITE), ("/app/f", READ)]), 0);
        assert_eq!(uses(&[("/app/f", WRITE), IDLE, ("/app/f", READ), ("/app/f", WRITE)]), 2);
        assert_eq!(uses(&[("/app/f", WRITE), ("/app/f", &[Read])]), 1);
    }

    #[test]
    fn a_database_counts_if_it_is_polled_and_a_service_lacks_one() {
        let polled = [("/data/a.db-wal", WRITE), IDLE, ("/data/a.db", QUERY)];
        assert_eq!(uses(&polled), 1);
        assert_eq!(uses(&[("/data/a.db", WRITE), ("/data/a.db", READ), ("/data/a.db", &[Read])]), 0);
        assert_eq!(uses(&[&[("/data/b.db", &[Found][..])], &polled[..]].concat()), 0);
    }

    #[test]
    fn logs_static_files_and_temporary_files_do_not_count() {
        assert_eq!(uses(&[("/data/log", &[Created, Written]), ("/data", &[FolderListed]), IDLE]), 0);
        assert_eq!(uses(&[("/data/page", &[Found]), IDLE, ("/data/page", READ)]), 0);
        assert_eq!(uses(&[("/data/tmp", &[Created, Written, Read, ClosedByWriter, Removed])]), 0);
        let journal = "/data/a.db-journal";
        assert_eq!(uses(&[(journal, &[Created]), ("/data", &[FolderListed]), (journal, &[Removed])]), 0);
    }
}

//! The role that follows every thread of a service, and cuts its power.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::files::{self, FileId, Places};
use super::ptrace::{self, Stop, Thread};
use super::syscall::{Caller, Effect};
use super::unsynced::Unsynced;
use super::{Loss, Mounts};
use crate::Error;

/// A command that the engine starts in the container is no child of the service, and has to be looked for.
const LOOK_EVERY: Duration = Duration::from_millis(2);
/// The disk is slow, so that a service which answers and then syncs is caught in between each time.
const SYNC_TAKES: Duration = Duration::from_millis(100);
/// After so many, it takes a twentieth of that, so that a request with hundreds of commits does not time out.
const SLOW_SYNCS: u32 = 20;
const STOPS_WITHIN: Duration = Duration::from_millis(200);
const WRITES_END_WITHIN: Duration = Duration::from_secs(10);

struct Tracer {
    places: Places,
    unsynced: Unsynced,
    /// Each with the files that its present call writes, and whether it syncs them.
    threads: HashMap<Thread, Vec<(FileId, bool)>>,
    /// The threads that wait for the disk, in the order of their turns.
    held: VecDeque<(Instant, Thread, Vec<Effect>)>,
    syncs: u32,
    /// Why its writes and syncs are not all known.
    blind_spot: Option<String>,
}

pub(crate) async fn run(mounts: &Mounts) -> Result<(), Error> {
    let failed = |cause| Error::failed("follow the service", cause);
    let mut stops = signal(SignalKind::child()).map_err(failed)?;
    let attached = Tracer::attach(mounts).map_err(|cause| cause.to_string());
    say(&attached.as_ref().map(drop)).map_err(failed)?;
    let Ok(mut tracer) = attached else { return Ok(()) };

    let read_line = || tokio::task::spawn_blocking(|| io::stdin().lines().next().is_some());
    let (mut order, mut looks) = (read_line(), interval(LOOK_EVERY));
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let is_cut = loop {
        tokio::select! {
            biased;
            is_cut = &mut order => break is_cut.unwrap_or_default(),
            _ = looks.tick() => tracer.look_around(),
            _ = stops.recv() => tracer.serve_stops(),
        }
    };
    if is_cut {
        say(&tracer.cut().await).map_err(failed)?;
        // The threads would go on if it ended before the kill.
        let _ = read_line().await;
    }
    Ok(())
}

fn say(message: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string(message)?)
}

impl Tracer {
    fn attach(mounts: &Mounts) -> io::Result<Self> {
        // Anywhere else, all other processes could be those of the whole machine.
        if std::os::unix::process::parent_id() != 0 || std::process::id() == 1 {
            return Err(io::Error::other("the tracer is not in the process namespace of a service"));
        }
        let (unsynced, threads, held, syncs, blind_spot) = Default::default();
        let mut tracer = Self { places: Places::new(mounts)?, unsynced, threads, held, syncs, blind_spot };
        while tracer.seize_new_processes()? {}
        Ok(tracer)
    }

    /// Says whether there were any.
    fn seize_new_processes(&mut self) -> io::Result<bool> {
        let known = self.threads.len();
        let is_new = |id: &Thread| id.unsigned_abs() != std::process::id() && !self.threads.contains_key(id);
        for process in ids_in("/proc").filter(is_new).collect::<Vec<_>>() {
            // A thread that is not followed yet may start another.
            let mut tried = HashSet::new();
            let tasks = format!("/proc/{process}/task");
            while let new @ [_, ..] = &ids_in(&tasks).filter(|it| tried.insert(*it)).collect::<Vec<_>>()[..] {
                new.iter().try_for_each(|thread| self.seize(*thread))?;
            }
            for mapping in files::mappings(process).iter().filter(|it| it.is_writable) {
                let range =
                    mapping.offset..mapping.offset + (mapping.addresses.end - mapping.addresses.start);
                self.places
                    .mapped(process, mapping)
                    .into_iter()
                    .for_each(|it| self.unsynced.map(it, range.clone()));
            }
        }
        Ok(self.threads.len() > known)
    }

    fn seize(&mut self, thread: Thread) -> io::Result<()> {
        if let Err(cause) = ptrace::seize(thread) {
            let status = std::fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default();
            if files::field(&status, "TracerPid", 10) != Some(std::process::id().into()) {
                // A thread that has ended has no memory.
                return if status.contains("\nVmSize:") { Err(cause) } else { Ok(()) };
            }
        }
        self.threads.entry(thread).or_default();
        Ok(())
    }

    fn look_around(&mut self) {
        while let Some((_, thread, effects)) = self.held.pop_front_if(|(due, ..)| *due <= Instant::now()) {
            self.let_happen(thread, effects);
        }
        if let Err(cause) = self.seize_new_processes() {
            self.blind_spot.get_or_insert(format!("one of its processes cannot be traced: {cause}"));
        }
        self.serve_stops();
    }

    /// A busy service always has another, so it returns in time for the cut.
    fn serve_stops(&mut self) {
        let began = Instant::now();
        while began.elapsed() < LOOK_EVERY
            && let Some((thread, stop)) = ptrace::next_stop()
        {
            self.end_call(thread, &stop);
            let effects = match matches!(stop, Stop::Syscall).then(|| ptrace::syscall(thread)) {
                Some(Ok(call)) if call.is_entry() => Caller { thread, places: &self.places }.effects(&call),
                Some(Err(cause)) if cause.raw_os_error() != Some(libc::ESRCH) => {
                    vec![Effect::Unknown("the kernel does not name its system calls")]
                }
                _ => {
                    ptrace::resume(thread, &stop);
                    continue;
                }
            };
            if effects.iter().any(Effect::waits_for_the_disk) {
                self.syncs += 1;
                let time = if self.syncs > SLOW_SYNCS { SYNC_TAKES / 20 } else { SYNC_TAKES };
                self.held.push_back((Instant::now() + time, thread, effects));
            } else {
                self.let_happen(thread, effects);
            }
        }
    }

    /// A sync counts from its start, when all that it promises has been written.
    fn let_happen(&mut self, thread: Thread, effects: Vec<Effect>) {
        let Some(writes) = self.threads.get_mut(&thread) else { return };
        for effect in effects {
            match effect {
                Effect::Write { file, range, is_synced } => {
                    writes.push((file.id, is_synced));
                    self.unsynced.begin_write(file, range);
                }
                Effect::Map(file, range) => self.unsynced.map(file, range),
                Effect::Sync(file) => self.unsynced.sync(file),
                Effect::SyncAll => self.unsynced.sync_all(),
                Effect::Unknown(why) => drop(self.blind_spot.get_or_insert_with(|| why.to_owned())),
            }
        }
        ptrace::resume(thread, &Stop::Syscall);
    }

    /// The first stop of a thread after the start of a write is its end.
    fn end_call(&mut self, thread: Thread, stop: &Stop) {
        for (file, is_synced) in std::mem::take(self.threads.entry(thread).or_default()) {
            if is_synced { self.unsynced.sync(file) } else { self.unsynced.end_write(file) }
        }
        if matches!(stop, Stop::Ended) {
            self.threads.remove(&thread);
        }
    }

    /// Stops every thread for good, and takes back what was not synced.
    async fn cut(&mut self) -> Loss {
        let is_held = |thread: &Thread| self.held.iter().any(|(_, held, _)| held == thread);
        let threads = self.threads.keys().copied().filter(|thread| !is_held(thread));
        let mut running: HashSet<Thread> =
            threads.filter(|thread| ptrace::interrupt(*thread).is_ok()).collect();
        let began = Instant::now();
        loop {
            while let Some((thread, stop)) = ptrace::next_stop() {
                self.end_call(thread, &stop);
                running.remove(&thread);
            }
            // One that waits in the kernel, as for a child of `vfork`, stops before it does anything more.
            let is_writing = |thread: &Thread| self.threads.get(thread).is_some_and(|it| !it.is_empty());
            let patience = if running.iter().any(is_writing) { WRITES_END_WITHIN } else { STOPS_WITHIN };
            if running.is_empty() || began.elapsed() >= patience {
                break;
            }
            sleep(LOOK_EVERY / 2).await;
        }
        match self.blind_spot.take() {
            Some(why) => {
                Loss { doubt: Some(format!("its writes cannot be followed, since {why}")), ..Loss::default() }
            }
            None => self.unsynced.take_back(),
        }
    }
}

fn ids_in(folder: &str) -> impl Iterator<Item = Thread> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

//! The one place where events are timed, judged, masked and stored.

mod traces;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use ordeal_core::evidence::Evidence;
use ordeal_core::template::{Bindings, Template};
use ordeal_core::{RunResult, Timestamp};
use ordeal_oracle::judge::{Judge, Rules};
use ordeal_trace::{
    Entry, Event, Exchange, FirstReads, Header, Position, Redactor, Reply, Request, TraceWriter,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use traces::Traces;

use crate::secrets;

pub(crate) struct Journal {
    /// It sees the true values, so masking cannot change a verdict.
    pub(crate) judge: Judge,
    shared: Arc<Shared>,
    /// What has happened since the app was fresh. Of its secrets, only those in the names of calls are masked.
    pub(crate) entries: Vec<Entry>,
    rules: Arc<Rules>,
    writer: Option<TraceWriter>,
    opened: (Timestamp, Instant),
    /// Its events come first in the run's trace.
    is_first: bool,
}

/// What the journals of one run have in common.
struct Shared {
    /// Locked before `traces`.
    redactor: Mutex<Redactor>,
    traces: Mutex<Traces>,
    first_reads: Mutex<FirstReads>,
    header: Header,
    trials: AtomicU32,
}

/// A run that a signal ends is never closed.
impl Drop for Shared {
    fn drop(&mut self) {
        let redactor = self.redactor.lock();
        self.traces.lock().mask_again(&redactor);
    }
}

/// What it takes to judge the stored entries.
fn header(Rules { config, environment, .. }: &Rules, redactor: &Redactor) -> Header {
    let checks = config.operations().iter().flat_map(|operation| &operation.checks);
    let compared = checks.flat_map(|check| check.templates()).flat_map(Template::environment);
    let masked = |name: &str| Some((name.to_owned(), redactor.mask_secret(environment.get(name)?)));
    let (config, environment) = (redactor.mask(&config.source().text), compared.filter_map(masked).collect());
    Header { ordeal: env!("CARGO_PKG_VERSION").to_owned(), config, environment }
}

impl Journal {
    pub(crate) fn new(rules: Arc<Rules>, mut redactor: Redactor) -> Self {
        let header = header(&rules, &redactor);
        redactor.allow_config(&rules.config.source().text);
        let (traces, first_reads, trials) = Default::default();
        Self {
            judge: Judge::new(rules.clone()),
            shared: Arc::new(Shared { redactor: redactor.into(), traces, first_reads, header, trials }),
            entries: Vec::new(),
            rules,
            writer: None,
            opened: (SystemTime::now().into(), Instant::now()),
            is_first: true,
        }
    }

    /// The journal of another copy of the app. Its events wait in a file of their own for [`Self::absorb`].
    pub(crate) fn fork(&self, path: Option<&Path>) -> Self {
        Self {
            judge: Judge::new(self.rules.clone()),
            shared: self.shared.clone(),
            entries: Vec::new(),
            rules: self.rules.clone(),
            writer: path.and_then(|path| self.begin(path)),
            opened: self.opened,
            is_first: false,
        }
    }

    fn begin(&self, path: &Path) -> Option<TraceWriter> {
        let redactor = self.redactor();
        self.shared.traces.lock().begin(path, &redactor)
    }

    pub(crate) fn absorb(&mut self, fork: &mut Self) {
        if let Some((own, part)) = self.writer.as_mut().zip(fork.writer.take()) {
            self.shared.traces.lock().absorb(own, part);
        }
    }

    pub(crate) fn redactor(&self) -> MutexGuard<'_, Redactor> {
        self.shared.redactor.lock()
    }

    pub(crate) fn keep_secrets(&self, secrets: &[String]) {
        secrets.iter().for_each(|secret| self.redactor().add(secret));
    }

    /// Masks a result and the traces with all that is known by now, and adds what could not be written.
    /// Nothing from the app may be added to the result afterwards.
    pub(crate) fn close(&mut self, result: &mut RunResult) {
        self.writer = None;
        let redactor = self.redactor();
        redactor.result(result);
        let mut traces = self.shared.traces.lock();
        traces.mask_again(&redactor);
        traces.report(result);
    }

    /// How many trials have begun, on all copies.
    pub(crate) fn trials(&self) -> u32 {
        self.shared.trials.load(Ordering::Relaxed)
    }

    pub(crate) fn next_trial(&self) -> u32 {
        self.shared.trials.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Stores all further events in a file.
    pub(crate) fn write_to(&mut self, path: &Path) {
        self.writer = self.begin(path);
        self.store(self.opening());
    }

    /// Writes a trace of entries that are masked, and says whether it is there.
    pub(crate) fn write_trace<'a>(&self, path: &Path, entries: impl Iterator<Item = &'a Entry>) -> bool {
        let (mut opening, redactor) = (self.opening(), self.redactor());
        redactor.event(&mut opening.event);
        let entries: Vec<&Entry> = entries.collect();
        self.shared.traces.lock().write(path, [&opening].into_iter().chain(entries), &redactor)
    }

    fn opening(&self) -> Entry {
        Entry { at: self.opened.0, event: Event::Opened(self.shared.header.clone()) }
    }

    /// The evidence with the names that calls have in plans.
    pub(crate) fn stored_evidence(&self) -> Evidence {
        let mut evidence = Evidence::default();
        self.entries.iter().for_each(|entry| ordeal_trace::accumulate(&mut evidence, entry));
        evidence
    }

    /// The stored entries of the latest trial.
    pub(crate) fn latest_trial(&self) -> &[Entry] {
        let start = self.entries.iter().rposition(|entry| matches!(entry.event, Event::TrialBegan { .. }));
        &self.entries[start.unwrap_or_default()..]
    }

    /// The wall time, made monotonic. It also follows tokio's clock when a test pauses that.
    pub(crate) fn now(&self) -> Timestamp {
        self.opened.0.after(self.opened.1.elapsed())
    }

    /// Learns the secrets of a request, and of its reply if that has come, before any event shows them.
    pub(crate) fn expect(
        &mut self,
        position: &Position,
        values: &Bindings,
        request: &Request,
        reply: Option<&Reply>,
    ) {
        let (position, values, request) = (position.clone(), values.clone(), request.clone());
        let reply = reply.cloned().unwrap_or(Reply::Lost(String::new()));
        let exchange = Exchange { position, values, request, reply };
        secrets::learn(&mut self.redactor(), &self.rules.config, &exchange);
    }

    pub(crate) fn record(&mut self, event: Event) {
        let mut entry = Entry { at: self.now(), event };
        let shortened = matches!(entry.event, Event::Read { .. }).then(|| self.without_known_rows(&entry));
        match &shortened.as_ref().unwrap_or(&entry).event {
            Event::Lifecycle(action) if action.is_fresh() => self.entries.clear(),
            Event::Exchanged(exchange) => secrets::learn(&mut self.redactor(), &self.rules.config, exchange),
            other => self.redactor().learn(other),
        }
        self.judge.take(&entry);
        self.redactor().abridge(&mut entry.event);
        if self.writer.is_some() || tracing::enabled!(tracing::Level::DEBUG) {
            self.store(shortened.unwrap_or_else(|| entry.clone()));
        }
        self.entries.push(entry);
    }

    fn without_known_rows(&self, entry: &Entry) -> Entry {
        let (mut entry, mut first_reads) = (entry.clone(), self.shared.first_reads.lock());
        first_reads.shorten(&mut entry.event);
        if self.is_first {
            first_reads.note(&entry.event);
        }
        entry
    }

    fn store(&mut self, mut entry: Entry) {
        self.redactor().event(&mut entry.event);
        tracing::debug!(event = ?entry.event);
        if let Some(writer) = &mut self.writer {
            self.shared.traces.lock().append(writer, &entry);
        }
    }
}

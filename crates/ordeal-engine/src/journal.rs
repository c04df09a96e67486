//! The one place where events are timed, judged, masked and stored.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use ordeal_core::{Bindings, Evidence, Template, Timestamp};
use ordeal_trace::{
    Entry, Event, Exchange, Header, Position, Redactor, Reply, Request, StoreError, TraceWriter,
};
use tokio::time::Instant;

use crate::judge::{Judge, Rules};
use crate::{lock, secrets};

pub(crate) struct Journal {
    /// It sees the true values, so masking cannot change a verdict.
    pub(crate) judge: Judge,
    shared: Arc<Shared>,
    /// What has been stored since the app was fresh.
    pub(crate) entries: Vec<Entry>,
    rules: Arc<Rules>,
    writer: Option<TraceWriter>,
    opened: (Timestamp, Instant),
}

/// What the journals of one run have in common.
struct Shared {
    redactor: Mutex<Redactor>,
    trials: AtomicU32,
}

impl Journal {
    pub(crate) fn new(rules: Arc<Rules>, redactor: Redactor) -> Self {
        Self {
            judge: Judge::new(rules.clone()),
            shared: Arc::new(Shared { redactor: redactor.into(), trials: AtomicU32::new(0) }),
            entries: Vec::new(),
            rules,
            writer: None,
            opened: (SystemTime::now().into(), Instant::now()),
        }
    }

    /// The journal of another copy of the app. Its events wait in a file of their own for [`Self::absorb`].
    pub(crate) fn fork(&self, path: Option<&Path>) -> Result<Self, StoreError> {
        Ok(Self {
            judge: Judge::new(self.rules.clone()),
            shared: self.shared.clone(),
            entries: Vec::new(),
            rules: self.rules.clone(),
            writer: path.map(TraceWriter::create).transpose()?,
            opened: self.opened,
        })
    }

    pub(crate) fn absorb(&mut self, fork: &mut Self) -> Result<(), StoreError> {
        self.writer.as_mut().zip(fork.writer.take()).map_or(Ok(()), |(own, other)| own.absorb(other))
    }

    pub(crate) fn redactor(&self) -> MutexGuard<'_, Redactor> {
        lock(&self.shared.redactor)
    }

    pub(crate) fn keep_secrets(&self, secrets: &[String]) {
        secrets.iter().for_each(|secret| self.redactor().add(secret));
    }

    /// Masks a result. Nothing from the app may be added to it afterwards.
    pub(crate) fn close(&mut self, result: &mut ordeal_core::RunResult) {
        let reasons = result.coverage.iter_mut().filter_map(|cell| cell.reason.as_mut());
        let details = result.regressions.iter_mut().map(|verification| &mut verification.detail);
        let texts = result.reasons.iter_mut().chain(&mut result.notes).chain(reasons).chain(details);
        texts.for_each(|text| self.redactor().text(text));
    }

    pub(crate) fn next_trial(&self) -> u32 {
        self.shared.trials.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Stores all further events in a file.
    pub(crate) fn write_to(&mut self, path: &Path) -> Result<(), StoreError> {
        self.writer = Some(self.start_trace(path)?);
        Ok(())
    }

    /// A new trace file that holds its header.
    pub(crate) fn start_trace(&self, path: &Path) -> Result<TraceWriter, StoreError> {
        let mut writer = TraceWriter::create(path)?;
        writer.append(&Entry { at: self.opened.0, event: Event::Opened(self.header()) })?;
        Ok(writer)
    }

    /// What it takes to judge the stored entries.
    pub(crate) fn header(&self) -> Header {
        let Rules { config, environment, .. } = &*self.rules;
        let checks = config.operations.iter().flat_map(|operation| &operation.checks);
        let compared = checks.flat_map(|check| check.templates()).flat_map(Template::environment);
        let masked = |name: &str| Some((name.to_owned(), self.redactor().mask(environment.get(name)?)));
        let environment = compared.filter_map(masked).collect();
        let config = self.redactor().mask(&config.source.text);
        Header { ordeal: env!("CARGO_PKG_VERSION").to_owned(), config, environment }
    }

    /// The evidence as the trace has it, with secrets masked.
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

    /// The stored entries of a trial since the app was fresh.
    pub(crate) fn trial(&self, wanted: u32) -> &[Entry] {
        let begins =
            |entry: &Entry| matches!(entry.event, Event::TrialBegan { number, .. } if number == wanted);
        let rest = self.entries.iter().rposition(begins).map_or(&[][..], |start| &self.entries[start..]);
        &rest[..rest
            .iter()
            .position(|entry| matches!(entry.event, Event::TrialEnded { .. }))
            .unwrap_or(rest.len())]
    }

    /// The wall time, made monotonic. It also follows tokio's clock when a test pauses that.
    pub(crate) fn now(&self) -> Timestamp {
        self.opened.0.after(self.opened.1.elapsed())
    }

    /// How long the run has been going.
    pub(crate) fn age(&self) -> Duration {
        self.opened.1.elapsed()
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

    pub(crate) fn record(&mut self, event: Event) -> Result<(), StoreError> {
        let mut entry = Entry { at: self.now(), event };
        match &entry.event {
            Event::Lifecycle(action) if action.is_fresh() => self.entries.clear(),
            Event::Exchanged(exchange) => secrets::learn(&mut self.redactor(), &self.rules.config, exchange),
            _ => {}
        }
        self.judge.take(&entry);
        self.redactor().event(&mut entry.event);
        tracing::debug!(event = ?entry.event);
        let written = self.writer.as_mut().map_or(Ok(()), |writer| writer.append(&entry));
        self.entries.push(entry);
        written
    }
}

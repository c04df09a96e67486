//! The trace files of one run. One that cannot be written costs the run its pass, and never a finding.

use std::path::{Path, PathBuf};

use ordeal_core::RunResult;
use ordeal_core::limit::{MIB, size_text};
use ordeal_trace::{Entry, Event, Redactor, StoreError, TraceWriter};

/// The run's trace, with the parts of all copies. Each finding has a trace of its own.
const LARGEST_RUN_TRACE: u64 = 1024 * MIB;

pub(crate) struct Traces {
    /// Each file, and the redactor's revision when it was begun.
    files: Vec<(PathBuf, u64)>,
    /// How many more bytes the run's trace takes; `None` once it has ended early.
    room: Option<u64>,
    unwritten: Vec<String>,
    notes: Vec<String>,
}

impl Default for Traces {
    fn default() -> Self {
        Self { files: Vec::new(), room: Some(LARGEST_RUN_TRACE), unwritten: Vec::new(), notes: Vec::new() }
    }
}

impl Traces {
    /// Begins the run's trace, or one copy's part of it.
    pub(crate) fn begin(&mut self, path: &Path, redactor: &Redactor) -> Option<TraceWriter> {
        self.files.push((path.to_owned(), redactor.revision()));
        let writer = self.room.and(Some(path)).map(TraceWriter::create)?;
        writer.map_err(|error| self.end_early(&error)).ok()
    }

    pub(crate) fn append(&mut self, writer: &mut TraceWriter, entry: &Entry) {
        let (Some(room), before) = (self.room, writer.size()) else { return };
        if let Err(error) = writer.append(entry) {
            return self.end_early(&error);
        }
        self.room = room.checked_sub(writer.size() - before);
        if self.room.is_none() {
            let limit = size_text(LARGEST_RUN_TRACE);
            let note =
                format!("run.trace ends at its limit of {limit}; each finding has a whole trace of its own");
            // Without this entry the trace still reads as cut short.
            let _ = writer.append(&Entry { at: entry.at, event: Event::Trouble(note.clone()) });
            self.notes.push(note);
        }
    }

    pub(crate) fn absorb(&mut self, own: &mut TraceWriter, part: TraceWriter) {
        if let Err(error) = own.absorb(part) {
            self.end_early(&error);
        }
    }

    /// A trace with a gap in it could be judged a pass, so nothing follows the gap.
    fn end_early(&mut self, error: &StoreError) {
        self.room = None;
        self.note(error);
    }

    fn note(&mut self, error: &StoreError) {
        let reason = error.to_string();
        self.unwritten.extend((!self.unwritten.contains(&reason)).then_some(reason));
    }

    /// Writes a finding's trace from masked entries, and says whether it is there.
    pub(crate) fn write<'a>(
        &mut self,
        path: &Path,
        entries: impl IntoIterator<Item = &'a Entry>,
        redactor: &Redactor,
    ) -> bool {
        self.files.push((path.to_owned(), redactor.revision()));
        TraceWriter::write(path, entries).inspect_err(|error| self.note(error)).is_ok()
    }

    /// Hides in each file the secrets that were learnt after it was begun.
    pub(crate) fn mask_again(&mut self, redactor: &Redactor) {
        for (path, revision) in std::mem::take(&mut self.files) {
            if revision != redactor.revision()
                && path.exists()
                && let Err(error) = TraceWriter::amend(&path, |entry| redactor.event(&mut entry.event))
            {
                self.note(&error);
            }
        }
    }

    /// Says in a masked result what was not written.
    pub(crate) fn report(&mut self, result: &mut RunResult) {
        for finding in result.findings.iter_mut().chain(&mut result.unconfirmed) {
            // Masking the name of its call gives a finding another id, by which its trace is looked up.
            let Some(old) = finding.trace.as_ref().map(PathBuf::from) else { continue };
            let new = old.with_file_name(format!("{}.trace", finding.id));
            if new != old && std::fs::rename(&old, &new).is_ok() {
                finding.trace = Some(new.display().to_string());
            }
        }
        result.reasons.append(&mut self.unwritten);
        result.notes.append(&mut self.notes);
    }
}

#[cfg(test)]
mod tests {
    use ordeal_core::Timestamp;
    use ordeal_trace::{Lifecycle, Trace};

    use super::*;

    #[test]
    fn the_runs_trace_ends_at_its_limit_and_a_findings_is_still_written() {
        let (folder, redactor) = (tempfile::tempdir().unwrap(), Redactor::default());
        let entry = |action| Entry { at: Timestamp(0), event: Event::Lifecycle(action) };
        let mut traces = Traces { room: Some(1000), ..Traces::default() };
        let (run, finding) = (folder.path().join("run.trace"), folder.path().join("finding.trace"));
        let mut writer = traces.begin(&run, &redactor).unwrap();
        let entries = [vec![entry(Lifecycle::Ready); 500], vec![entry(Lifecycle::Stopped)]].concat();
        entries.iter().for_each(|entry| traces.append(&mut writer, entry));
        assert!(traces.write(&finding, &entries, &redactor));

        assert!(run.metadata().unwrap().len() < 1200 && Trace::read(&run).unwrap().shortfall().is_some());
        assert_eq!(Trace::read(&finding).unwrap().entries, entries);
        let mut result = RunResult::default();
        traces.report(&mut result);
        assert!(
            result.reasons.is_empty() && result.notes[0].contains("run.trace ends at its limit of 1 GiB")
        );
    }
}

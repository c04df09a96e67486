//! Results go to standard output, and all else to standard error. A closed pipe is no error.

use std::io::{ErrorKind, Write, stderr, stdout};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ordeal_core::text::{excerpt, inert, inert_json};
use ordeal_core::{RunResult, Verdict};
use ordeal_engine::Progress;
use ordeal_trace::{Redactor, Trace};
use serde_json::{Value as Json, json};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::arguments::Arguments;
use crate::error::{Error, Exit};

const LONGEST_LINE: usize = 400;
/// The libraries name these as an embedder sets them. Here, each is an option.
const SETTINGS: [&str; 7] = ["max_time", "shard", "sample", "jobs", "attempts", "trust_command", "before"];

/// The line of progress that a terminal overwrites.
static LIVE_LINE: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style =
        ProgressStyle::with_template("{wide_msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::no_length().with_style(style)
});

#[derive(Clone, Copy, Debug)]
pub(crate) struct Console {
    json: bool,
    coverage: bool,
    quiet: bool,
    /// Progress overwrites one line.
    live: bool,
}

impl Console {
    pub(crate) fn new(arguments: &Arguments) -> Self {
        let Arguments { json, coverage, quiet, verbose, .. } = *arguments;
        if verbose {
            // Only the engine's own events have had their secrets masked.
            let own = Targets::new().with_target("ordeal_engine", tracing::Level::DEBUG);
            tracing_subscriber::registry()
                .with(own)
                .with(tracing_subscriber::fmt::layer().with_writer(|| Log))
                .init();
        }
        Self { json, coverage, quiet, live: !verbose && !quiet && !LIVE_LINE.is_hidden() }
    }

    /// Prints only JSON.
    pub(crate) fn for_a_program(self) -> Self {
        Self { json: true, quiet: true, live: false, ..self }
    }

    pub(crate) fn progress(self, progress: &Progress) {
        match progress {
            _ if self.quiet => {}
            Progress::Seen(_) | Progress::Found(_) => {
                self.warn(&excerpt(&progress.to_string(), LONGEST_LINE))
            }
            Progress::Failed(text) => self.warn(text),
            _ if self.live => {
                LIVE_LINE.set_message(inert(&excerpt(&status(progress), LONGEST_LINE)));
                LIVE_LINE.reset();
                LIVE_LINE.force_draw();
            }
            _ => self.warn(&excerpt(&progress.to_string(), LONGEST_LINE)),
        }
    }

    pub(crate) fn warn(self, text: &str) {
        self.clear();
        let _ = writeln!(stderr(), "{}", inert(text));
    }

    /// Removes the live line. The next progress draws it again.
    fn clear(self) {
        if self.live {
            LIVE_LINE.finish_and_clear();
        }
    }

    /// Prints a command's one result, as text or as JSON. One that was lost on the way is no success.
    fn print(self, exit: Exit, text: impl FnOnce() -> String, json: impl FnOnce() -> String) -> Exit {
        self.clear();
        let written = match self.json {
            true => writeln!(stdout(), "{}", inert_json(&json())),
            // This stream drops colour off a terminal, and under NO_COLOR.
            false => write!(anstream::stdout(), "{}", text()),
        };
        match written.and_then(|()| stdout().flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                self.warn(&format!("error: could not write to standard output: {error}"));
                if exit == Exit::Held { Exit::Inconclusive } else { exit }
            }
            _ => exit,
        }
    }

    /// `next` is what to do about it.
    pub(crate) fn result(self, result: &RunResult, next: &[String]) -> Exit {
        let json = || serde_json::to_string_pretty(result).unwrap_or_default();
        self.print(result.verdict.into(), || self.text(result, next), json)
    }

    /// The same, after each request and answer of its trace.
    pub(crate) fn result_after(self, result: &RunResult, trace: &Trace, next: &[String]) -> Exit {
        let text = || format!("{}\n{}", ordeal_report::exchanges(trace), self.text(result, next));
        let json = || {
            let mut json = json!(result);
            json["exchanges"] = ordeal_report::exchanges_json(trace);
            format!("{json:#}")
        };
        self.print(result.verdict.into(), text, json)
    }

    fn text(self, result: &RunResult, next: &[String]) -> String {
        let cells = if self.coverage { ordeal_report::cells(result) + "\n" } else { String::new() };
        let next: String = next.iter().map(|command| format!("  {command}\n")).collect();
        let report = result.report.as_ref().map(|path| format!("Report: {path}\n")).unwrap_or_default();
        let summary = ordeal_report::highlighted(&(cells + &ordeal_report::summary(result)));
        summary
            + &inert(&format!(
                "{}{report}{}{next}",
                options_line(result),
                if next.is_empty() { "" } else { "\nNext\n" }
            ))
    }

    /// The answer of a command that judges nothing. Its JSON has the keys of every result, and `more`.
    pub(crate) fn answer(self, text: impl FnOnce() -> String, more: impl FnOnce() -> Json) -> Exit {
        self.file(|| inert(&text()), more)
    }

    /// As [`Self::answer`], for the content of a file, in which no character may change.
    pub(crate) fn file(self, text: impl FnOnce() -> String, more: impl FnOnce() -> Json) -> Exit {
        self.print(Exit::Held, text, || envelope(Verdict::Pass, more()))
    }

    pub(crate) fn fail(self, error: &Error) -> Exit {
        // A mistake is shown in its line, which may hold a connection string.
        let (text, mut redactor) = (error.to_string(), Redactor::default());
        // Compose and other tools quote the line that they refuse. A configuration's own lines are starred already.
        if !matches!(error, Error::Config(_)) {
            redactor.learn_text(&text);
        }
        let text = redactor.mask(&text);
        self.warn(&format!("{}{text}", if matches!(error, Error::Config(_)) { "" } else { "error: " }));
        self.print(error.exit(), String::new, || {
            envelope(Verdict::Inconclusive, json!({ "reasons": [text], "error": text }))
        })
    }
}

/// Standard error for `--verbose`. Each event is one write.
struct Log;

impl Write for Log {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        stderr().write_all(inert(&String::from_utf8_lossy(event)).as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        stderr().flush()
    }
}

/// The options for the settings that a result's reasons name.
fn options_line(result: &RunResult) -> String {
    let texts: Vec<&String> =
        result.reasons.iter().chain(result.regressions.iter().map(|it| &it.detail)).collect();
    let named = SETTINGS.iter().filter(|name| texts.iter().any(|text| text.contains(&format!("`{name}`"))));
    let options: Vec<String> = named.map(|name| format!("--{}", name.replace('_', "-"))).collect();
    if options.is_empty() {
        String::new()
    } else {
        format!("  On the command line: {}\n", options.join(", "))
    }
}

fn envelope(verdict: Verdict, more: Json) -> String {
    let mut object =
        json!({ "schema": RunResult::SCHEMA, "verdict": verdict, "findings": [], "coverage": [] });
    if let (Json::Object(fields), Json::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    format!("{object:#}")
}

/// The live line: trials done, findings so far and time left, and then what is being tried.
fn status(progress: &Progress) -> String {
    let Progress::Trial { number, done, planned, description, findings, time_left, .. } = progress else {
        return progress.to_string();
    };
    let of = if number <= planned { format!(" of {planned}") } else { String::new() };
    let left = time_left.map(|left| {
        format!(", {} left", humantime::format_duration(Duration::from_secs(left.as_secs() + 1)))
    });
    format!("{done}{of} trials done, {findings} found{} | {description}", left.unwrap_or_default())
}

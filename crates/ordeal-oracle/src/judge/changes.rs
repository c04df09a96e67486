//! Which tables a scenario changes. An invariant on any other table cannot fail, and earns nothing.

use std::collections::{HashMap, HashSet};

use ordeal_core::config::{TableSource, TableSpec};
use ordeal_core::evidence::{Evidence, Phase};
use ordeal_core::{Call, Config, Effect};
use ordeal_trace::Event;

/// The changed tables of each scenario, since the app was fresh. Names are in lower case.
#[derive(Clone, Debug, Default)]
pub(super) struct Changes(HashMap<String, HashSet<String>>);

impl Changes {
    /// `earlier` is the evidence without this event.
    pub(super) fn take(&mut self, config: &Config, scenario: &str, earlier: &Evidence, event: &Event) {
        let changed = self.0.entry(scenario.to_owned()).or_default();
        let mut names: Vec<&str> = Vec::new();
        match event {
            Event::Performed(row) if row.phase != Phase::Setup => names.extend([&*row.operation, "history"]),
            Event::Healed(_) => names.push("faults"),
            Event::Observed { calls, logs, spans, .. } => {
                let built_in = [("calls", calls.len()), ("logs", logs.len()), ("spans", spans.len())];
                names.extend(built_in.into_iter().filter(|(_, count)| *count > 0).map(|(name, _)| name));
                // A lock or an outbox row may be gone again before any read.
                let unchanged =
                    config.tables().iter().filter(|it| !changed.contains(&it.name.to_lowercase()));
                let written = unchanged.filter(|table| calls.iter().any(|call| writes_to(call, table)));
                names.extend(written.map(|table| table.name.as_str()));
            }
            Event::Read { tables, .. } => {
                for (change, old) in tables.iter().zip(&earlier.tables) {
                    if let (Ok(change), Ok(old)) = (change, old)
                        && (!change.rows.is_empty() || change.count() != old.rows.len())
                    {
                        names.push(&change.name);
                    }
                }
            }
            _ => {}
        }
        changed.extend(names.into_iter().map(str::to_lowercase));
    }

    pub(super) fn include(&self, scenario: &str, table: &str) -> bool {
        self.0.get(scenario).is_some_and(|changed| changed.contains(&table.to_lowercase()))
    }
}

/// Whether a call between services names the rows that a table is read from.
pub fn writes_to(call: &Call, table: &TableSpec) -> bool {
    if !matches!(call.effect, Effect::Write | Effect::InTransaction) || call.empty {
        return false;
    }
    match (&table.source, call.protocol.as_str()) {
        (TableSource::Postgres { query, .. }, "postgres") | (TableSource::Mysql { query, .. }, "mysql") => {
            let (query, name) = (words(query), words(&call.name));
            let mut sources = query.windows(2).filter(|pair| ["from", "join"].contains(&pair[0].as_str()));
            sources.any(|pair| name.contains(&pair[1]))
        }
        (TableSource::Redis { keys, .. }, "redis") => {
            let start = keys.split(['*', '?', '[']).next().unwrap_or_default();
            call.name.contains(start) || call.detail.contains(start)
        }
        (TableSource::Mongodb { collection: name, .. }, "mongodb")
        | (TableSource::Kafka { topic: name, .. }, "kafka") => {
            call.name.split([' ', ',', '[', ']']).any(|word| word == name)
        }
        (TableSource::Stub(stubs), _) => {
            stubs.iter().any(|(host, request, _)| (host, request) == (&call.callee, &call.name))
        }
        (TableSource::Mail, "smtp") => call.name == "DATA",
        _ => false,
    }
}

/// The words of some SQL in lower case. A qualified name is its last part.
fn words(text: &str) -> Vec<String> {
    let text = text.replace(['"', '`'], "").to_lowercase();
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).filter(|it| !it.is_empty());
    words.map(|word| word.rsplit('.').next().unwrap_or(word).to_owned()).collect()
}

//! What the answers to reads had in common.

use ordeal_core::template::text_of;
use ordeal_engine::traffic::Exchange;
use ordeal_oracle::judge::answer::Document;
use serde_json::Value as Json;
use toml::{Table, Value as Toml};

use super::json::leaves;
use super::rehearsal::Run;
use super::request::Request;
use super::step::{Kind, Step};
use super::workload::{constant, is_state};
use crate::names::{identifier, json_path};

const MOST_CHECKS: usize = 6;

/// The `expect` of a read. `earlier` are the steps before it, and `runs` its own.
pub(super) fn expect(step: &Step, earlier: &[&Step], runs: &[&Run], exchanges: &[Exchange]) -> Table {
    let lets =
        earlier.iter().flat_map(|it| &it.lets).filter(|(name, _)| !ordeal_secrets::is_credential(name));
    let documents: Vec<Document<'_>> = runs.iter().map(|run| Document::new(&run.answer)).collect();
    let recorded = Document::new(&exchanges[step.exchange].answer);
    let Some(recorded) = recorded.json() else {
        let mut texts = lets.filter(|(_, it)| matches!(it.kind, Kind::Named | Kind::MadeUp));
        let is_shown = |name: &String| {
            runs.iter()
                .all(|run| run.values.get(name).is_some_and(|it| run.answer.body.contains(&text_of(it))))
        };
        let shown = texts.rfind(|(name, _)| is_shown(name) && !step.inputs.contains(*name));
        return shown
            .map(|(name, _)| ("contains".to_owned(), format!("{{{name}}}").into()))
            .into_iter()
            .collect();
    };
    let writes =
        earlier.iter().filter(|it| it.is_write).filter_map(|it| Request::of(&exchanges[it.exchange]));
    let sent: Vec<(String, Json)> = writes.flat_map(|request| request.fields()).collect();
    let check = |(keys, value): (Vec<String>, &Json)| {
        let (path, field) = (json_path(&keys), identifier(keys.last()?));
        // The order of a list is nobody's promise.
        keys.iter().all(|key| key.parse::<u32>().is_err()).then_some(())?;
        let found: Vec<&Json> = documents
            .iter()
            .map(|it| keys.iter().try_fold(it.json()?, |json, key| json.get(key)))
            .collect::<Option<_>>()?;
        let is_its_value =
            |name: &String| runs.iter().zip(&found).all(|(run, found)| run.values.get(name) == Some(found));
        let named = lets.clone().rfind(|(name, it)| {
            is_its_value(name) && (!matches!(it.kind, Kind::Amount(_)) || name.starts_with(&field))
        });
        let was_sent = sent.iter().any(|(name, own)| identifier(name) == field && own == value);
        let expected: Toml = match named {
            Some((name, _)) => format!("{{{name}}}").into(),
            None if found.iter().all(|it| *it == value) && (was_sent || is_state(&keys)) => constant(value)?,
            None => return None,
        };
        (!ordeal_secrets::is_credential(&field)).then_some((path, expected))
    };
    let json: Table = leaves(recorded).into_iter().filter_map(check).take(MOST_CHECKS).collect();
    if json.is_empty() { step.expect.clone() } else { Table::from_iter([("json".to_owned(), json.into())]) }
}

//! Rows from JSON documents. Numbers are taken from the text, so that no digit is lost.

use std::collections::HashMap;

use indexmap::IndexMap;
use ordeal_core::config::JsonPath;
use ordeal_core::limit::{MOST_JSON_VALUES, has_too_many_values};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::cell;
use super::envelope::Envelope;
use super::failure::Failure;
use super::rows::{Rows, over_limit};

/// One JSON value, both as a tree that JSONPath can search and as it was written.
pub(super) struct Document<'a> {
    pub(super) tree: Json,
    root: &'a RawValue,
    /// The children of the containers visited so far, by the container's JSON Pointer.
    children: HashMap<String, Children<'a>>,
}

enum Children<'a> {
    Items(Vec<&'a RawValue>),
    Fields(HashMap<String, &'a RawValue>),
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, Failure> {
        if has_too_many_values(text) {
            return Err(over_limit(format!("{MOST_JSON_VALUES} values in one JSON document")));
        }
        let root = serde_json::from_str(text).map_err(invalid)?;
        Ok(Self { tree: serde_json::from_str(text).map_err(invalid)?, root, children: HashMap::new() })
    }

    /// Every match of a path, as written.
    pub(super) fn matches(&mut self, path: &JsonPath) -> Result<Vec<&'a RawValue>, Failure> {
        path.pointers(&self.tree).iter().map(|pointer| self.at(pointer)).collect()
    }

    fn at(&mut self, pointer: &str) -> Result<&'a RawValue, Failure> {
        let Some((parent, last)) = pointer.rsplit_once('/') else { return Ok(self.root) };
        if !self.children.contains_key(parent) {
            let text = self.at(parent)?.get();
            let children = if text.starts_with('[') {
                serde_json::from_str(text).map(Children::Items)
            } else {
                serde_json::from_str(text).map(Children::Fields)
            };
            self.children.insert(parent.to_owned(), children.map_err(invalid)?);
        }
        let child = match &self.children[parent] {
            Children::Items(items) => last.parse().ok().and_then(|place: usize| items.get(place)),
            Children::Fields(fields) => fields.get(&last.replace("~1", "/").replace("~0", "~")),
        };
        child.copied().ok_or_else(|| Failure::new(format!("the JSON has nothing at {pointer}")))
    }
}

/// A table's `rows` path, taken apart so that "no rows" can be told from "not that shape".
pub(super) struct RowPath {
    /// `$`, then the path with one more segment each time.
    prefixes: Vec<(JsonPath, Segment)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Segment {
    Name,
    Index,
    /// A wildcard, filter, slice or descent, for which no match is an ordinary answer.
    Many,
}

impl RowPath {
    pub(super) fn new(path: Option<&JsonPath>) -> Self {
        let source = path.map_or("$", JsonPath::source);
        let ends = source.match_indices(['.', '[']).map(|(end, _)| end).chain([source.len()]);
        let mut start = 0;
        let prefixes = ends.filter_map(|end| {
            let prefix = JsonPath::parse(source[..end].trim_end()).ok()?;
            let segment = Segment::of(source[std::mem::replace(&mut start, end)..end].trim());
            Some((prefix, segment))
        });
        Self { prefixes: prefixes.collect() }
    }

    /// The rows of a document. A path to one array stands for that array's items.
    pub(super) fn select<'a>(&self, document: &mut Document<'a>) -> Result<Vec<&'a RawValue>, Failure> {
        let Some((path, _)) = self.prefixes.last() else { return Ok(Vec::new()) };
        let matches = document.matches(path)?;
        let rows = match matches[..] {
            [] => self.explain_absence(&document.tree).map(|()| matches)?,
            [one] if self.is_singular() && one.get() == "null" => Vec::new(),
            [one] if self.is_singular() && one.get().starts_with('[') => {
                serde_json::from_str(one.get()).map_err(invalid)?
            }
            _ => matches,
        };
        let (envelope, holder) = (self.envelope(&document.tree), self.way(&document.tree).pop());
        envelope.refuse_errors(!rows.is_empty() || holder.is_some_and(|list| list.get(0).is_some()))?;
        if holder.is_some_and(Json::is_null) {
            envelope.refuse_explained_null()?;
        }
        Ok(rows)
    }

    /// The items of the list that the rows are picked from, which a filter may pass none of.
    pub(super) fn list<'a>(&self, document: &mut Document<'a>) -> Option<Vec<&'a RawValue>> {
        let path = self.singular_prefixes().last()?;
        serde_json::from_str(document.matches(path).ok()?.first()?.get()).ok()
    }

    /// What stands around the rows.
    pub(super) fn envelope<'a>(&self, tree: &'a Json) -> Envelope<'a> {
        let mut way = self.way(tree);
        let descends = self.prefixes.get(way.len()).is_some_and(|(path, _)| path.source().contains(".."));
        match way.last() {
            Some(Json::Array(_) | Json::Null) => {}
            _ if self.is_singular() => way.clear(),
            // The fields of this one are the rows.
            Some(Json::Object(_)) if !descends => way.truncate(way.len() - 1),
            _ => {}
        }
        Envelope::new(tree, &way)
    }

    /// The values from the document down to the one that the rows are picked from.
    fn way<'a>(&self, tree: &'a Json) -> Vec<&'a Json> {
        self.singular_prefixes().map_while(|path| path.matches(tree).first().copied()).collect()
    }

    fn singular_prefixes(&self) -> impl Iterator<Item = &JsonPath> {
        self.prefixes.iter().take_while(|(_, segment)| *segment != Segment::Many).map(|(path, _)| path)
    }

    fn is_singular(&self) -> bool {
        self.singular_prefixes().count() == self.prefixes.len()
    }

    /// A misspelt name and an error message in place of the data must not read as an empty table.
    fn explain_absence(&self, tree: &Json) -> Result<(), Failure> {
        for ((parent, _), (path, segment)) in self.prefixes.iter().zip(self.prefixes.iter().skip(1)) {
            if !path.matches(tree).is_empty() {
                continue;
            }
            let parents = parent.matches(tree);
            let could_hold_rows = |json: &&Json| json.is_array() || json.is_object() || json.is_null();
            if *segment != Segment::Name && parents.iter().all(could_hold_rows) {
                return Ok(());
            }
            let found = match parents.first() {
                Some(Json::Object(fields)) => {
                    format!(
                        "has the fields [{}]",
                        fields.keys().take(20).cloned().collect::<Vec<_>>().join(", ")
                    )
                }
                Some(Json::Array(_)) => "is an array".to_owned(),
                _ => "is a single value".to_owned(),
            };
            let (path, parent) = (path.source(), parent.source());
            return Err(Failure::new(format!("`rows` finds nothing at `{path}`: `{parent}` {found}")));
        }
        Ok(())
    }
}

impl Segment {
    fn of(text: &str) -> Self {
        let inner = text.trim_start_matches('[').trim_end_matches(']').trim();
        if inner.parse::<i64>().is_ok() {
            Self::Index
        } else if text.starts_with("..")
            || text == ".*"
            || (text.starts_with('[') && !inner.starts_with(['\'', '"']))
        {
            Self::Many
        } else {
            Self::Name
        }
    }
}

/// Adds an object as a row with a column for each field, and anything else under `value`.
pub(super) fn push(rows: &mut Rows, json: &RawValue) -> Result<(), Failure> {
    let fields: IndexMap<String, &RawValue> = if json.get().starts_with('{') {
        serde_json::from_str(json.get()).map_err(invalid)?
    } else {
        IndexMap::from([("value".to_owned(), json)])
    };
    rows.push_named(fields.into_iter().map(|(name, field)| (name, cell::json(field.get()))))
}

pub(super) fn push_value(rows: &mut Rows, json: &Json) -> Result<(), Failure> {
    push(rows, &serde_json::value::to_raw_value(json).map_err(invalid)?)
}

pub(super) fn invalid(error: serde_json::Error) -> Failure {
    let problem = if error.is_eof() { "the JSON is cut short" } else { "not valid JSON" };
    Failure::new(format!("{problem}: {error}"))
}

//! Which keys of a Redis hold an app's data, and which may be a cache.

use std::collections::BTreeSet;

use ordeal_core::text::excerpt;
use ordeal_faults::compose::ServiceDetails;
use ordeal_oracle::collect::Listed;

use super::address::{self, Address};
use super::{keys, of_a_log};
use crate::names::{has_word, identifier, is_among, is_incidental, singular};
use crate::probe::{Form, Found};
use crate::services::{self, Store};

const TRIMMING: &str = "LTRIM XTRIM ZREMRANGEBYRANK ZREMRANGEBYSCORE";

pub(super) struct Redis<'a> {
    pub(super) server: &'a ServiceDetails,
    pub(super) address: &'a Address,
    pub(super) keys: &'a [Listed],
    /// The databases that clients have selected.
    pub(super) selected: &'a [Listed],
    /// What the app has sent it, such as `LPUSH jobs`.
    pub(super) commands: Vec<&'a str>,
}

impl Redis<'_> {
    /// `others` are the tables of the other stores.
    pub(super) fn tables(
        &self,
        all: &[ServiceDetails],
        others: &[Found],
        notes: &mut Vec<String>,
    ) -> Vec<Found> {
        let stored = others.iter().filter(|it| matches!(it.form, Form::Rows | Form::Documents));
        let nouns: Vec<String> = stored.map(|it| singular(&identifier(&it.name))).collect();
        let has_database = !nouns.is_empty() || all.iter().any(services::is_foreign_store);
        let (mut found, mut caches) = (Vec::new(), Vec::new());
        for ((database, pattern), keys) in keys::families(self.keys) {
            let all_are = |kinds: &str| keys.iter().all(|key| is_among(kinds, &key.kind));
            let start = pattern.split('*').next().unwrap_or_default();
            let is_trimmed = self.named_by(TRIMMING).any(|key| key.starts_with(start));
            if is_trimmed
                || keys.iter().any(|key| key.expires)
                || !all_are("string hash list set zset stream")
            {
                continue;
            }
            let by_key =
                if all_are("hash string") && pattern.contains('*') { Form::Keys } else { Form::Items };
            let table =
                self.table(database, &pattern, if all_are("stream") { Form::Entries } else { by_key });
            let is_a_copy = table.form != Form::Entries
                && (all_are("string") || nouns.iter().any(|noun| singular(&table.name).ends_with(noun)));
            if has_word("cache", &self.server.name) || has_database && (is_a_copy || keys[0].is_in_memory) {
                caches.extend((!is_incidental(&table.name)).then_some(pattern));
            } else {
                found.push(table);
            }
        }
        if !caches.is_empty() {
            let (name, caches) = (&self.server.name, excerpt(&caches.join(", "), 200));
            notes.push(format!("These keys of {name} are taken for a cache, and yield no promise: {caches}"));
        }
        found.extend(self.queues(all));
        found
    }

    /// The lists that were pushed to and are empty now. No such list exists, so it is read in each database in use.
    fn queues(&self, all: &[ServiceDetails]) -> Vec<Found> {
        let urls = address::urls("redis", &self.server.name, all);
        let named = urls
            .iter()
            .map(|(url, _)| url.path().strip_prefix('/').filter(|it| !it.is_empty()).unwrap_or("0"));
        let seen = self.keys.iter().chain(self.selected).map(|it| it.database.as_str());
        let databases: BTreeSet<&str> = named.chain(seen).collect();
        let is_empty = |queue: &&str| {
            !queue.contains(['{', '*', '?', '\\']) && self.keys.iter().all(|key| key.name != *queue)
        };
        let queues: BTreeSet<&str> = self.named_by("LPUSH RPUSH").filter(is_empty).collect();
        let table = |queue: &str, database: &str| {
            let mut table = self.table(database, queue, Form::Items);
            table.name.extend((databases.len() > 1).then(|| format!("_in_db{database}")));
            table
        };
        queues.iter().flat_map(|queue| databases.iter().map(|database| table(queue, database))).collect()
    }

    fn named_by(&self, verbs: &str) -> impl Iterator<Item = &str> {
        let commands = self.commands.iter().filter_map(|command| command.split_once(' '));
        commands.filter(move |(verb, _)| is_among(verbs, verb)).map(|(_, key)| key)
    }

    fn table(&self, database: &str, pattern: &str, form: Form) -> Found {
        // The name of the app, which all its keys may start with, tells nothing.
        let is_shared = |start: &str| self.keys.iter().all(|key| key.name.split(':').next() == Some(start));
        let own = pattern.split_once(':').filter(|(start, rest)| is_shared(start) && !rest.starts_with('*'));
        let words = own.map_or(pattern, |(_, rest)| rest).replace('*', "");
        let name = match identifier(&words) {
            _ if !words.contains(char::is_alphanumeric) => format!("{}_keys", self.server.name),
            name if form == Form::Entries => of_a_log(&name, "stream"),
            name if pattern.ends_with('*') && !name.ends_with(['s', 'x', 'y']) => name + "s",
            name => name,
        };
        let address = self.address.of_database(database);
        let store = Store { service: self.server.name.clone(), kind: "redis", address };
        Found { store, name, spelling: pattern.to_owned(), columns: Vec::new(), form }
    }
}

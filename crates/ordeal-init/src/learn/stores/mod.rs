//! Finds the tables in the MongoDB, Kafka and Redis servers that the app is seen to call.
//!
//! These make a collection, a topic or a key when it is first written, so they are listed after the traffic.

mod address;
mod keys;

use std::collections::BTreeSet;

use ordeal_core::{Call, Config};
use ordeal_faults::compose::ServiceDetails;
use ordeal_oracle::collect::{self, Access, Listed};

use self::address::{Address, KINDS};
use crate::Draft;
use crate::names::{has_word, identifier, is_among, is_incidental, singular};
use crate::probe::{BOOKKEEPING, Form, Found};
use crate::services::{self, Store};

/// Topics that a library keeps for itself, and may empty.
const OF_LIBRARIES: &str = "changelog repartition offset config";
const TRIMMING: &str = "LTRIM XTRIM ZREMRANGEBYRANK ZREMRANGEBYSCORE";
const MOST_IN_A_SERVER: usize = 100;

#[derive(Default)]
pub(super) struct Servers {
    /// The service, the protocol and each command of its calls, such as `LPUSH jobs`.
    commands: BTreeSet<(String, String, String)>,
    pub(super) notes: Vec<String>,
}

/// The statements or commands of a call, which may be a whole transaction.
pub(super) fn commands(call: &Call) -> impl Iterator<Item = &str> {
    call.name.split(['[', ']', ',']).map(str::trim)
}

/// Sections that name every variable an address may need, so that a copy knows them.
pub(super) fn variables(all: &[ServiceDetails]) -> String {
    let addresses =
        KINDS.iter().flat_map(|kind| all.iter().flat_map(|it| address::candidates(*kind, it, all)));
    let sections = addresses.enumerate().map(|(number, it)| it.section(&format!("server_{number}")));
    sections.filter(|section| section.contains("${")).collect()
}

impl Servers {
    pub(super) fn see<'a>(&mut self, calls: impl IntoIterator<Item = &'a Call>) {
        for call in calls.into_iter().filter(|call| KINDS.iter().any(|(kind, _)| *kind == call.protocol)) {
            let is_trimming =
                ["MAXLEN", "MINID"].iter().any(|word| call.detail.to_uppercase().contains(word));
            for command in commands(call) {
                let command = if is_trimming { command.replace("XADD", "XTRIM") } else { command.to_owned() };
                self.commands.insert((call.callee.clone(), call.protocol.clone(), command));
            }
        }
    }

    /// Brings the draft's tables of these servers up to date. True if that has changed them.
    pub(super) async fn find_tables(&mut self, draft: &mut Draft, access: &dyn Access) -> bool {
        let (mut tables, known): (Vec<_>, Vec<_>) =
            draft.tables.iter().cloned().partition(|it| it.form == Form::Rows);
        let own = tables.len();
        self.notes.clear();
        for (kind, server) in KINDS.iter().flat_map(|kind| draft.services.iter().map(move |it| (*kind, it))) {
            if !self
                .commands
                .iter()
                .any(|it| (it.0.as_str(), it.1.as_str()) == (server.name.as_str(), kind.0))
            {
                continue;
            }
            let (mut found, mut problems) = (Vec::new(), Vec::new());
            let candidates = address::candidates(kind, server, &draft.services);
            for address in &candidates {
                let listing = list(draft, address, access).await;
                let is_whole = listing.is_ok() && address.is_whole();
                match listing {
                    Ok(listed) if kind.0 == "redis" => {
                        found.extend(self.of_redis(draft, (server, address), &listed, &tables));
                    }
                    Ok(listed) => found.extend(listed.iter().filter_map(|it| table(server, address, it))),
                    Err(problem) => problems.push(problem),
                }
                if is_whole {
                    break;
                }
            }
            if let Some(problem) = problems.first().filter(|_| problems.len() == candidates.len()) {
                self.notes.push(format!("The tables of {} could not be listed: {problem}", server.name));
            }
            tables.extend(found.into_iter().take(MOST_IN_A_SERVER));
        }
        let has_changed = !tables[own..].iter().map(Found::keys).eq(known.iter().map(Found::keys));
        draft.tables = tables;
        has_changed
    }

    /// The keys that a server's commands of these kinds have named.
    fn keys_of<'a>(&'a self, server: &'a str, verbs: &'a str) -> impl Iterator<Item = &'a str> {
        let commands =
            self.commands.iter().filter(move |it| it.0 == server).filter_map(|it| it.2.split_once(' '));
        commands.filter(move |(verb, _)| is_among(verbs, verb)).map(|(_, key)| key)
    }

    /// Leaves out what may be a cache. `others` are the tables of the other stores.
    fn of_redis(
        &mut self,
        draft: &Draft,
        (server, address): (&ServiceDetails, &Address),
        listed: &[Listed],
        others: &[Found],
    ) -> Vec<Found> {
        let stored: Vec<String> = others
            .iter()
            .filter(|it| !it.form.is_log() && !it.form.is_redis())
            .map(|it| singular(&identifier(&it.name)))
            .collect();
        let has_database = !stored.is_empty() || draft.services.iter().any(services::is_foreign_store);
        let make = |database: &str, pattern: &str, form| {
            let words = pattern.replace('*', "");
            let name = match identifier(&words) {
                _ if !words.contains(char::is_alphanumeric) => format!("{}_keys", server.name),
                name if form == Form::Entries => of_a_log(&name, "stream"),
                name if pattern.ends_with('*')
                    && singular(&name) == name
                    && !name.ends_with(['s', 'x', 'y']) =>
                {
                    name + "s"
                }
                name => name,
            };
            let store =
                Store { service: server.name.clone(), kind: "redis", address: address.of_database(database) };
            Found { store, name, spelling: pattern.to_owned(), columns: Vec::new(), form }
        };
        let (mut found, mut caches) = (Vec::new(), Vec::new());
        for ((database, pattern), keys) in keys::families(listed) {
            let all_are = |kinds: &str| keys.iter().all(|key| is_among(kinds, &key.kind));
            let form = match () {
                () if all_are("stream") => Form::Entries,
                () if all_are("hash string") && pattern.contains('*') => Form::Keys,
                () => Form::Items,
            };
            let table = make(database, &pattern, form);
            let start = pattern.split('*').next().unwrap_or_default();
            let is_passing = keys.iter().any(|key| key.expires)
                || self.keys_of(&server.name, TRIMMING).any(|key| key.starts_with(start))
                || !all_are("string hash list set zset stream")
                || is_incidental(&table.name);
            let is_a_copy = form != Form::Entries
                && (all_are("string") || stored.iter().any(|noun| singular(&table.name).ends_with(noun)));
            if is_passing {
                continue;
            } else if has_word("cache", &server.name) || has_database && (is_a_copy || keys[0].is_in_memory) {
                caches.push(pattern);
            } else {
                found.push(table);
            }
        }
        // A list that is empty does not exist, so only the app's own URL says which database a queue is in.
        let urls = address::urls("redis", &server.name, &draft.services);
        let mut databases: BTreeSet<&str> =
            urls.iter().map(|(url, _)| url.path().trim_start_matches('/')).collect();
        databases = databases.into_iter().map(|it| if it.is_empty() { "0" } else { it }).collect();
        for queue in self.keys_of(&server.name, "LPUSH RPUSH") {
            let is_gone =
                listed.iter().all(|key| key.name != queue) && found.iter().all(|it| it.spelling != queue);
            if is_gone && databases.len() <= 1 && !queue.contains(['{', '*', '?', '\\']) {
                found.push(make(databases.first().unwrap_or(&"0"), queue, Form::Items));
            }
        }
        if !caches.is_empty() {
            let caches = ordeal_core::text::excerpt(&caches.join(", "), 200);
            self.notes.push(format!(
                "These keys of {} are taken for a cache, and yield no promise: {caches}",
                server.name
            ));
        }
        found
    }
}

async fn list(draft: &Draft, address: &Address, access: &dyn Access) -> Result<Vec<Listed>, String> {
    let config = Config::parse("the probe", &(draft.probing_config() + &address.section("listed")));
    let config = config.map_err(|error| error.to_string())?;
    let table = config.tables().iter().find(|it| *it.name == "listed").ok_or("it has no address")?;
    let mut listed = collect::list(table, access).await?;
    listed.sort_by(|one, other| (&one.database, &one.name).cmp(&(&other.database, &other.name)));
    Ok(listed)
}

/// A collection or a topic, unless it is none of the app's data.
fn table(server: &ServiceDetails, address: &Address, it: &Listed) -> Option<Found> {
    let (name, form) = match it.kind.as_str() {
        "topic" if it.name.starts_with('_') || has_word(OF_LIBRARIES, &it.name) => return None,
        "topic" => (of_a_log(&it.name, "topic"), Form::Records),
        _ if it.expires || BOOKKEEPING.iter().any(|word| it.name.contains(word)) => return None,
        _ => (it.name.clone(), Form::Documents),
    };
    let store = Store {
        service: server.name.clone(),
        kind: address.kind,
        address: address.of_database(&it.database),
    };
    Some(Found { store, name, spelling: it.name.clone(), columns: Vec::new(), form })
}

/// A table of events is only a record of what happened, but in a broker they are the work itself.
fn of_a_log(name: &str, kind: &str) -> String {
    let name = identifier(name);
    let words = name.split('_').filter(|word| !is_among("event events", word) && *word != kind);
    words.chain([kind]).collect::<Vec<_>>().join("_")
}

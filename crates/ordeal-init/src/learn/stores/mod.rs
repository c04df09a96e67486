//! Finds the tables in the MongoDB, Kafka and Redis servers that the app is seen to call.
//!
//! These make a collection, a topic or a key when it is first written, so they are listed after the traffic.

mod address;
mod keys;
mod redis;

use std::collections::BTreeSet;

use ordeal_core::{Call, Config};
use ordeal_faults::compose::ServiceDetails;
use ordeal_oracle::collect::{self, Access, Listed};

use self::address::{Address, KINDS};
use crate::Draft;
use crate::names::{has_word, identifier, is_among};
use crate::probe::{BOOKKEEPING, Form, Found};
use crate::services::Store;

/// Topics that a library keeps for itself, and may empty.
const OF_LIBRARIES: &str = "changelog repartition offset config";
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

    /// Of too many tables, keeps first those that a call has named.
    fn most_used(&mut self, server: &str, mut found: Vec<Found>) -> Vec<Found> {
        if found.len() > MOST_IN_A_SERVER {
            let commands = self.commands.iter().filter(|it| it.0 == server);
            let named: BTreeSet<String> =
                commands.filter_map(|it| Some(it.2.split_once(' ')?.1.replace("{id}", "*"))).collect();
            found.sort_by_key(|table| !named.contains(&table.spelling));
            let left = found.split_off(MOST_IN_A_SERVER).len();
            self.notes
                .push(format!("{server} has more than {MOST_IN_A_SERVER} tables, so {left} were not read."));
        }
        found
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
                        let commands =
                            self.commands.iter().filter(|it| it.0 == server.name).map(|it| it.2.as_str());
                        let (selected, keys): (Vec<_>, Vec<_>) =
                            listed.into_iter().partition(|it| it.kind == Listed::DATABASE);
                        let redis = redis::Redis {
                            server,
                            address,
                            keys: &keys,
                            selected: &selected,
                            commands: commands.collect(),
                        };
                        found.extend(redis.tables(&draft.services, &tables, &mut self.notes));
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
            tables.extend(self.most_used(&server.name, found));
        }
        let has_changed = !tables[own..].iter().map(Found::keys).eq(known.iter().map(Found::keys));
        draft.tables = tables;
        has_changed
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_tables_the_one_that_is_written_is_kept() {
        let store = Store { service: "db".to_owned(), kind: "mongodb", address: String::new() };
        let table = |name: String| Found {
            store: store.clone(),
            spelling: name.clone(),
            name,
            columns: Vec::new(),
            form: Form::Documents,
        };
        let mut servers = Servers::default();
        servers.commands.insert(("db".to_owned(), "mongodb".to_owned(), "insert t149".to_owned()));
        let kept = servers.most_used("db", (0..150).map(|number| table(format!("t{number}"))).collect());
        assert_eq!((kept.len(), kept[0].name.as_str()), (100, "t149"));
        assert_eq!(servers.notes, ["db has more than 100 tables, so 50 were not read."]);
    }
}

//! What a PostgreSQL client has prepared, and so what each of its requests means.

use std::collections::HashMap;
use std::sync::Arc;

use super::message::{self, Message};
use crate::protocol::framer::Stop;
use crate::protocol::reader::Reader;
use crate::protocol::sql::{
    Described, Dialect, Kind, MAX_PREPARED, Statement, Syntax, TOO_MANY_PREPARED, Transaction,
};
use crate::protocol::{Call, Effect, Protocol, excerpt};

/// What a statement or portal is reckoned to take besides its text.
const OVERHEAD: usize = 512;

#[derive(Default)]
pub(super) struct Session {
    pub(super) transaction: Transaction,
    statements: Store,
    portals: Store,
    /// `standard_conforming_strings` is off.
    backslashes: bool,
}

/// A prepared statement, or a portal made from one.
#[derive(Clone)]
struct Prepared {
    statement: Statement,
    /// The text and the parameter types.
    parse: Arc<[u8]>,
    /// The parameters, for a portal.
    bind: Vec<u8>,
    is_whole: bool,
}

#[derive(Default)]
struct Store {
    entries: HashMap<Vec<u8>, Prepared>,
    size: usize,
}

impl Store {
    fn insert(&mut self, name: &[u8], prepared: Prepared) -> Result<(), Stop> {
        self.remove(name);
        self.size += Self::size_of(name, &prepared);
        self.entries.insert(name.to_vec(), prepared);
        if self.size > MAX_PREPARED { Err(TOO_MANY_PREPARED) } else { Ok(()) }
    }

    fn remove(&mut self, name: &[u8]) {
        self.size -= self.entries.remove(name).map_or(0, |prepared| Self::size_of(name, &prepared));
    }

    fn size_of(name: &[u8], prepared: &Prepared) -> usize {
        OVERHEAD + name.len() + prepared.parse.len() + prepared.bind.len()
    }
}

impl Session {
    /// Follows a `ParameterStatus`.
    pub(super) fn setting(&mut self, body: &[u8]) {
        if let Some(value) = body.strip_prefix(b"standard_conforming_strings\0") {
            self.backslashes = value == b"off\0";
        }
    }

    /// Follows a simple query, or a run of extended-protocol messages. `completes` says that the
    /// server will answer with `ReadyForQuery`. Mere housekeeping is no call.
    pub(super) fn request(
        &mut self,
        messages: &[Message<'_>],
        completes: bool,
    ) -> Result<Option<(Call, Described)>, Stop> {
        let mut call = Call::new(Protocol::Postgres, "", Effect::Handshake);
        let mut statements = Vec::new();
        let mut prepares = None;
        let syntax = Syntax { dialect: Dialect::Postgres, backslashes: self.backslashes };
        for message in messages {
            let mut body = Reader(message.body);
            let first = body.until_nul();
            match message.tag {
                b'Q' => {
                    statements = Statement::parse_all(first, message.is_whole(), syntax);
                    if statements.iter().any(Statement::is_journalled) {
                        let repeats = message.is_whole() && statements.iter().all(|s| s.kind != Kind::Upload);
                        self.transaction.record(repeats.then(|| message::encode(b'Q', &[message.body])));
                    }
                    add_sql(&mut call, first);
                }
                b'P' => {
                    let parse = Arc::from(body.0);
                    let statement = Statement::parse(body.until_nul(), message.is_whole(), syntax);
                    prepares.get_or_insert_with(|| format!("PREPARE {}", statement.name));
                    let prepared =
                        Prepared { statement, parse, bind: Vec::new(), is_whole: message.is_whole() };
                    self.statements.insert(first, prepared)?;
                }
                b'B' => match self.statements.entries.get(body.until_nul()).cloned() {
                    Some(prepared) => {
                        let is_whole = prepared.is_whole && message.is_whole();
                        self.portals
                            .insert(first, Prepared { bind: body.0.to_vec(), is_whole, ..prepared })?;
                    }
                    None => self.portals.remove(first),
                },
                b'E' => statements.push(self.execute(first, &mut call)),
                b'C' => match first.split_first() {
                    Some((b'S', name)) => self.statements.remove(name),
                    Some((_, name)) => self.portals.remove(name),
                    None => {}
                },
                b'F' => statements.push(Statement::new("FUNCTION CALL", Kind::Upload)),
                _ => {}
            }
        }
        for statement in &statements {
            match &statement.kind {
                Kind::Deallocate(Some(name)) => self.statements.remove(name),
                Kind::Deallocate(None) => self.statements = Store::default(),
                _ => {}
            }
        }
        let mut described = self.transaction.describe(&statements, Dialect::Postgres, completes);
        if completes && !self.transaction.is_open() {
            self.portals = Store::default();
        }
        described.apply_to(&mut call);
        if call.name.is_empty() {
            let Some(name) = prepares else { return Ok(None) };
            call.name = name;
        }
        Ok(Some((call, described)))
    }

    fn execute(&mut self, portal: &[u8], call: &mut Call) -> Statement {
        let Some(portal) = self.portals.entries.get(portal) else {
            self.transaction.record(None);
            return Statement::unknown();
        };
        if portal.statement.is_journalled() {
            let repeats = portal.is_whole && portal.statement.kind != Kind::Upload;
            self.transaction.record(repeats.then(|| message::execute(&portal.parse, &portal.bind)));
        }
        if excerpt::has_room(&call.detail) {
            add_sql(call, Reader(&portal.parse).until_nul());
            let values = message::parameters(&portal.bind).unwrap_or_default();
            excerpt::add(&mut call.detail, " <- ", values.as_bytes());
        }
        portal.statement.clone()
    }
}

fn add_sql(call: &mut Call, sql: &[u8]) {
    excerpt::add(&mut call.detail, "; ", sql);
    call.trace_id = call.trace_id.take().or_else(|| excerpt::find_trace_id(sql));
}

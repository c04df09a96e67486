//! What a MySQL client has prepared, and so what each of its commands means.

use std::collections::HashMap;

use super::binding::{Binding, Patch, Types};
use super::packet::{self, COM_PING, COM_QUERY, Capabilities, MALFORMED, Packet};
use super::reply::{Expect, Reply};
use crate::protocol::framer::Stop;
use crate::protocol::reader::Reader;
use crate::protocol::sql::{
    Answers, Described, Dialect, Kind, MAX_PREPARED, Statement, Syntax, TOO_MANY_PREPARED, Transaction,
};
use crate::protocol::{Call, Effect, Protocol, excerpt};

const COM_QUIT: u8 = 0x01;
const COM_INIT_DB: u8 = 0x02;
const COM_FIELD_LIST: u8 = 0x04;
const COM_STATISTICS: u8 = 0x09;
const COM_CHANGE_USER: u8 = 0x11;
const COM_STMT_PREPARE: u8 = 0x16;
const COM_STMT_EXECUTE: u8 = 0x17;
const COM_STMT_SEND_LONG_DATA: u8 = 0x18;
const COM_STMT_CLOSE: u8 = 0x19;
const COM_STMT_RESET: u8 = 0x1a;
const COM_SET_OPTION: u8 = 0x1b;
const COM_STMT_FETCH: u8 = 0x1c;
const COM_RESET_CONNECTION: u8 = 0x1f;
const COM_STMT_BULK_EXECUTE: u8 = 0xfa;

/// MariaDB's id for the statement prepared last, which lets a client execute it without waiting.
const LATEST: usize = 0xffff_ffff;

#[derive(Default)]
pub(super) struct Session {
    pub(super) capabilities: Capabilities,
    pub(super) transaction: Transaction,
    pub(super) answers: Answers,
    statements: HashMap<usize, Prepared>,
    /// The memory taken by `statements`.
    size: usize,
    latest: Option<Prepared>,
    pub(super) no_backslash_escapes: bool,
    /// The latest command, if it executed a prepared statement.
    execution: Option<Execution>,
}

/// What the server would have done for a prepared statement besides running it.
struct Execution {
    id: usize,
    types: Option<Types>,
    uses_long_data: bool,
}

#[derive(Clone)]
pub(super) struct Prepared {
    statement: Statement,
    detail: String,
    trace_id: Option<String>,
    parameters: usize,
    types: Vec<u8>,
    /// Types that were dropped with their execution.
    unsent: Option<Types>,
    /// Some values were sent ahead, and are missing from the next execution's packet.
    has_long_data: bool,
}

impl Prepared {
    /// Its name and detail are bounded, and it has a type for each parameter.
    fn size(&self) -> usize {
        1024 + self.parameters
    }
}

/// A command that the server answers.
pub(super) struct Request {
    pub(super) call: Call,
    pub(super) reply: Reply,
    pub(super) described: Option<Described>,
    pub(super) prepares: Option<Box<Prepared>>,
    pub(super) patch: Option<Patch>,
}

impl Request {
    pub(super) fn plain(name: impl Into<String>, effect: Effect, expect: Expect) -> Self {
        let call = Call::new(Protocol::Mysql, name, effect);
        Self { call, reply: Reply::new(expect), described: None, prepares: None, patch: None }
    }
}

impl Session {
    /// Follows a command. `None` if the server does not answer it.
    pub(super) fn request(&mut self, packet: &Packet<'_>) -> Result<Option<Request>, Stop> {
        let mut reader = Reader(packet.payload);
        let handshake = |name, expect| Request::plain(name, Effect::Handshake, expect);
        let command = reader.byte().ok_or(MALFORMED)?;
        self.execution = None;
        Ok(Some(match command {
            COM_QUERY => self.query(reader, packet).ok_or(MALFORMED)?,
            COM_STMT_PREPARE => self.prepare(reader.0, packet.is_whole()),
            COM_STMT_EXECUTE | COM_STMT_BULK_EXECUTE => {
                self.execute(command, reader, packet).ok_or(MALFORMED)?
            }
            COM_STMT_FETCH => Request::plain("FETCH", Effect::Read, Expect::Rows),
            COM_STMT_CLOSE => {
                self.close(reader.take(4).ok_or(MALFORMED)?);
                return Ok(None);
            }
            COM_STMT_SEND_LONG_DATA => {
                if let Some(prepared) = reader.little(4).and_then(|id| self.statements.get_mut(&id)) {
                    prepared.has_long_data = true;
                }
                return Ok(None);
            }
            COM_QUIT => return Ok(None),
            COM_CHANGE_USER | COM_RESET_CONNECTION => {
                *self = Self { capabilities: self.capabilities, ..Self::default() };
                handshake("RESET CONNECTION", Expect::Authentication)
            }
            COM_PING => handshake("PING", Expect::Result),
            COM_INIT_DB => handshake("USE", Expect::Result),
            COM_STMT_RESET => handshake("RESET STATEMENT", Expect::Result),
            COM_SET_OPTION => handshake("SET OPTION", Expect::Result),
            COM_FIELD_LIST => handshake("FIELD LIST", Expect::Rows),
            COM_STATISTICS => handshake("STATISTICS", Expect::Packets(1)),
            // Administration: create and drop a database, refresh, shut down, list, kill, debug.
            0x05..=0x08 | 0x0a | 0x0c | 0x0d => Request::plain("ADMINISTER", Effect::Write, Expect::Result),
            _ => return Err(Stop::Opaque("a MySQL command was unknown, or started replication")),
        }))
    }

    /// Keeps a statement under the id that the server gave it.
    pub(super) fn prepared(&mut self, prepared: Prepared, id: usize, parameters: usize) -> Result<(), Stop> {
        let prepared = Prepared { parameters, ..prepared };
        self.size += prepared.size();
        self.size -= self.statements.insert(id, prepared).map_or(0, |old| old.size());
        if self.size > MAX_PREPARED { Err(TOO_MANY_PREPARED) } else { Ok(()) }
    }

    /// Notes that the latest command will not reach the server, and gives a harmless one for its place.
    pub(super) fn drop_latest(&mut self) -> Vec<u8> {
        if let Some(Execution { id, types, uses_long_data }) = self.execution.take()
            && let Some(prepared) = self.statements.get_mut(&id)
        {
            prepared.unsent = types;
            // The server would put the values that were sent ahead in front of the next ones.
            if uses_long_data {
                return packet::encode(0, &[&[COM_STMT_RESET], &id.to_le_bytes()[..4]].concat());
            }
        }
        packet::encode(0, &[COM_PING])
    }

    fn syntax(&self) -> Syntax {
        Syntax { dialect: Dialect::Mysql, backslashes: !self.no_backslash_escapes }
    }

    fn query(&mut self, mut reader: Reader<'_>, packet: &Packet<'_>) -> Option<Request> {
        let mut attributes = Vec::new();
        if self.capabilities.has(Capabilities::QUERY_ATTRIBUTES) {
            let count = packet::integer(&mut reader)?;
            packet::integer(&mut reader)?;
            attributes = packet::parameters(&mut reader, count, &mut Vec::new(), true)?;
        }
        let statements = Statement::parse_all(reader.0, packet.is_whole(), self.syntax());
        let mut request = self.run(&statements, packet.bytes());
        excerpt::add(&mut request.call.detail, "", reader.0);
        request.call.trace_id = excerpt::find_trace_id(reader.0)
            .or_else(|| attributes.iter().find_map(|value| excerpt::trace_id(value.as_bytes())));
        Some(request)
    }

    fn prepare(&mut self, sql: &[u8], is_whole: bool) -> Request {
        let statement = Statement::parse(sql, is_whole, self.syntax());
        let mut request =
            Request::plain(format!("PREPARE {}", statement.name), Effect::Handshake, Expect::Prepared);
        let mut detail = String::new();
        excerpt::add(&mut detail, "", sql);
        let trace_id = excerpt::find_trace_id(sql);
        let prepared = Prepared {
            statement,
            detail,
            trace_id,
            parameters: 0,
            types: Vec::new(),
            unsent: None,
            has_long_data: false,
        };
        request.prepares = Some(Box::new(prepared.clone()));
        self.latest = Some(prepared);
        request
    }

    fn execute(&mut self, command: u8, mut reader: Reader<'_>, packet: &Packet<'_>) -> Option<Request> {
        let id = reader.little(4)?;
        let prepared = if id == LATEST { self.latest.as_mut() } else { self.statements.get_mut(&id) };
        let Some(prepared) = prepared else { return Some(self.run(&[Statement::unknown()], None)) };
        let uses_long_data = std::mem::take(&mut prepared.has_long_data);
        let self_contained = !uses_long_data && id != LATEST;
        let named = self.capabilities.has(Capabilities::QUERY_ATTRIBUTES);
        let mut binding =
            Binding::of(packet.payload, prepared.parameters, named).filter(|_| command == COM_STMT_EXECUTE);
        let patch = binding.as_mut().and_then(|binding| binding.add(prepared.unsent.take()?, packet));
        self.execution = Some(Execution { id, types: binding.and_then(|it| it.types), uses_long_data });
        let mut detail = prepared.detail.clone();
        if command == COM_STMT_EXECUTE && self_contained && prepared.parameters > 0 {
            reader.take(5)?;
            let count = if named { packet::integer(&mut reader)? } else { prepared.parameters };
            let values = packet::parameters(&mut reader, count, &mut prepared.types, named);
            prepared.types.truncate(prepared.parameters);
            prepared.types.shrink_to_fit();
            excerpt::add(&mut detail, " <- ", values.unwrap_or_default().join(", ").as_bytes());
        }
        let (statement, trace_id) = (prepared.statement.clone(), prepared.trace_id.clone());
        let mut request = self.run(&[statement], packet.bytes().filter(|_| self_contained));
        (request.call.detail, request.call.trace_id, request.patch) = (detail, trace_id, patch);
        request.reply.is_binary = true;
        Some(request)
    }

    fn run(&mut self, statements: &[Statement], bytes: Option<Vec<u8>>) -> Request {
        if statements.iter().any(Statement::is_journalled) {
            let uploads = statements.iter().any(|statement| statement.kind == Kind::Upload);
            self.transaction.record(bytes.filter(|_| !uploads));
        }
        let mut described = self.transaction.describe(statements, Dialect::Mysql, true);
        let mut request = Request::plain("", described.effect, Expect::Result);
        described.apply_to(&mut request.call);
        request.reply.asked = described.asked;
        request.described = Some(described);
        request
    }

    fn close(&mut self, id: &[u8]) {
        let closed = Reader(id).little(4).and_then(|id| self.statements.remove(&id));
        self.size -= closed.map_or(0, |closed| closed.size());
        let uses = |packet: &Vec<u8>| packet.get(4) != Some(&COM_QUERY) && packet.get(5..9) == Some(id);
        if self.transaction.journal().iter().any(uses) {
            self.transaction.record(None);
        }
    }
}

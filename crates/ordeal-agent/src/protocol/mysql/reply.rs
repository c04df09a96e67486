//! Follows the server's answer to one command.

use super::packet::{self, Capabilities, EOF, ERROR, LOCAL_FILE, MALFORMED, OK, Packet};
use crate::protocol::framer::Stop;
use crate::protocol::reader::Reader;
use crate::protocol::sql::{Asked, Rows, is_zero};

pub(super) const IN_TRANSACTION: usize = 0x01;
pub(super) const AUTOCOMMIT: usize = 0x02;
const MORE_RESULTS: usize = 0x08;
const CURSOR_OPEN: usize = 0x40;
pub(super) const NO_BACKSLASH_ESCAPES: usize = 0x200;

/// MariaDB reports progress in error packets with this code.
const PROGRESS: usize = 0xffff;

/// A column of a text row.
const NULL: u8 = 0xfb;

/// What the next packet is.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Expect {
    /// OK, or the start of a result set.
    #[default]
    Result,
    /// So many more column definitions.
    Columns(usize),
    EndOfColumns,
    Rows,
    /// A statement's id and how many parameters and columns it has.
    Prepared,
    /// So many more packets, whatever they hold.
    Packets(usize),
    /// Challenges until OK.
    Authentication,
    Nothing,
}

#[derive(Default)]
pub(super) struct Reply {
    pub(super) expect: Expect,
    pub(super) asked: Asked,
    /// Its rows are in the form that prepared statements use.
    pub(super) is_binary: bool,
    columns: usize,
    rows: usize,
    /// The first row says that there is nothing.
    has_blank_row: bool,
    affected: usize,
    has_columns: bool,
    pub(super) error: Option<usize>,
    /// The id and parameter count of a statement that was prepared.
    pub(super) prepared: Option<(usize, usize)>,
    /// The server's status flags, if the latest packet had them, and where in its payload.
    pub(super) flags: Option<(usize, usize)>,
    /// The latest packet asked the client for a file.
    pub(super) wants_file: bool,
}

impl Reply {
    pub(super) fn new(expect: Expect) -> Self {
        Self { expect, has_columns: expect == Expect::Rows, ..Self::default() }
    }

    pub(super) fn add(&mut self, packet: &Packet<'_>, capabilities: Capabilities) -> Result<(), Stop> {
        (self.flags, self.wants_file) = (None, false);
        self.expect = self.next(packet, capabilities).ok_or(MALFORMED)?;
        Ok(())
    }

    pub(super) fn is_over(&self) -> bool {
        self.expect == Expect::Nothing
    }

    pub(super) fn has_data(&self) -> bool {
        self.rows > usize::from(self.has_blank_row) || self.affected > 0 || self.error.is_some()
    }

    pub(super) fn rows(&self) -> Rows {
        // The rows of a cursor are yet to be fetched.
        let has_cursor = self.flags.is_some_and(|(flags, _)| flags & CURSOR_OPEN != 0);
        if self.has_data() || has_cursor {
            Rows::Some
        } else if self.asked.changes_rows || self.has_columns {
            Rows::None
        } else {
            Rows::Unknown
        }
    }

    pub(super) fn status(&self) -> String {
        match self.error {
            Some(code) => format!("ERROR {code}"),
            None if self.has_columns => format!("ROWS {}", self.rows),
            None if self.asked.changes_rows => format!("OK {}", self.affected),
            None => "OK".into(),
        }
    }

    fn next(&mut self, packet: &Packet<'_>, capabilities: Capabilities) -> Option<Expect> {
        let with_eof = !capabilities.has(Capabilities::DEPRECATE_EOF);
        let after_columns = if with_eof { Expect::EndOfColumns } else { Expect::Rows };
        let mut reader = Reader(packet.payload);
        Some(match (self.expect, reader.byte()) {
            (expect, Some(ERROR)) => match reader.little(2)? {
                PROGRESS => expect,
                code => {
                    self.error = Some(code);
                    Expect::Nothing
                }
            },
            (Expect::Result | Expect::Authentication, Some(OK)) => self.end_of_result(packet, false)?,
            // A row can start with the same byte, but only if it is 16 MiB long.
            (Expect::Result | Expect::Rows, Some(EOF)) if !packet.is_continued() => {
                self.end_of_result(packet, with_eof)?
            }
            (Expect::Result, Some(LOCAL_FILE)) => {
                self.wants_file = true;
                Expect::Result
            }
            (Expect::Result, _) => {
                reader = Reader(packet.payload);
                let columns = packet::integer(&mut reader).filter(|&columns| columns > 0)?;
                (self.has_columns, self.columns) = (true, columns);
                let skipped = capabilities.has(Capabilities::SKIP_METADATA) && reader.byte() == Some(0);
                if skipped { after_columns } else { Expect::Columns(columns) }
            }
            (Expect::Columns(1), _) => after_columns,
            (Expect::Columns(left), _) => Expect::Columns(left - 1),
            (Expect::EndOfColumns, _) => {
                self.end_of_result(packet, true)?;
                if self.flags?.0 & CURSOR_OPEN == 0 { Expect::Rows } else { Expect::Nothing }
            }
            (Expect::Rows, _) => {
                self.has_blank_row |=
                    self.rows == 0 && !self.asked.changes_rows && self.is_blank(packet.payload);
                self.rows += 1;
                Expect::Rows
            }
            (Expect::Prepared, _) => {
                let (id, columns, parameters) = (reader.little(4)?, reader.little(2)?, reader.little(2)?);
                self.prepared = Some((id, parameters));
                let skipped = reader.take(3).is_some() && reader.byte() == Some(0);
                let packets =
                    |count: usize| if count == 0 || skipped { 0 } else { count + usize::from(with_eof) };
                match packets(columns) + packets(parameters) {
                    0 => Expect::Nothing,
                    count => Expect::Packets(count),
                }
            }
            (Expect::Packets(1) | Expect::Nothing, _) => Expect::Nothing,
            (Expect::Packets(left), _) => Expect::Packets(left - 1),
            (Expect::Authentication, _) => Expect::Authentication,
        })
    }

    /// Whether a row holds only NULLs, or one zero.
    fn is_blank(&self, row: &[u8]) -> bool {
        match (self.is_binary, row) {
            // A header, and then two unused bits and one for each column to say that it is NULL.
            (true, [_, nulls @ ..]) if nulls.len() == self.columns.saturating_add(2).div_ceil(8) => true,
            (true, [_, _, value @ ..]) => {
                self.columns == 1 && (value == b"\x010" || is_zero(value) && value[0] == 0)
            }
            (false, [1, b'0']) => true,
            _ => row.len() == self.columns && row.iter().all(|&column| column == NULL),
        }
    }

    /// Reads an OK packet, or an EOF packet of the old form.
    fn end_of_result(&mut self, packet: &Packet<'_>, is_eof: bool) -> Option<Expect> {
        let mut reader = Reader(packet.payload.get(1..)?);
        if is_eof {
            reader.take(2)?;
        } else {
            self.affected = self.affected.saturating_add(packet::integer(&mut reader)?);
            packet::integer(&mut reader)?;
        }
        let at = packet.payload.len() - reader.0.len();
        let flags = reader.little(2)?;
        self.flags = Some((flags, at));
        Some(if flags & MORE_RESULTS == 0 { Expect::Nothing } else { Expect::Result })
    }
}

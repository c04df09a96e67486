//! Decides whether an answer says that there was nothing, which tells an idle poll from one that finds work.

/// What an answer says about rows.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::protocol) enum Rows {
    /// It gave or touched some, or failed.
    Some,
    None,
    /// It has no count, as for `SET` or `CALL`.
    Unknown,
}

/// What must be known of a request to judge its answer.
#[derive(Clone, Copy, Default)]
pub(in crate::protocol) struct Asked {
    /// The number of the transaction that it commits.
    pub(super) commits: Option<u64>,
    /// The number of the transaction that it leaves open.
    pub(super) continues: Option<u64>,
    pub(super) may_write: bool,
    /// It only sets up or checks the connection, so its rows are not the application's.
    pub(super) is_routine: bool,
    /// It changes the rows that it returns, so even a row of NULLs is data.
    pub(in crate::protocol) changes_rows: bool,
}

/// Follows the answers of one connection, which can be several transactions behind its requests.
#[derive(Default)]
pub(in crate::protocol) struct Answers {
    latest_with_data: Option<u64>,
}

impl Answers {
    /// A commit is empty if all of its transaction was.
    pub(in crate::protocol) fn is_empty(&self, asked: Asked, rows: Rows) -> bool {
        match asked.commits {
            None => rows == Rows::None,
            commits => commits != self.latest_with_data && !asked.has_data(rows),
        }
    }

    /// Takes an answer that is over.
    pub(in crate::protocol) fn add(&mut self, asked: Asked, rows: Rows) {
        if asked.has_data(rows) && !asked.is_routine {
            self.latest_with_data = asked.continues.or(self.latest_with_data);
        }
    }
}

impl Asked {
    fn has_data(self, rows: Rows) -> bool {
        rows == Rows::Some || rows == Rows::Unknown && self.may_write
    }
}

/// Whether a column is how a function says "nothing": zero, false or a record of NULLs, as text or binary.
pub(in crate::protocol) fn is_zero(value: &[u8]) -> bool {
    match value {
        b"0" | b"f" => true,
        [b'(', fields @ .., b')'] => fields.iter().all(|&byte| byte == b','),
        _ => matches!(value.len(), 1 | 2 | 4 | 8) && value.iter().all(|&byte| byte == 0),
    }
}

//! A read of a table, stored as what has changed since an earlier one.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use ordeal_core::Unreadable;
use ordeal_core::evidence::{Chunk, PackedRows, PackedTable, Packer};
use serde::{Deserialize, Serialize};

use crate::Event;

/// A smaller table is stored whole after each reset.
const WORTH_SHARING: usize = 1000;

/// A table, as the rows that replace the middle of its previous read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableChange {
    /// The table's name.
    pub name: String,
    /// Its columns.
    pub columns: Vec<String>,
    /// How many rows are kept from the start of the previous read.
    pub head: usize,
    /// The new rows that follow those.
    pub rows: PackedRows,
    /// How many rows are kept from the end of the previous read.
    pub tail: usize,
    /// Further rows of the previous read, which stand among the new ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kept: Vec<Kept>,
    /// In a file: the previous read is the first of this table in the file, since the app was reset meanwhile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    since_first: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Kept {
    /// How many of the new rows come before these.
    after: usize,
    rows: Range<usize>,
}

impl TableChange {
    /// What turns the previous read of a table into this one.
    pub fn between(previous: Option<&PackedTable>, table: PackedTable) -> Self {
        let PackedTable { name, columns, rows } = table;
        let Some(old) = previous.map(|it| &it.rows).filter(|old| !old.is_empty()) else {
            return Self { name, columns, rows, ..Self::default() };
        };
        let (rows, mut kept) = compare(old, &rows);
        let head = kept.first().filter(|it| it.after == 0 && it.rows.start == 0).map_or(0, |it| it.rows.end);
        kept.drain(..usize::from(head > 0));
        let is_tail = |it: &mut Kept| it.after == rows.len() && it.rows.end == old.len();
        let tail = kept.pop_if(is_tail).map_or(0, |it| it.rows.len());
        Self { name, columns, head, rows, tail, kept, since_first: false }
    }

    /// How many rows the table has.
    pub fn count(&self) -> usize {
        let kept = self.kept.iter().map(|it| it.rows.len());
        kept.chain([self.head, self.rows.len(), self.tail]).fold(0, usize::saturating_add)
    }

    pub(crate) fn apply(&self, previous: &PackedRows) -> Result<PackedTable, Unreadable> {
        let lacking = || Unreadable::new(&self.name, "the trace does not hold all its rows");
        // No row is kept twice, so a forged change cannot make a table grow beyond its file.
        let fits = self.count() - self.rows.len() <= previous.len() && !self.since_first;
        let tail = previous.len().checked_sub(self.tail).filter(|_| fits).ok_or_else(lacking)?;
        let first = Kept { after: 0, rows: 0..self.head };
        let last = Kept { after: self.rows.len(), rows: tail..previous.len() };
        let (mut packer, mut added) = (Packer::default(), 0);
        for Kept { after, rows } in [&first].into_iter().chain(&self.kept).chain([&last]) {
            if !(added..=self.rows.len()).contains(after)
                || rows.end > previous.len()
                || rows.start > rows.end
            {
                return Err(lacking());
            }
            packer.extend(&self.rows, std::mem::replace(&mut added, *after)..*after);
            packer.extend(previous, rows.clone());
        }
        let table =
            PackedTable { name: self.name.clone(), columns: self.columns.clone(), rows: packer.finish() };
        if table.rows.have_width(table.columns.len()) { Ok(table) } else { Err(lacking()) }
    }

    fn as_whole(&self) -> Option<PackedTable> {
        let Self { name, columns, rows, .. } = self;
        (self.count() == rows.len() && rows.len() >= WORTH_SHARING && !self.since_first)
            .then(|| PackedTable { name: name.clone(), columns: columns.clone(), rows: rows.clone() })
    }
}

/// The rows that `old` lacks, and where its own stand among them. Only chunks that differ are looked into.
fn compare(old: &PackedRows, new: &PackedRows) -> (PackedRows, Vec<Kept>) {
    let mut chunks: HashMap<&Chunk, VecDeque<usize>> = HashMap::new();
    old.placed_chunks().for_each(|(start, chunk)| chunks.entry(chunk).or_default().push_back(start));
    let same: Vec<Option<usize>> = new.chunks().iter().map(|it| chunks.get_mut(it)?.pop_front()).collect();

    let mut rows: HashMap<&[u8], VecDeque<usize>> = HashMap::new();
    for (start, chunk) in old.placed_chunks() {
        if chunks.get_mut(chunk).and_then(|left| left.pop_front_if(|it| *it == start)).is_some() {
            (0..chunk.count())
                .for_each(|row| rows.entry(chunk.encoded(row)).or_default().push_back(start + row));
        }
    }
    let (mut packer, mut added, mut kept) = (Packer::default(), 0, Vec::<Kept>::new());
    let mut keep = |after: usize, rows: Range<usize>| match kept.last_mut() {
        Some(last) if last.after == after && last.rows.end == rows.start => last.rows.end = rows.end,
        _ => kept.push(Kept { after, rows }),
    };
    for ((start, chunk), same) in new.placed_chunks().zip(same) {
        if let Some(from) = same {
            keep(added, from..from + chunk.count());
            continue;
        }
        for row in 0..chunk.count() {
            match rows.get_mut(chunk.encoded(row)).and_then(VecDeque::pop_front) {
                Some(from) => keep(added, from..from + 1),
                None => {
                    packer.extend(new, start + row..start + row + 1);
                    added += 1;
                }
            }
        }
    }
    (packer.finish(), kept)
}

/// The first whole read of each large table in a file, so that seeded rows are not stored again after each reset.
#[derive(Debug, Default)]
pub struct FirstReads(HashMap<String, PackedTable>);

impl FirstReads {
    /// Takes note of an event that has been written.
    pub fn note(&mut self, event: &Event) {
        let Event::Read { tables, .. } = event else { return };
        for table in tables.iter().flatten().filter_map(TableChange::as_whole) {
            self.0.entry(table.name.clone()).or_insert(table);
        }
    }

    /// Takes the rows that the file has already out of an event.
    pub fn shorten(&self, event: &mut Event) {
        let Event::Read { tables, .. } = event else { return };
        for change in tables.iter_mut().flatten() {
            if let Some((first, table)) = self.0.get(&change.name).zip(change.as_whole()) {
                *change = TableChange { since_first: true, ..TableChange::between(Some(first), table) };
            }
        }
    }

    /// Undoes [`Self::shorten`] for the next event of a file.
    pub(crate) fn restore(&mut self, event: &mut Event) {
        self.note(event);
        let Event::Read { tables, .. } = event else { return };
        for table in tables {
            if let Ok(change) = table
                && std::mem::take(&mut change.since_first)
            {
                let first = self.0.get(&change.name).map(|it| it.rows.clone()).unwrap_or_default();
                *table = change.apply(&first).map(|whole| TableChange::between(None, whole));
            }
        }
    }
}

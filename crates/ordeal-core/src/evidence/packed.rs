//! Tables as a run keeps them. Two reads of a large table share nearly all their memory.
//!
//! Rows are encoded, and gathered in chunks. The contents of a row decide whether a chunk ends with it, so a row
//! that is added or removed changes one chunk and leaves the others as they were.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use serde::de::{SeqAccess, Visitor};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Table, Value};

const USUAL_CHUNK_ROWS: u32 = 256;
const MOST_CHUNK_BYTES: usize = 1 << 20;

/// One read of a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackedTable {
    /// The name that queries use.
    pub name: String,
    /// As in [`Table::columns`].
    pub columns: Vec<String>,
    /// Its rows.
    pub rows: PackedRows,
}

impl PackedTable {
    /// The table with every row decoded.
    pub fn unpack(&self) -> Table {
        Table::new(&self.name, self.columns.clone(), self.rows.iter().collect())
    }

    /// The whole table if it is small. Of a large one, the rows near those that `other` lacks, up to a limit.
    pub fn excerpt(&self, other: Option<&Self>) -> Table {
        const MOST_ROWS: usize = 20_000;
        let large = other.filter(|other| self.rows.len().max(other.rows.len()) > MOST_ROWS);
        let shared: std::collections::HashSet<&Chunk> =
            large.iter().flat_map(|it| it.rows.chunks()).collect();
        // New rows are most often the last.
        let own = self.rows.chunks().iter().rev().filter(|chunk| !shared.contains(chunk));
        let mut rows: Vec<_> = own.flat_map(|chunk| chunk.rows().rev()).take(MOST_ROWS).collect();
        rows.reverse();
        Table::new(&self.name, self.columns.clone(), rows)
    }
}

impl From<Table> for PackedTable {
    fn from(table: Table) -> Self {
        Self { name: table.name, columns: table.columns, rows: table.rows.into_iter().collect() }
    }
}

/// Rows in order. A clone copies none of them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct PackedRows {
    chunks: Arc<[Chunk]>,
    /// The position after each chunk's last row.
    ends: Arc<[usize]>,
}

impl PackedRows {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or_default()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// Whether each row has so many cells.
    pub fn have_width(&self, width: usize) -> bool {
        self.chunks.iter().all(|chunk| chunk.0.width == Some(width))
    }

    /// The chunks that hold them.
    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    /// Each chunk with the position of its first row.
    pub fn placed_chunks(&self) -> impl Iterator<Item = (usize, &Chunk)> {
        self.ends.iter().zip(&*self.chunks).map(|(end, chunk)| (end - chunk.count(), chunk))
    }

    /// Decodes them one by one.
    pub fn iter(&self) -> impl Iterator<Item = Vec<Value>> {
        self.chunks.iter().flat_map(Chunk::rows)
    }

    /// Decodes the row at a position.
    pub fn get(&self, position: usize) -> Option<Vec<Value>> {
        let index = self.ends.partition_point(|end| *end <= position);
        let chunk = self.chunks.get(index)?;
        Some(decode(chunk.encoded(position + chunk.count() - self.ends[index])))
    }

    /// The rows as `change` leaves them. Chunks that it does not alter stay shared.
    #[must_use]
    pub fn map(&self, mut change: impl FnMut(&mut Vec<Value>)) -> Self {
        let mut packer = Packer::default();
        for chunk in self.chunks() {
            let count = packer.chunks.len();
            for mut row in chunk.rows() {
                change(&mut row);
                packer.push(&row);
            }
            if let Some(same) = packer.chunks.get_mut(count).filter(|new| *new == chunk) {
                *same = chunk.clone();
            }
        }
        packer.finish()
    }
}

/// Some consecutive rows. It is cheap to clone, to hash and to compare.
#[derive(Clone)]
pub struct Chunk(Arc<Encoded>);

#[derive(Clone, Default)]
struct Encoded {
    bytes: Vec<u8>,
    /// Where each row ends.
    ends: Vec<u32>,
    /// `None` if its rows differ in that.
    width: Option<usize>,
    checksum: u32,
    /// It would end here even if more rows followed.
    is_full: bool,
}

impl Chunk {
    /// No chunk has more rows.
    pub const MOST_ROWS: usize = 4096;

    /// How many rows it has, which is one at least.
    pub fn count(&self) -> usize {
        self.0.ends.len()
    }

    /// Decodes its rows one by one.
    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Vec<Value>> {
        (0..self.count()).map(|index| decode(self.encoded(index)))
    }

    /// A row in a form that is equal for equal rows.
    pub fn encoded(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |previous| self.0.ends[previous]);
        &self.0.bytes[start as usize..self.0.ends[index] as usize]
    }
}

impl PartialEq for Chunk {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.checksum == other.0.checksum && self.0.bytes == other.0.bytes
    }
}

impl Eq for Chunk {}

impl Hash for Chunk {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.checksum.hash(state);
    }
}

/// Only [`Packer`] makes the bytes, so they always decode.
fn decode(bytes: &[u8]) -> Vec<Value> {
    postcard::from_bytes(bytes).unwrap_or_default()
}

/// Gathers rows into [`PackedRows`].
#[derive(Default)]
pub struct Packer {
    chunks: Vec<Chunk>,
    open: Encoded,
}

impl Packer {
    /// Adds a row.
    pub fn push(&mut self, row: &[Value]) {
        // Writing to memory cannot fail.
        let _ = postcard::to_io(row, &mut self.open.bytes);
        self.end_row(Some(row.len()));
    }

    /// Adds those of some rows that are in a range, without copying whole chunks.
    pub fn extend(&mut self, rows: &PackedRows, range: Range<usize>) {
        let first = rows.ends.partition_point(|end| *end <= range.start);
        for (end, chunk) in rows.ends[first..].iter().zip(&rows.chunks[first..]) {
            let start = end - chunk.count();
            if start >= range.end {
                break;
            }
            let wanted = range.start.saturating_sub(start)..range.end.min(*end) - start;
            if wanted.len() == chunk.count() && chunk.0.is_full && self.open.ends.is_empty() {
                self.chunks.push(chunk.clone());
                continue;
            }
            for row in wanted.map(|index| chunk.encoded(index)) {
                self.open.bytes.extend_from_slice(row);
                self.end_row(chunk.0.width.or_else(|| Some(decode(row).len())));
            }
        }
    }

    fn end_row(&mut self, width: Option<usize>) {
        let Encoded { bytes, ends, width: usual, is_full, .. } = &mut self.open;
        let checksum = crc32fast::hash(&bytes[ends.last().map_or(0, |end| *end as usize)..]);
        *usual = width.filter(|_| ends.is_empty() || *usual == width);
        ends.push(bytes.len().try_into().unwrap_or(u32::MAX));
        *is_full = checksum.is_multiple_of(USUAL_CHUNK_ROWS)
            || ends.len() >= Chunk::MOST_ROWS
            || bytes.len() >= MOST_CHUNK_BYTES;
        if *is_full {
            self.close();
        }
    }

    fn close(&mut self) {
        // The clone has no spare capacity, and the open chunk keeps its own.
        self.open.checksum = crc32fast::hash(&self.open.bytes);
        self.chunks.push(Chunk(Arc::new(self.open.clone())));
        self.open.bytes.clear();
        self.open.ends.clear();
    }

    /// All that was added.
    pub fn finish(mut self) -> PackedRows {
        if !self.open.ends.is_empty() {
            self.close();
        }
        let ends = self.chunks.iter().scan(0, |end, chunk| {
            *end += chunk.count();
            Some(*end)
        });
        let ends = ends.collect();
        PackedRows { ends, chunks: self.chunks.into() }
    }
}

impl FromIterator<Vec<Value>> for PackedRows {
    fn from_iter<I: IntoIterator<Item = Vec<Value>>>(rows: I) -> Self {
        let mut packer = Packer::default();
        rows.into_iter().for_each(|row| packer.push(&row));
        packer.finish()
    }
}

impl fmt::Debug for PackedRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// As a plain list of rows, so that no stored format depends on the encoding.
impl Serialize for PackedRows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len()))?;
        self.iter().try_for_each(|row| list.serialize_element(&row))?;
        list.end()
    }
}

impl<'de> Deserialize<'de> for PackedRows {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Rows;
        impl<'de> Visitor<'de> for Rows {
            type Value = PackedRows;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of rows")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<PackedRows, A::Error> {
                std::iter::from_fn(|| list.next_element::<Vec<Value>>().transpose()).collect()
            }
        }
        deserializer.deserialize_seq(Rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_in_the_middle_changes_only_its_own_chunk() {
        let row = |number: i64| vec![Value::Integer(number), Value::Text(format!("row {number}"))];
        let old: PackedRows = (0..20_000).map(row).collect();
        let mut packer = Packer::default();
        packer.extend(&old, 0..9_000);
        packer.push(&row(-1));
        packer.extend(&old, 9_000..old.len());
        let new = packer.finish();

        assert_eq!(new, (0..9_000).chain([-1]).chain(9_000..20_000).map(row).collect());
        assert_eq!(
            (new.get(9_000), new.get(20_000), new.get(20_001)),
            (Some(row(-1)), Some(row(19_999)), None)
        );
        let is_shared = |chunk: &&Chunk| old.chunks().iter().any(|it| Arc::ptr_eq(&it.0, &chunk.0));
        // The last chunk is copied, since more rows could have followed.
        assert_eq!(new.chunks().len() - new.chunks().iter().filter(is_shared).count(), 2);
    }
}

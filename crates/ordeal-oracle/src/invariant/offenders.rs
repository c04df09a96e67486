//! Gathers the subjects that break an invariant, in bounded memory.

use std::collections::{BTreeSet, HashMap};

use ordeal_core::Value;

use super::judgement::Breach;
use super::wording::Offence;

const ROWS_SHOWN: usize = 5;
const MOST_IDENTITIES: usize = 1000;

#[derive(Default)]
pub(super) struct Offenders {
    count: u64,
    /// The first few, in the order of their kinds.
    shown: Vec<Offence>,
    identities: BTreeSet<u32>,
}

impl Offenders {
    pub(super) fn add(&mut self, offence: Offence) {
        self.count += 1;
        if self.identities.len() <= MOST_IDENTITIES {
            self.identities.insert(hash(&offence.identity));
        }
        self.shown.insert(self.shown.partition_point(|shown| shown.kind <= offence.kind), offence);
        self.shown.truncate(ROWS_SHOWN);
    }

    pub(super) fn into_breach(self, subjects: u64) -> Option<Breach> {
        let first = self.shown.first()?;
        let values = |offence: &Offence| offence.cells.iter().map(|(_, value)| value.clone()).collect();
        Some(Breach {
            subjects,
            offenders: self.count,
            kind: first.kind,
            summary: first.summary.clone(),
            columns: first.cells.iter().map(|(name, _)| name.clone()).collect(),
            rows: self.shown.iter().map(values).collect(),
            keys: first.keys.clone(),
            identities: (self.identities.len() <= MOST_IDENTITIES).then_some(self.identities),
        })
    }
}

/// Offending rows that were there before Ordeal was. Each excuses one row that is exactly like it.
#[derive(Clone, Debug, Default)]
pub(super) struct Excused(HashMap<String, usize>);

impl Excused {
    pub(super) fn add(&mut self, row: &[Value]) {
        *self.0.entry(format!("{row:?}")).or_default() += 1;
    }

    pub(super) fn take(&mut self, row: &[Value]) -> bool {
        let left = if self.0.is_empty() { None } else { self.0.get_mut(&format!("{row:?}")) };
        left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}

/// Breaches are stored, so the hash has to be the same in every build.
fn hash(identity: &[Value]) -> u32 {
    let spelt: Vec<String> = identity.iter().map(Value::to_string).collect();
    crc32fast::hash(spelt.join("\0").as_bytes())
}

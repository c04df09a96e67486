use ordeal_core::evidence::{Evidence, PackedTable};
use ordeal_core::{Table, Timestamp, Value};
use ordeal_trace::{Entry, Event, FirstReads, Lifecycle, TableChange, Trace, TraceWriter, accumulate};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::golden;

pub(crate) fn read(bytes: &[u8]) -> Result<Trace, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Trace::read(file.path()).map_err(|error| error.to_string())
}

pub(crate) fn write(entries: &[Entry]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = TraceWriter::create(file.path()).unwrap();
    entries.iter().for_each(|entry| writer.append(entry).unwrap());
    std::fs::read(file).unwrap()
}

fn whole() -> Trace {
    Trace::read(&golden("v1.trace")).unwrap()
}

#[test]
fn version_1_opens_whole() {
    let trace = whole();
    assert_eq!((&trace.damage, trace.header().unwrap().ordeal.as_str()), (&None, "0.1.0"));
    let mut evidence = Evidence::default();
    trace.entries.iter().for_each(|entry| accumulate(&mut evidence, entry));
    assert_eq!((evidence.faults.len(), evidence.history.len(), evidence.tables.len()), (1, 5, 4));
    assert_eq!(evidence.tables[1].as_ref().unwrap().rows.len(), 4);
    assert!(!evidence.calls.is_empty() && !evidence.logs.is_empty() && !evidence.spans.is_empty());
    assert_eq!(read(&write(&trace.entries)).unwrap(), trace);
}

#[test]
fn every_truncation_gives_the_entries_before_it() {
    let entries = &whole().entries[1..4];
    let bytes = write(entries);
    let ends: Vec<usize> = (0..=entries.len()).map(|count| write(&entries[..count]).len()).collect();
    assert!((0..ends[0]).all(|length| read(&bytes[..length]).is_err()));
    for length in ends[0]..bytes.len() {
        let cut = read(&bytes[..length]).unwrap();
        assert_eq!(cut.entries, entries[..ends.iter().rposition(|end| *end <= length).unwrap()]);
        assert_eq!(cut.damage.is_none(), ends.contains(&length));
    }
}

#[test]
fn another_file_or_a_later_version_is_named_as_such() {
    assert!(read(b"{}").unwrap_err().contains("not an Ordeal trace"));
    assert!(read(b"ORDEALTR\x03\0\0\0").unwrap_err().contains("upgrade Ordeal"));
}

#[test]
fn a_trace_beyond_the_limits_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, write(&[])).unwrap();
    file.as_file().set_len(5 << 30).unwrap();
    assert!(Trace::read(file.path()).unwrap_err().to_string().contains("limit of 4 GiB"));

    let nested = |levels: usize| {
        let mut failure = ordeal_core::Failure::default();
        let value = (0..levels).fold(serde_json::json!(1), |inner, _| serde_json::json!([inner]));
        failure.rows.push([("deep".to_owned(), value)].into_iter().collect());
        let event = serde_json::json!({ "trial_ended": { "failures": [] } });
        let mut entry = Entry { at: Timestamp(0), event: serde_json::from_value(event).unwrap() };
        let Event::TrialEnded { failures, .. } = &mut entry.event else { panic!() };
        failures.push(failure);
        read(&write(&[entry]))
    };
    assert_eq!(nested(127).unwrap().entries.len(), 1);
    assert!(nested(200).unwrap_err().contains("limit of 160 levels"));
}

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        (0..3i64).prop_map(Value::Integer),
        (-1e9..1e9).prop_map(Value::Real),
        ".{0,4}".prop_map(Value::Text),
        prop::collection::vec(any::<u8>(), 0..3).prop_map(Value::Bytes),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_flipped_byte_never_changes_an_entry(at in any::<prop::sample::Index>(), flip in 1..=255u8) {
        let (whole, mut bytes) = (whole(), std::fs::read(golden("v1.trace")).unwrap());
        *at.get_mut(&mut bytes) ^= flip;
        if let Ok(damaged) = read(&bytes) {
            prop_assert!(damaged.damage.is_some() && whole.entries.starts_with(&damaged.entries));
        }
    }

    #[test]
    fn tables_come_back_from_their_changes(reads in prop::collection::vec(prop::collection::vec(value(), 0..6), 1..6)) {
        let (mut previous, mut evidence) = (None, Evidence::default());
        for cells in reads {
            let table = PackedTable::from(Table::new("t", vec!["c".into()], cells.into_iter().map(|it| vec![it]).collect()));
            let tables = vec![Ok(TableChange::between(previous.as_ref(), table.clone()))];
            let stored = read(&write(&[Entry { at: Timestamp(0), event: Event::Read { tables, reading: None } }])).unwrap();
            accumulate(&mut evidence, &stored.entries[0]);
            prop_assert_eq!(&evidence.tables, &[Ok(table.clone())]);
            previous = Some(table);
        }
    }
}

#[test]
fn seeded_rows_are_stored_once_wherever_a_table_changes_and_however_often_it_is_reset() {
    let table = |numbers: Vec<i64>| {
        let rows = numbers.into_iter().map(|it| vec![Value::Integer(it), Value::Text(format!("row {it}"))]);
        PackedTable::from(Table::new("t", vec!["id".into(), "note".into()], rows.collect()))
    };
    let seeded = || table((0..5000).collect());
    // PostgreSQL moves a row that it updates to the end.
    let changed = table((1..2000).chain([-1]).chain(2001..5000).chain([0, -2]).collect());
    let reading = |previous, table| Event::Read {
        tables: vec![Ok(TableChange::between(previous, table))],
        reading: None,
    };
    let (first, reset) = (seeded(), Event::Lifecycle(Lifecycle::Resetting));
    let events = [
        reading(None, seeded()),
        reading(Some(&first), changed.clone()),
        reset,
        reading(None, changed.clone()),
    ];
    let (mut first_reads, mut evidence) = (FirstReads::default(), Evidence::default());
    let entries = events.map(|mut event| {
        first_reads.shorten(&mut event);
        first_reads.note(&event);
        Entry { at: Timestamp(0), event }
    });
    let bytes = write(&entries);
    assert!(bytes.len() < write(&entries[..1]).len() + 1000, "{}", bytes.len());
    let mut tables = Vec::new();
    for entry in &read(&bytes).unwrap().entries {
        accumulate(&mut evidence, entry);
        tables.extend(evidence.tables.clone());
    }
    assert!(tables == [Ok(first), Ok(changed.clone()), Ok(changed)]);
}

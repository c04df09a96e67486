//! `every-event.trace` holds each kind of event, and `every-event.json` is what it means.

use std::collections::BTreeSet;
use std::fs;

use ordeal_trace::{Entry, Event, Trace};
use serde_json::json;

use crate::golden;
use crate::trace::{read, write};

fn meaning(name: &str) -> Vec<Entry> {
    serde_json::from_slice(&fs::read(golden(name)).unwrap()).unwrap()
}

pub(crate) fn every_event() -> Vec<Entry> {
    meaning("2/every-event.json")
}

#[test]
fn each_of_version_1_is_read() {
    let trace = Trace::read(&golden("every-event.trace")).unwrap();
    assert_eq!((trace.entries, trace.damage), (meaning("every-event.json"), None));
}

#[test]
fn each_is_read_and_written_as_in_version_2() {
    let path = golden("2/every-event.trace");
    let trace = Trace::read(&path).unwrap();
    assert_eq!((trace.entries, trace.damage), (every_event(), None));
    assert!(write(&every_event()) == fs::read(path).unwrap(), "a new encoding needs a new version");
}

#[test]
fn no_kind_is_missing() {
    // Only this message lists the variants of an enum that is not exhaustive.
    let error = serde_json::from_value::<Event>(json!({ "?": null })).unwrap_err().to_string();
    let kinds: BTreeSet<String> = error.split('`').skip(3).step_by(2).map(str::to_owned).collect();
    let kind = |entry: &Entry| json!(entry.event).as_object().unwrap().keys().next().unwrap().clone();
    assert_eq!(every_event().iter().map(kind).collect::<BTreeSet<_>>(), kinds);
}

#[test]
fn no_cut_or_flipped_byte_in_any_kind_gives_a_wrong_entry() {
    for entry in every_event() {
        let bytes = write(&[entry]);
        for at in write(&[]).len() + 1..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            for damaged in [&bytes[..at], &flipped] {
                let trace = read(damaged).unwrap();
                assert!(trace.entries.is_empty() && trace.damage.is_some());
            }
        }
    }
}

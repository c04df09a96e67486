//! The few events of a finding's story that tell the most.

use ordeal_core::Finding;
use ordeal_core::evidence::{LinkedBy, StoryEntry, StoryKind};

/// How many of each kind. Two calls and two rows can show that something happened twice.
const SHARES: [(StoryKind, usize); 4] =
    [(StoryKind::Call, 2), (StoryKind::Row, 2), (StoryKind::Log, 2), (StoryKind::Span, 1)];
const ALARMS: [&str; 5] = ["error", "warn", "fatal", "panic", "exception"];

/// Without operations and faults, which would only repeat the sequence.
pub(crate) fn all(finding: &Finding) -> impl Iterator<Item = &StoryEntry> {
    finding.story.entries.iter().filter(|entry| entry.kind > StoryKind::Fault)
}

/// In the order of the story. Of equally telling events, the later ones are taken.
pub(crate) fn telling(finding: &Finding) -> Vec<&StoryEntry> {
    let mut chosen = Vec::new();
    for (kind, share) in SHARES {
        let mut ranked: Vec<_> = all(finding).enumerate().filter(|(_, entry)| entry.kind == kind).collect();
        ranked.sort_by_cached_key(|(_, entry)| merits(finding, entry));
        chosen.extend(ranked.into_iter().rev().take(share));
    }
    chosen.sort_by_key(|(index, _)| *index);
    chosen.into_iter().map(|(_, entry)| entry).collect()
}

/// The weightiest comes first.
fn merits(finding: &Finding, entry: &StoryEntry) -> [bool; 3] {
    let Finding { failure, fault, .. } = finding;
    let struck = fault.target.services().pop();
    let is_linked = entry.linked_by != LinkedBy::Time;
    match entry.kind {
        StoryKind::Row => {
            let texts = [&failure.summary, &failure.expected];
            let mut words = texts.iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'));
            [words.any(|word| word == entry.source), is_linked, false]
        }
        StoryKind::Call => {
            [entry.text.ends_with(&format!("[{}]", fault.kind)), entry.peer.as_deref() == struck, is_linked]
        }
        _ => {
            let text = entry.text.to_lowercase();
            [ALARMS.iter().any(|word| text.contains(word)), Some(entry.source.as_str()) == struck, is_linked]
        }
    }
}

//! A whole result: what was owed and done first, the verdict last.

use ordeal_core::{Effort, Finding, RunResult, Verdict, Verification};

use crate::page::{Page, counted};
use crate::{blocked, coverage, finding, owed, strength};

/// The report for a terminal.
pub fn summary(result: &RunResult) -> String {
    let mut page = Page::default();
    blocked::list(&mut page, result);
    if let Some((first, rest)) = owed::lines(result).split_first() {
        page.heading(first);
        rest.iter().for_each(|line| page.line(0, line));
    }
    labelled(result).for_each(|(label, each)| finding::finding(&mut page, label, each));
    if result.regressions.is_empty() && result.replay.is_none() {
        coverage::matrix(&mut page, result);
        coverage::graph(&mut page, &result.graph);
    }
    result.regressions.iter().for_each(|verification| regression(&mut page, verification));
    result.strength.iter().for_each(|measured| strength::strength(&mut page, measured));
    if !result.notes.is_empty() {
        page.heading("Notes");
        result.notes.iter().for_each(|note| page.line(2, format!("- {note}")));
    }
    page.heading(conclusion(result));
    result.reasons.iter().for_each(|reason| page.line(2, reason));
    owed::advice(result).into_iter().for_each(|advice| page.line(2, advice));
    page.finish()
}

/// Every finding, confirmed or not, with the word for its standing.
pub(crate) fn labelled(result: &RunResult) -> impl Iterator<Item = (&'static str, &Finding)> {
    let confirmed =
        result.findings.iter().map(|it| (if it.accepted.is_some() { "ACCEPTED" } else { "FINDING" }, it));
    confirmed.chain(result.unconfirmed.iter().map(|it| ("UNCONFIRMED", it)))
}

pub(crate) fn word(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "PASS",
        Verdict::Fail => "FAIL",
        Verdict::Inconclusive => "INCONCLUSIVE",
    }
}

fn regression(page: &mut Page, verification: &Verification) {
    page.heading(format!("{} {}", word(verification.verdict), verification.id));
    page.line(2, &verification.detail);
    page.field("before", verification.before);
    page.field("now", Some(verification.replay).filter(|replay| replay.attempted > 0));
}

/// The verdict and what was done, in one line.
pub(crate) fn conclusion(result: &RunResult) -> String {
    let Effort { seed, planned, swept, later, pairs, random, walked, duration_ms, ref shard, .. } =
        result.effort;
    let accepted = result.findings.iter().filter(|finding| finding.accepted.is_some()).count();
    let mut parts: Vec<String> =
        (result.sample && !result.complete).then(|| "a sample".to_owned()).into_iter().collect();
    // A result of an older version says only what it swept.
    let swept = (planned > 0).then(|| format!("{swept} of {} swept", counted(planned, "trial")));
    parts.extend(owed::in_short(result).or(swept));
    let findings_at = if result.verdict == Verdict::Fail { 0 } else { parts.len() };
    if let Some(replay) = result.replay {
        parts.push(replay.to_string());
    } else if !result.regressions.is_empty() {
        let green = result.regressions.iter().filter(|it| it.verdict == Verdict::Pass).count();
        parts.push(format!("{green} of {} green", counted(result.regressions.len(), "regression")));
    } else if result.verdict != Verdict::Inconclusive || planned > 0 {
        parts.insert(findings_at, counted(result.findings.len() - accepted, "finding"));
    }
    parts.extend((accepted > 0).then(|| format!("{accepted} accepted")));
    if later + pairs + random > 0 {
        parts.push(format!("then {later} of the later tier, {} and {random} random", counted(pairs, "pair")));
    }
    parts.extend((walked > 0).then(|| format!("then {} in random order", counted(walked, "operation"))));
    parts.extend(shard.as_ref().map(|shard| format!("shard {shard}")));
    parts.extend((planned > 0).then(|| format!("seed {seed}")));
    parts.extend((duration_ms > 0).then(|| format!("{:.1} s", duration_ms as f64 / 1000.0)));
    let details = if parts.is_empty() { String::new() } else { format!(": {}", parts.join(", ")) };
    format!("{}{details}", word(result.verdict))
}

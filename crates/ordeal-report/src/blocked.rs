//! The destinations that the seal kept the app's calls from.

use ordeal_core::{BlockedDestination, RunResult};

use crate::page::{Page, counted};

pub(crate) const TITLE: &str = "Blocked calls";
const MOST_LISTED: usize = 30;

/// Those that cost the verdict first: the service, the destination, what came of it, and the line to add.
pub(crate) fn rows(result: &RunResult) -> Vec<Vec<String>> {
    let mut blocked: Vec<&BlockedDestination> = result.blocked.iter().collect();
    blocked.sort_by_key(|it| (!it.costs_verdict, it.ignored));
    let row = |it: &BlockedDestination| {
        let standing = match (it.costs_verdict, it.ignored) {
            (true, _) => "needed",
            (false, true) => "ignored",
            (false, false) => "background",
        };
        let attempts = counted(it.count.try_into().unwrap_or(usize::MAX), "attempt");
        vec![format!("{} -> {}", it.service, it.destination), standing.to_owned(), attempts, it.allow.clone()]
    };
    blocked.into_iter().map(row).collect()
}

pub(crate) fn list(page: &mut Page, result: &RunResult) {
    let rows = rows(result);
    if !rows.is_empty() {
        page.heading(format!("{TITLE}, and the line under [outside] that lets each through"));
        page.columns(2, &rows[..rows.len().min(MOST_LISTED)]);
    }
    if let Some(more @ 1..) = rows.len().checked_sub(MOST_LISTED) {
        page.line(2, format!("The HTML report has {more} more."));
    }
}

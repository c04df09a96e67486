//! The elements that several sections of the page use.

use maud::{Markup, html};
use ordeal_core::{Status, Verdict};

use crate::matrix::Tally;

pub(super) fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::Fail => "fail",
        Verdict::Inconclusive => "open",
    }
}

/// A word with a sign in front of it, so that colour is never the only difference.
pub(super) fn badge(tone: &str, text: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub(super) fn tally(tally: Tally) -> Markup {
    let tone = match tally.status() {
        Status::Pass if tally.unexercised > 0 => "partial",
        Status::Pass => "pass",
        Status::Fail => "fail",
        Status::NotExercised => "none",
    };
    badge(tone, &tally.label())
}

pub(super) fn list(items: &[String]) -> Markup {
    html! { @if !items.is_empty() { ul { @for item in items { li { (item) } } } } }
}

/// A table that a keyboard can scroll sideways.
pub(super) fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll tabindex="0" role="region" aria-label=(label) {
            table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } }
        }
    }
}

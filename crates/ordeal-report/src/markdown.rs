//! A summary for a pull request or a job's page.

use ordeal_core::RunResult;
use ordeal_core::text::excerpt;

use crate::matrix::{self, Matrix};
use crate::page::{Page, counted};
use crate::result::{conclusion, labelled, word};

const MOST_COLUMNS: usize = 6;
/// GitHub cuts a job's summary off at 1 MiB.
const MOST_FINDINGS: usize = 20;
const MOST_REASONS: usize = 5;

/// The verdict, the findings and the coverage as Markdown.
pub fn markdown(result: &RunResult) -> String {
    let mut blocks = vec![format!("## Ordeal: {}", conclusion(result))];
    blocks.extend(list(
        result.reasons.iter().cloned().chain(crate::owed::advice(result)).map(|reason| code(&reason)),
    ));
    blocks.extend(list(crate::owed::lines(result).iter().map(|line| code(line))));
    if !result.blocked.is_empty() {
        let mut page = Page::default();
        crate::blocked::list(&mut page, result);
        blocks.push(details(crate::blocked::TITLE, &page.finish()));
    }
    for (label, finding) in labelled(result).take(MOST_FINDINGS) {
        let mut page = Page::default();
        crate::finding::finding(&mut page, label, finding);
        blocks.extend([
            format!("### {label} {}", code(&finding.id)),
            code(&finding.headline),
            details("Evidence", &page.finish()),
        ]);
    }
    if let Some(more @ 1..) = labelled(result).count().checked_sub(MOST_FINDINGS) {
        blocks.push(format!("The HTML report has {}.", counted(more, "more finding")));
    }
    if !result.regressions.is_empty() {
        blocks.push("### Regressions".to_owned());
        blocks.extend(list(
            result
                .regressions
                .iter()
                .map(|it| format!("**{}** {}: {}", word(it.verdict), code(&it.id), code(&it.detail))),
        ));
    } else if !result.coverage.is_empty() {
        let matrix = Matrix::new(result);
        let rows = matrix.rows(MOST_COLUMNS);
        let cell = |text: &String| {
            if text.starts_with("FAIL ") { format!("**{}**", plain(text)) } else { plain(text) }
        };
        let mut lines: Vec<String> =
            rows.iter().map(|row| row.iter().map(cell).collect::<Vec<_>>().join(" | ")).collect();
        lines.insert(1, vec!["---"; rows[0].len()].join(" | "));
        let table: Vec<String> = lines.iter().map(|line| format!("| {line} |")).collect();
        blocks.extend(["### Coverage, in faults that were tried or owed".to_owned(), table.join("\n")]);
        let reasons = matrix::reasons(&matrix).into_iter().take(MOST_REASONS);
        blocks.extend(list(
            reasons.map(|(count, reason)| {
                format!("{} not exercised: {}", counted(count, "fault"), code(reason))
            }),
        ));
    }
    if let Some(strength) = &result.strength {
        let mut page = Page::default();
        crate::strength::strength(&mut page, strength);
        blocks.push(details(&format!("Strength: {}", strength.verdict.name()), &page.finish()));
    }
    if !result.notes.is_empty() {
        blocks.push(details("Notes", &result.notes.join("\n")));
    }
    ordeal_core::text::inert(&(blocks.join("\n\n") + "\n"))
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    items.map(|item| format!("- {item}")).reduce(|all, item| format!("{all}\n{item}"))
}

/// More backticks than the text has in a row.
fn ticks(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(str::len).max().map_or(least, |most| least.max(most + 1)))
}

/// Only a code span keeps links, mentions and markup from working.
fn code(text: &str) -> String {
    let text = excerpt(text, 600);
    format!("{0} {text} {0}", ticks(&text, 1))
}

fn plain(name: &str) -> String {
    name.chars().map(|c| if c.is_alphanumeric() || " _-/".contains(c) { c } else { '?' }).collect()
}

fn details(title: &str, text: &str) -> String {
    format!(
        "<details><summary>{title}</summary>\n\n{0}text\n{1}\n{0}\n\n</details>",
        ticks(text, 3),
        text.trim_end()
    )
}

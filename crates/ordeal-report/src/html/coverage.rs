//! The matrix. Each of its cells is a link that opens a panel with its trials.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use maud::{Markup, html};
use ordeal_core::{Cell, RunResult, Status, TrialSummary};

use super::parts::{table, tally};
use crate::matrix;
use crate::matrix::{Matrix, Tally};

/// Past this many, properties with the same result are counted instead of named.
const MOST_NAMED: usize = 16;

pub(super) fn coverage(result: &RunResult) -> Markup {
    let matrix = Matrix::new(result);
    let trials: HashMap<u32, &TrialSummary> =
        result.trials.iter().map(|trial| (trial.number, trial)).collect();
    let group = |row: usize, kind| matrix.groups.get(&(matrix.operations[row], kind));
    let headings: Vec<&str> = ["Fault"].into_iter().chain(matrix.operations.iter().copied()).collect();
    let rows = html! {
        @for (line, kind) in matrix.kinds.iter().enumerate() {
            tr {
                th scope="row" { (kind) }
                @for column in 0..matrix.operations.len() {
                    td id={ "cell-" (column) "-" (line) } {
                        @if let Some(group) = group(column, kind) { a href={ "#trials-" (column) "-" (line) } { (tally(group.tally)) } }
                    }
                }
            }
        }
    };
    html! {
        p { "Each entry counts the faults of one kind that were tried or owed at one operation. Open it to see its trials." }
        div.matrix { (table("Coverage", &headings, rows)) }
        @for (line, kind) in matrix.kinds.iter().enumerate() {
            @for (column, operation) in matrix.operations.iter().enumerate() {
                @if let Some(group) = group(column, kind) {
                    article.panel id={ "trials-" (column) "-" (line) } tabindex="-1" {
                        h3 { (kind) " at " (operation) }
                        @for (fault, cells) in &group.points { (point(&fault.point(), cells, &trials)) }
                        p { a href={ "#cell-" (column) "-" (line) } { "Back to the matrix" } }
                    }
                }
            }
        }
    }
}

fn point(name: &str, cells: &[&Cell], trials: &HashMap<u32, &TrialSummary>) -> Markup {
    let mut results: BTreeMap<(std::cmp::Reverse<Status>, &str), Vec<&str>> = BTreeMap::new();
    for cell in cells {
        let reason =
            cell.reason.as_deref().filter(|_| cell.status == Status::NotExercised).unwrap_or_default();
        results.entry((std::cmp::Reverse(cell.status), reason)).or_default().push(&cell.property);
    }
    let numbers: BTreeSet<u32> = cells.iter().flat_map(|cell| cell.trials.iter().copied()).collect();
    let all = Tally::of(cells.iter().copied());
    html! {
        details open[all.failed > 0] {
            summary { (tally(all)) " " (name) }
            ul {
                @for ((status, reason), properties) in &results {
                    li {
                        b { (matrix::word(status.0)) } " "
                        @if properties.len() > MOST_NAMED { (properties.len()) " properties" } @else { (properties.join(", ")) }
                        @if !reason.is_empty() { ": " (reason) }
                    }
                }
            }
            @for trial in numbers.iter().filter_map(|number| trials.get(number)) {
                p { b { "Trial " (trial.number) } " " (trial.description) }
                pre { (trial.sequence.join("\n")) }
            }
        }
    }
}

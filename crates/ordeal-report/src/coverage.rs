//! Coverage, in short and in full.

use ordeal_core::text::excerpt;
use ordeal_core::{Cell, Edge, RunResult};

use crate::matrix::{self, Matrix};
use crate::page::{Page, counted};

const MOST_COLUMNS: usize = 5;
const MOST_REASONS: usize = 4;
const MOST_EDGES: usize = 12;

/// Every cell of operation x fault x property, one to a line.
pub fn cells(result: &RunResult) -> String {
    let row = |cell: &Cell| {
        vec![
            matrix::word(cell.status).to_owned(),
            cell.operation.clone(),
            cell.fault.point(),
            cell.property.clone(),
            cell.reason.clone().unwrap_or_default(),
        ]
    };
    let mut page = Page::default();
    page.columns(0, &result.coverage.iter().map(row).collect::<Vec<_>>());
    page.finish()
}

/// A line for each kind of fault, and the commonest reasons for what is missing.
pub(crate) fn matrix(page: &mut Page, result: &RunResult) {
    if result.coverage.is_empty() {
        return;
    }
    page.heading("Coverage, in faults that were tried or owed");
    let matrix = Matrix::new(result);
    page.columns(2, &matrix.rows(MOST_COLUMNS));
    let reasons = matrix::reasons(&matrix);
    for (count, reason) in reasons.iter().take(MOST_REASONS) {
        page.line(2, format!("{} not exercised: {}", counted(*count, "fault"), excerpt(reason, 140)));
    }
    if let Some(more @ 1..) = reasons.len().checked_sub(MOST_REASONS) {
        page.line(2, format!("and others for {}", counted(more, "more reason")));
    }
}

pub(crate) fn graph(page: &mut Page, edges: &[Edge]) {
    let row = |edge: &Edge| {
        let opaque = edge.opaque.then_some("opaque, so faults strike whole turns");
        let protocols: Vec<&str> = edge.protocols.iter().map(String::as_str).chain(opaque).collect();
        vec![
            format!("{} -> {}", edge.caller, edge.callee),
            protocols.join(", "),
            excerpt(&edge.calls.join(", "), 90),
        ]
    };
    if !edges.is_empty() {
        page.heading("Calls between services");
        page.columns(2, &edges.iter().take(MOST_EDGES).map(row).collect::<Vec<_>>());
        if let Some(more @ 1..) = edges.len().checked_sub(MOST_EDGES) {
            page.line(2, format!("and {}", counted(more, "more link")));
        }
    }
}

//! Coverage, in short and in full.

use std::collections::BTreeSet;

use ordeal_core::{Cell, Edge, FaultKind, RunResult, Status, excerpt};

use crate::page::Page;

/// Every cell of operation x fault x property, one to a line.
pub fn cells(result: &RunResult) -> String {
    let row = |cell: &Cell| {
        let status = match cell.status {
            Status::Pass => "PASS",
            Status::Fail => "FAIL",
            Status::NotExercised => "NOT EXERCISED",
        };
        let fault = format!("{} {}", cell.fault.kind, cell.fault.target);
        vec![
            status.to_owned(),
            cell.operation.clone(),
            fault,
            cell.property.clone(),
            cell.reason.clone().unwrap_or_default(),
        ]
    };
    let mut page = Page::default();
    page.columns(0, &result.coverage.iter().map(row).collect::<Vec<_>>());
    page.finish()
}

/// One line for each operation and kind of fault.
pub(crate) fn matrix(page: &mut Page, cells: &[Cell]) {
    let mut groups: Vec<(&str, &FaultKind)> = Vec::new();
    for group in cells.iter().map(|cell| (cell.operation.as_str(), &cell.fault.kind)) {
        if !groups.contains(&group) {
            groups.push(group);
        }
    }
    let first_use = |operation: &str| cells.iter().position(|cell| cell.operation == operation);
    groups.sort_by_cached_key(|(operation, kind)| (first_use(operation), *kind));
    let mut rows =
        vec![["operation", "fault", "targets", "PASS", "FAIL", "NOT EXERCISED"].map(str::to_owned).to_vec()];
    for (index, (operation, kind)) in groups.iter().enumerate() {
        let own = || cells.iter().filter(|cell| cell.operation == *operation && cell.fault.kind == **kind);
        let with = |status| own().filter(move |cell| cell.status == status);
        let count = |status| {
            Some(with(status).count()).filter(|count| *count > 0).map_or("-".to_owned(), |it| it.to_string())
        };
        let targets = own().map(|cell| &cell.fault.target).collect::<BTreeSet<_>>().len();
        let reason = with(Status::NotExercised).find_map(|cell| cell.reason.as_deref());
        let is_first = index == 0 || groups[index - 1].0 != *operation;
        rows.push(vec![
            if is_first { (*operation).to_owned() } else { String::new() },
            kind.to_string(),
            if **kind == FaultKind::None { "-".to_owned() } else { targets.to_string() },
            count(Status::Pass),
            count(Status::Fail),
            count(Status::NotExercised)
                + &reason.map(|it| format!(" ({})", excerpt(it, 70))).unwrap_or_default(),
        ]);
    }
    if !groups.is_empty() {
        page.heading("Coverage, in cells of operation x fault x property (--coverage lists each)");
        page.columns(2, &rows);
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
        page.columns(2, &edges.iter().map(row).collect::<Vec<_>>());
    }
}

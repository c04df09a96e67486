//! Promises that the names of tables and columns suggest. Only the user knows which are true.

use ordeal_core::config::DraftSection;

use crate::names::identifier;
use crate::openapi::Operation;
use crate::probe::Found;

const MOST_OF_A_KIND: usize = 3;
const AMOUNTS: [&str; 6] = ["balance", "stock", "on_hand", "quantity_available", "credits", "seats"];

/// Each as the text of an `[[invariant]]`.
pub(crate) fn propose(tables: &[Found], operations: &[&Operation]) -> Vec<String> {
    let columns = || {
        tables
            .iter()
            .flat_map(|table| table.columns.iter().map(move |column| (table.name.as_str(), column.as_str())))
    };
    let columns = || columns().filter(|(_, column)| identifier(column) == *column);
    let keys = || {
        columns().filter(|(_, column)| {
            ["ref", "key", "reference"].contains(column)
                || ["_id", "_key", "_ref"].iter().any(|it| column.ends_with(it))
        })
    };
    let invariant = |name: String| DraftSection::repeated("invariant").with("name", name);

    let acknowledged = operations.iter().flat_map(|operation| {
        let stored = columns().filter(|(table, column)| {
            operation.unique_fields.iter().any(|(field, _)| field == column)
                && operation.name.contains(table.trim_end_matches('s'))
        });
        stored.filter_map(|(table, column)| {
            let (_, value) = operation.unique_fields.iter().find(|(field, _)| field == column)?;
            let pair = [format!("{}.{value}", operation.name), format!("{table}.{column}")];
            Some(invariant(format!("{table}_are_kept")).with("acknowledged", pair).to_string())
        })
    });
    // The database itself keeps these unique, and a retry with a new one is the usual defect.
    let unique = keys().filter(|(_, column)| !column.contains("idempotency")).map(|(table, column)| {
        invariant(format!("{table}_once_per_{column}"))
            .with("unique", format!("{table}.{column}"))
            .to_string()
    });
    let included = keys().flat_map(|(table, column)| {
        let is_parent = move |other: &str| {
            column.strip_suffix("_id").is_some_and(|stem| other.trim_end_matches('s') == stem)
        };
        let partners = columns().filter(move |(other, key)| {
            *other != table && (*key == column || *key == "id" && is_parent(other))
        });
        partners.map(move |(other, key)| {
            let pair = [format!("{table}.{column}"), format!("{other}.{key}")];
            invariant(format!("{table}_have_{other}")).with("included", pair).with("within", "5s").to_string()
        })
    });
    let conserved = columns().filter(|(_, column)| AMOUNTS.contains(column));
    let conserved = conserved.map(|(table, column)| {
        invariant(format!("{table}_{column}_is_conserved"))
            .with("conserved", format!("{table}.{column}"))
            .to_string()
    });
    let finished =
        columns().filter(|(_, column)| ["status", "state"].contains(column)).map(|(table, column)| {
            let each = invariant(format!("{table}_finish")).with("each", format!("select * from {table}"));
            each.with("must", format!("{column} <> 'pending'")).with("within", "10s").to_string()
        });
    let mut proposals: Vec<String> = Vec::new();
    let kinds: [Vec<String>; 5] = [
        acknowledged.collect(),
        unique.collect(),
        included.collect(),
        conserved.collect(),
        finished.collect(),
    ];
    for proposal in kinds.into_iter().flat_map(|kind| kind.into_iter().take(MOST_OF_A_KIND)) {
        if proposals.iter().all(|known| known.lines().nth(1) != proposal.lines().nth(1)) {
            proposals.push(proposal);
        }
    }
    proposals
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::services::Store;

    #[test]
    fn the_names_of_a_shop_suggest_its_promises() {
        let table = |(name, columns): (&str, &str)| Found {
            form: crate::probe::Form::Rows,
            store: Store { service: "db".to_owned(), kind: "postgres", address: String::new() },
            name: name.to_owned(),
            spelling: name.to_owned(),
            columns: columns.split(' ').map(str::to_owned).collect(),
        };
        let tables = [
            ("orders", "id ref status"),
            ("reservations", "order_id qty"),
            ("stock", "product on_hand"),
            ("charges", "idempotency_key order_id amount"),
        ];
        let proposals = propose(&tables.map(table), &[]).join("\n");
        for rule in [
            r#"unique = "charges.order_id""#,
            r#"included = ["charges.order_id", "orders.id"]"#,
            r#"conserved = "stock.on_hand""#,
            r#"must = "status <> 'pending'""#,
        ] {
            assert!(proposals.contains(rule), "`{rule}` is not in:\n{proposals}");
        }
    }
}

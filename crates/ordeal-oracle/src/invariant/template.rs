//! Compiles each template to `each` and `must`.
//!
//! The columns that a template selects are the ones that [`wording`](super::wording) reads.

use ordeal_core::Config;
use ordeal_core::config::{Column, Located, Problem, Rule};

use crate::sql::{history_column, quote_name as name};

/// The SQL of `each` and of `must`.
pub(super) fn compile(rule: &Rule, config: &Config) -> Result<(String, String), Problem> {
    Ok(match rule {
        Rule::Each { each, must } => (each.value.clone(), must.value.clone()),
        Rule::Unique(columns) => unique(columns),
        Rule::Agree { columns, by } => agree(columns, by)?,
        Rule::Conserved { columns, total } => conserved(columns, total.as_deref(), config)?,
        Rule::Included(columns) => included(columns, config)?,
        Rule::Acknowledged(columns) => acknowledged(columns, config)?,
    })
}

fn qualified(table: &str, column: &str) -> String {
    format!("{}.{}", name(table), name(column))
}

/// The second column's table as a source beside the first's, and what it is called there.
fn beside(first: &Column, second: &Column) -> (String, String) {
    if first.table.eq_ignore_ascii_case(&second.table) {
        let alias = format!("other_{}", second.table);
        (format!("{} as {}", name(&second.table), name(&alias)), alias)
    } else {
        (name(&second.table), second.table.clone())
    }
}

fn refuse_same([first, second]: &[Located<Column>; 2]) -> Result<(), Problem> {
    if first.table.eq_ignore_ascii_case(&second.table) && first.column.eq_ignore_ascii_case(&second.column) {
        return Err(
            Problem::new(&second.span, "a column always matches itself").help("name two different columns")
        );
    }
    Ok(())
}

/// Selects the key's columns, then how many rows have it.
fn unique(columns: &[Located<Column>]) -> (String, String) {
    let table = columns.first().map(|column| name(&column.table)).unwrap_or_default();
    let keys: Vec<String> = columns.iter().map(|column| qualified(&column.table, &column.column)).collect();
    let selected: String =
        keys.iter().enumerate().map(|(index, key)| format!("{key} as key_{index}, ")).collect();
    let present: String = (0..keys.len()).map(|index| format!(" and key_{index} is not null")).collect();
    (
        format!("select {selected}count(*) as n from {table} group by {}", keys.join(", ")),
        format!("n = 1{present}"),
    )
}

/// Selects the key in each table, the value in each, and whether they agree.
fn agree(columns: &[Located<Column>; 2], by: &[Located<String>; 2]) -> Result<(String, String), Problem> {
    if by[0].value == by[1].value {
        refuse_same(columns)?;
    }
    let [first, second] = columns;
    let (source, alias) = beside(first, second);
    let (key_a, key_b) = (qualified(&first.table, &by[0]), qualified(&alias, &by[1]));
    let (a, b) = (qualified(&first.table, &first.column), qualified(&alias, &second.column));
    let table = name(&first.table);
    // A full join means the same, but SQLite then keeps a list of every row that it has matched.
    let each = format!(
        "select {key_a} as key_a, {key_b} as key_b, {a} as a, {b} as b, {a} = {b} as same \
         from {table} left join {source} on {key_a} = {key_b} \
         union all select null, {key_b}, null, {b}, null from {source} \
         where not exists (select 1 from {table} where {key_a} = {key_b})"
    );
    Ok((each, "same".to_owned()))
}

/// Selects the sum, what it should be, and how many cells are NULL.
fn conserved(
    columns: &[Located<Column>],
    total: Option<&str>,
    config: &Config,
) -> Result<(String, String), Problem> {
    let now: Vec<Column> = columns.iter().map(|column| column.value.clone()).collect();
    let mut before = Vec::new();
    for column in columns.iter().filter(|_| total.is_none()) {
        let known = config.tables().iter().map(|table| table.name.as_str());
        if !known.clone().any(|table| table.eq_ignore_ascii_case(&column.table)) {
            let message = format!("there is no [[table]] `{}` whose earlier sum could be read", column.table);
            return Err(Problem::new(&column.span, message).suggest(&column.table, known));
        }
        before.push(Column { table: format!("{}_before", column.table), column: column.column.clone() });
    }
    let add = |columns: &[Column], aggregate: fn(&str) -> String| {
        let term = |column: &Column| {
            format!(
                "(select {} from {})",
                aggregate(&qualified(&column.table, &column.column)),
                name(&column.table)
            )
        };
        columns.iter().map(term).collect::<Vec<_>>().join(" + ")
    };
    let sum = |columns| add(columns, |column| format!("total({column})"));
    let all = [now.as_slice(), &before].concat();
    // With no rows at all, a sum of nothing proves nothing, but a total that has vanished does.
    let each = format!(
        "select found, expected, null_cells from \
         (select {} as found, {} as expected, {} as null_cells, {} as cells limit -1 offset 0) \
         where cells > 0 or found <> expected",
        sum(&now),
        total.map_or_else(|| sum(&before), str::to_owned),
        add(&all, |column| format!("count(*) - count({column})")),
        add(&all, |_| "count(*)".to_owned()),
    );
    Ok((each, "found = expected and null_cells = 0".to_owned()))
}

/// Selects the value, and whether the second column has it.
fn included(columns: &[Located<Column>; 2], config: &Config) -> Result<(String, String), Problem> {
    refuse_same(columns)?;
    let [first, second] = columns;
    let (source, alias) = beside(first, second);
    let value = qualified(&first.table, &first.column);
    // An operation that got no answer captured nothing, which is no fault of the application.
    let filter = config.operation(&first.table).map_or_else(String::new, |operation| {
        let outcome = qualified(&first.table, &history_column(operation, "outcome"));
        format!(" where {value} is not null or {outcome} = 'ok'")
    });
    let each = format!(
        "select {value} as wanted, exists (select 1 from {source} where {value} = {}) as found from {}{filter}",
        qualified(&alias, &second.column),
        name(&first.table),
    );
    Ok((each, "found".to_owned()))
}

/// Selects the value, the rows that have it, and how many operations with it ended each way.
fn acknowledged(columns: &[Located<Column>; 2], config: &Config) -> Result<(String, String), Problem> {
    let [first, second] = columns;
    let Some(operation) = config.operation(&first.table) else {
        let known = config.operations().iter().map(|operation| operation.name.as_str());
        let message =
            format!("`acknowledged` begins with an operation's value, and `{}` is no operation", first.table);
        return Err(Problem::new(&first.span, message).suggest(&first.table, known));
    };
    refuse_same(columns)?;
    let (source, alias) = beside(first, second);
    let value = qualified(&first.table, &first.column);
    let outcome = qualified(&first.table, &history_column(operation, "outcome"));
    let count = |word: &str| format!("count(*) filter (where {outcome} = '{word}') as n_{word}");
    let each = format!(
        "select {value} as sent, (select count(*) from {source} where {value} = {}) as n, {}, {}, {} \
         from {} where {value} is not null or {outcome} = 'ok' group by {value}",
        qualified(&alias, &second.column),
        count("ok"),
        count("unknown"),
        count("fail"),
        name(&first.table),
    );
    // A value that the application gave out twice names one thing. One that was sent twice may
    // be an idempotency key, stored once, or a plain value, stored once for each operation.
    let rows = if operation.captures.keys().any(|name| name.eq_ignore_ascii_case(&first.column)) {
        "n between min(n_ok, 1) and min(n_ok + n_unknown, 1)"
    } else {
        "(n between n_ok and n_ok + n_unknown or (n = 1 and n_ok > 1))"
    };
    Ok((each, format!("sent is not null and {rows}")))
}

//! Reads `[[invariant]]`.

use super::reader::{Node, Read};
use crate::config::{Column, Invariant, Located, Rule, file};

const RULES: [&str; 6] = ["each", "unique", "agree", "conserved", "included", "acknowledged"];
/// Keys that belong to one rule only.
const OPTIONS: [(&str, &str); 3] = [("must", "each"), ("by", "agree"), ("total", "conserved")];

pub(super) fn invariant(node: Node<'_>) -> Read<Invariant> {
    let section = node.section::<file::Invariant>("[[invariant]]")?;
    let form = section.exactly_one(&RULES)?;
    for (option, _) in OPTIONS.iter().filter(|(_, rule)| *rule != form.key()) {
        section.refuse(&[option], form.key())?;
    }
    let rule = match form.key() {
        "each" => {
            Rule::Each { each: form.located_text()?, must: section.required("must", Node::located_text)? }
        }
        "unique" => Rule::Unique(columns_of_one_table(form)?),
        "agree" => Rule::Agree { columns: pair(form)?, by: section.required("by", keys_of_both)? },
        "conserved" => {
            Rule::Conserved { columns: columns(form)?, total: section.optional("total", decimal)? }
        }
        "included" => Rule::Included(pair(form)?),
        _ => Rule::Acknowledged(pair(form)?),
    };
    Ok(Invariant {
        name: section.required("name", Node::name)?,
        promise: section.optional("promise", Node::text)?,
        rule,
        within: section.optional("within", Node::duration)?,
    })
}

fn column(node: Node<'_>) -> Read<Located<Column>> {
    let text = node.text()?;
    match text.split_once('.').map(|(table, column)| (table.trim(), column.trim())) {
        Some((table, column)) if !table.is_empty() && !column.is_empty() => {
            Ok(node.locate(Column { table: table.to_owned(), column: column.to_owned() }))
        }
        _ => Err(node.problem("expected a table and a column").help("for example \"charges.order_id\"")),
    }
}

fn columns(node: Node<'_>) -> Read<Vec<Located<Column>>> {
    let columns = node.list(column)?;
    if columns.is_empty() { Err(node.problem("name at least one column")) } else { Ok(columns) }
}

fn columns_of_one_table(node: Node<'_>) -> Read<Vec<Located<Column>>> {
    let columns = columns(node)?;
    if columns.iter().any(|column| column.table != columns[0].table) {
        return Err(node.problem("these columns must belong to one table"));
    }
    Ok(columns)
}

fn pair(node: Node<'_>) -> Read<[Located<Column>; 2]> {
    node.list(column)?.try_into().map_err(|_| {
        node.problem(format!("`{}` takes two columns", node.key()))
            .help(format!("for example {} = [\"first.column\", \"second.column\"]", node.key()))
    })
}

fn keys_of_both(node: Node<'_>) -> Read<[Located<String>; 2]> {
    match node.list(Node::located_text)?.as_slice() {
        [both] => Ok([both.clone(), both.clone()]),
        [first, second] => Ok([first.clone(), second.clone()]),
        _ => Err(node.problem("`by` takes one key column, or one for each table")),
    }
}

fn decimal(node: Node<'_>) -> Read<String> {
    let text = node.scalar_text()?;
    let digits = text.strip_prefix('-').unwrap_or(&text);
    let mut parts = digits.splitn(2, '.');
    if parts.all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())) {
        return Ok(text);
    }
    Err(node.problem("expected a number such as 1000 or \"99.50\""))
}

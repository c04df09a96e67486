//! Reads `[[table]]`.

use super::reader::{Node, Read};
use crate::config::{ColumnType, Located, OutputFormat, Paging, TableSource, TableSpec, file};

const SOURCES: [&str; 7] = ["postgres", "mysql", "sqlite", "redis", "http", "run", "collector"];
const OPTIONS: [&str; 7] = ["query", "keys", "headers", "rows", "paging", "service", "format"];

pub(super) fn table(node: Node<'_>) -> Read<TableSpec> {
    let section = node.section::<file::Table>("[[table]]")?;
    let name = section.required("name", Node::name)?;
    let from = section.exactly_one(&SOURCES)?;
    let takes: &[&str] = match from.key() {
        "postgres" | "mysql" | "sqlite" => &["query"],
        "redis" => &["keys"],
        "http" => &["headers", "rows", "paging"],
        "run" => &["service", "format", "rows"],
        _ => &[],
    };
    let unused: Vec<&str> = OPTIONS.into_iter().filter(|option| !takes.contains(option)).collect();
    section.refuse(&unused, from.key())?;

    let whole_table = || Located { value: format!("select * from {}", *name), span: name.span.clone() };
    let query = section.optional("query", Node::located_text)?.unwrap_or_else(whole_table);
    let rows = section.optional("rows", Node::json_path)?;
    let source = match from.key() {
        "postgres" => TableSource::Postgres { url: from.located_template()?, query },
        "mysql" => TableSource::Mysql { url: from.located_template()?, query },
        "sqlite" => match from.text()?.split_once(":/") {
            Some((service, path)) if !service.is_empty() => TableSource::Sqlite {
                service: from.locate(service.to_owned()),
                path: format!("/{path}"),
                query,
            },
            _ => {
                return Err(from
                    .problem("expected a service and the file's absolute path in it")
                    .help("for example \"orders:/data/orders.db\""));
            }
        },
        "redis" => TableSource::Redis {
            url: from.located_template()?,
            keys: section.optional("keys", Node::text)?.unwrap_or_else(|| "*".to_owned()),
        },
        "http" => TableSource::Http {
            url: from.located_template()?,
            headers: section.or_default("headers", Node::headers)?,
            rows,
            paging: section.optional("paging", paging)?,
        },
        "run" => TableSource::Command {
            service: section.required("service", Node::located_text)?,
            run: from.command()?,
            format: section.optional("format", format)?.unwrap_or(OutputFormat::Json),
            rows,
        },
        _ => TableSource::Custom { collector: from.text()? },
    };
    let is_csv = matches!(source, TableSource::Command { format: OutputFormat::Csv, .. });
    if let Some(key) = section.node("delimiter").or(section.node("types")).filter(|_| !is_csv) {
        return Err(key
            .problem(format!("`{}` is only for a command that prints CSV", key.key()))
            .help("remove it, or use `run` with `format = \"csv\"`"));
    }
    Ok(TableSpec {
        name,
        source,
        columns: section.or_default("columns", |node| node.list(Node::text))?,
        delimiter: section.optional("delimiter", delimiter)?,
        types: section.or_default("types", |node| node.map(column_type))?,
    })
}

fn delimiter(node: Node<'_>) -> Read<char> {
    node.text()?.parse().ok().filter(|c| !['"', '\r', '\n'].contains(c)).ok_or_else(|| {
        node.problem("`delimiter` must be one character, and no quote or line break")
            .help(r#"for example ";", or "\t" in double quotes for a tab"#)
    })
}

fn column_type(node: Node<'_>) -> Read<ColumnType> {
    match node.text()?.as_str() {
        "text" => Ok(ColumnType::Text),
        "number" => Ok(ColumnType::Number),
        "boolean" => Ok(ColumnType::Boolean),
        other => {
            Err(node.problem(format!("unknown type `{other}`")).suggest(other, ["text", "number", "boolean"]))
        }
    }
}

fn paging(node: Node<'_>) -> Read<Paging> {
    let section = node.section::<file::Paging>("`paging`")?;
    let style = section.exactly_one(&["next", "page", "offset"])?;
    if style.key() != "next" {
        section.refuse(&["param"], style.key())?;
    }
    Ok(match (style.key(), section.optional("param", Node::text)?) {
        ("next", Some(param)) => Paging::Cursor { next: style.json_path()?, param },
        ("next", None) => Paging::NextUrl(style.json_path()?),
        ("page", _) => Paging::Page(style.text()?),
        _ => Paging::Offset(style.text()?),
    })
}

fn format(node: Node<'_>) -> Read<OutputFormat> {
    match node.text()?.to_ascii_lowercase().as_str() {
        "json" => Ok(OutputFormat::Json),
        "jsonl" | "ndjson" => Ok(OutputFormat::Jsonl),
        "csv" => Ok(OutputFormat::Csv),
        other => {
            Err(node.problem(format!("unknown format `{other}`")).suggest(other, ["json", "jsonl", "csv"]))
        }
    }
}

//! Reads SQL into a tree.

use sqlparser::ast::{Expr, Query};
use sqlparser::dialect::SQLiteDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use super::database::{Database, TIME_LIMIT};
use super::error::{Cause, Place, SqlError};
use super::size;

const DEEPEST: i32 = 100;
/// How SQLite's complaints about syntax read, unlike those about names.
const SYNTAX_ERRORS: [&str; 6] = [
    "syntax error",
    "unrecognized token",
    "incomplete input",
    "too large",
    "too many terms",
    "Recursion limit",
];
const KEYWORDS: &str = "all and as asc between by case cast collate cross current current_date current_time \
    current_timestamp delete desc distinct double else end escape except exists false filter first following \
    from full glob group groups having in inner insert intersect is join last left like limit materialized \
    natural not notnull null nulls offset on or order outer over partition preceding precision range \
    recursive right row rows select then true unbounded union update using values when where window with";
/// The other words that SQLite does not take for a name.
const RESERVED: &str = "add alter autoincrement check commit constraint create default deferrable drop foreign \
    index into isnull nothing primary raise references returning set table to transaction unique";

/// A query and, for an invariant, the condition on its rows.
#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub(super) each: Box<Query>,
    pub(super) must: Option<Box<Expr>>,
}

impl Statement {
    pub(crate) fn query(sql: &str) -> Result<Self, SqlError> {
        let mut parser = parser(sql, "")?;
        match &parser.peek_token_ref().token {
            Token::Word(word)
                if [Keyword::SELECT, Keyword::WITH, Keyword::VALUES].contains(&word.keyword) => {}
            other => return Err(only_reads().at(other.to_string())),
        }
        let each = parser.parse_query().map_err(not_understood)?;
        while parser.consume_token(&Token::SemiColon) {}
        expect_end(&parser, "only one query can be given")?;
        size::check_copies(&each)?;
        Ok(Self { each, must: None })
    }

    pub(crate) fn invariant(each: &str, must: &str) -> Result<Self, SqlError> {
        let statement = Self::query(each)?;
        Ok(Self { must: Some(Box::new(condition(must).map_err(SqlError::in_must)?)), ..statement })
    }
}

/// A name as a person would write it in a query: in quotes only if it needs them.
pub fn sql_name(name: &str) -> String {
    let is_word = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let is_keyword =
        KEYWORDS.split(' ').chain(RESERVED.split(' ')).any(|word| word.eq_ignore_ascii_case(name));
    if is_word && !is_keyword { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub(super) fn only_reads() -> SqlError {
    SqlError::new("expected a query that begins with `select`").help("evidence can only be read")
}

fn condition(sql: &str) -> Result<Expr, SqlError> {
    let mut parser = parser(sql, "select ")?;
    let condition = parser.parse_expr().map_err(not_understood)?;
    expect_end(&parser, "`must` is one condition, such as \"n = 1\"")?;
    size::check_copies(&condition)?;
    Ok(condition)
}

/// SQLite has the first word on syntax: its errors have places, and it bounds the depth.
fn parser(sql: &str, lead_in: &str) -> Result<Parser<'static>, SqlError> {
    size::check_text(sql)?;
    let database = Database::open(TIME_LIMIT)?;
    database.limit_depth(DEEPEST)?;
    if let Err(error) = database.examine(&format!("{lead_in}{sql}"))
        && SYNTAX_ERRORS.iter().any(|words| error.message.contains(words))
    {
        let place = match error.place {
            Place::Offset(offset) => Place::Offset(offset.saturating_sub(lead_in.len())),
            other => other,
        };
        let help = "this is SQLite's SQL; a name that is also a keyword goes in double quotes";
        return Err(SqlError { place, cause: Cause::Query, ..error }.help(help));
    }
    let tokens = Tokenizer::new(&SQLiteDialect {}, sql).tokenize_with_location();
    let tokens = tokens.map_err(|error| not_understood(error.into()))?;
    Ok(Parser::new(&SQLiteDialect {})
        .with_tokens_with_locations(tokens.into_iter().flat_map(as_sqlite_reads).collect()))
}

/// The parser knows the keywords of every database, so it would not take `top` or `interval` for
/// a name; but it takes SQLite's `isnull` for one.
fn as_sqlite_reads(mut token: TokenWithSpan) -> Vec<TokenWithSpan> {
    if let Token::Word(word @ Word { quote_style: None, .. }) = &mut token.token {
        if word.value.eq_ignore_ascii_case("isnull") {
            return ["is", "null"]
                .map(|word| TokenWithSpan::new(Token::make_keyword(word), token.span))
                .into();
        }
        if !KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(&word.value)) {
            word.keyword = Keyword::NoKeyword;
        }
    }
    vec![token]
}

fn expect_end(parser: &Parser<'_>, help: &str) -> Result<(), SqlError> {
    match &parser.peek_token_ref().token {
        Token::EOF => Ok(()),
        extra => Err(SqlError::new(format!("unexpected `{extra}`")).help(help).at(extra.to_string())),
    }
}

fn not_understood(error: ParserError) -> SqlError {
    SqlError::new(format!("this SQL cannot be checked: {error}"))
        .help("put names that are also keywords in double quotes, or write it another way")
}

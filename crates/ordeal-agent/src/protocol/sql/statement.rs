//! Names a statement by its verb and table, and says what it does to a transaction.

use super::lexer::{Dialect, Token, tokens};
use crate::protocol::reader::is_one_of;
use crate::protocol::shape::{add_part, identifier, phrase};

const CHANGES_ROWS: &str = "INSERT UPDATE DELETE MERGE REPLACE";

/// Words that can stand between a verb and its table.
const FILLERS: &str = "INTO FROM ONLY IGNORE LOW_PRIORITY HIGH_PRIORITY DELAYED QUICK TABLE LATERAL IF NOT \
                       EXISTS CONCURRENTLY";

/// Keywords that take parentheses, and functions known to change nothing. Any other function that a
/// query selects without a table, or selects from, may write.
const HARMLESS: &str = "SELECT AS IN ANY ALL AND OR NOT ON FROM WHERE WHEN THEN ELSE EXISTS VALUES ARRAY ROW OVER \
    FILTER UNION CAST CONVERT COALESCE NULLIF IFNULL IF GREATEST LEAST EXTRACT COUNT SUM MIN MAX AVG LOWER UPPER \
    LENGTH CONCAT REPEAT NOW CLOCK_TIMESTAMP CURRENT_TIMESTAMP UTC_TIMESTAMP UNIX_TIMESTAMP TIMEDIFF CONVERT_TZ \
    VERSION DATABASE SCHEMA USER CURRENT_USER CURRENT_SCHEMA CURRENT_SCHEMAS CURRENT_DATABASE CURRENT_SETTING \
    SET_CONFIG CONNECTION_ID PG_BACKEND_PID PG_IS_IN_RECOVERY TO_REGCLASS TO_REGTYPE LAST_INSERT_ID LASTVAL \
    CURRVAL ROW_COUNT FOUND_ROWS UUID GEN_RANDOM_UUID RANDOM RAND SLEEP PG_SLEEP UNNEST GENERATE_SERIES \
    JSON_AGG JSONB_AGG JSON_BUILD_OBJECT JSONB_BUILD_OBJECT ROW_TO_JSON TO_JSON TO_JSONB VARCHAR NUMERIC DECIMAL CHAR";

/// Functions that have an effect wherever they are called.
const EFFECTFUL: &str = "PG_NOTIFY NEXTVAL SETVAL";

#[derive(Clone, Debug, PartialEq)]
pub(in crate::protocol) enum Kind {
    Begin,
    Commit,
    Rollback,
    /// Sets, releases or returns to a savepoint.
    Savepoint,
    /// MySQL's `SET autocommit = 1`, which commits.
    Autocommit,
    /// Settings, keep-alives and a driver's look-ups in the catalogue.
    Session,
    /// Forgets the named prepared statement, or all of them.
    Deallocate(Option<Vec<u8>>),
    Read,
    /// Changes rows, and its reply says how many.
    Rows,
    /// Changes rows that the client goes on to send.
    Upload,
    /// Changes the schema.
    Define,
    /// May change anything.
    Other,
}

#[derive(Clone, Debug)]
pub(in crate::protocol) struct Statement {
    pub(in crate::protocol) name: String,
    pub(in crate::protocol) kind: Kind,
}

impl Statement {
    fn new(name: impl Into<String>, kind: Kind) -> Self {
        let mut name = name.into();
        name.truncate(name.floor_char_boundary(200));
        Self { name, kind }
    }

    /// Stands in for a prepared statement whose text was not seen.
    pub(in crate::protocol) fn unknown() -> Self {
        Self::new("EXECUTE", Kind::Other)
    }

    /// Each statement of a text; there is always at least one.
    pub(in crate::protocol) fn parse_all(sql: &[u8], dialect: Dialect) -> Vec<Self> {
        let tokens = tokens(sql, dialect);
        let mut statements = Vec::new();
        for tokens in tokens.split(|token| *token == Token::Mark(b';')) {
            statements.extend(classify(tokens));
            // The body of a routine has semicolons of its own.
            if tokens.first().is_some_and(|verb| verb.is("CREATE"))
                && tokens.iter().any(|token| token.is("BEGIN"))
            {
                break;
            }
        }
        if statements.is_empty() {
            statements.push(Self::new("PING", Kind::Session));
        }
        statements
    }

    /// The one statement of a text that is being prepared.
    pub(in crate::protocol) fn parse(sql: &[u8], dialect: Dialect) -> Self {
        Self::parse_all(sql, dialect).swap_remove(0)
    }

    pub(in crate::protocol) fn writes(&self) -> bool {
        matches!(self.kind, Kind::Rows | Kind::Upload | Kind::Define | Kind::Other)
    }
}

fn classify(tokens: &[Token<'_>]) -> Option<Statement> {
    let start = tokens.iter().position(|token| matches!(token, Token::Word(_)))?;
    let (verb, rest) = (keyword(&tokens[start]), &tokens[start + 1..]);
    let has = |keywords| rest.iter().any(|token| token.is(keywords));
    let next_is = |keywords| rest.first().is_some_and(|token| token.is(keywords));
    let on_table = |kind| Statement::new(phrase(&verb, &table(rest)), kind);
    let after =
        |keywords| rest.iter().position(|token| token.is(keywords)).map_or(&[][..], |at| &rest[at + 1..]);
    Some(match verb.as_str() {
        "SELECT" | "WITH" | "VALUES" => query(tokens),
        "TABLE" => Statement::new(phrase("SELECT", &table(rest)), Kind::Read),
        _ if is_one_of(&verb, CHANGES_ROWS) => on_table(Kind::Rows),
        "BEGIN" if next_is("NOT") => Statement::new("BEGIN NOT ATOMIC", Kind::Other),
        "BEGIN" | "START" => Statement::new("BEGIN", Kind::Begin),
        "COMMIT" | "ROLLBACK" if next_is("PREPARED") => Statement::new(verb + " PREPARED", Kind::Define),
        "PREPARE" if next_is("TRANSACTION") => Statement::new("PREPARE TRANSACTION", Kind::Commit),
        "XA" => Statement::new(phrase("XA", &rest.first().map(keyword).unwrap_or_default()), Kind::Other),
        "COMMIT" | "END" => Statement::new("COMMIT", Kind::Commit),
        "ROLLBACK" if has("TO") => Statement::new("ROLLBACK TO SAVEPOINT", Kind::Savepoint),
        "ROLLBACK" | "ABORT" => Statement::new("ROLLBACK", Kind::Rollback),
        "SAVEPOINT" | "RELEASE" => Statement::new(verb, Kind::Savepoint),
        "SET" if matches!(after("autocommit"), [_, on, ..] if *on == Token::Number(b"1") || on.is("ON TRUE")) => {
            Statement::new("SET autocommit", Kind::Autocommit)
        }
        "DEALLOCATE" | "DISCARD" if has("ALL") => Statement::new(verb, Kind::Deallocate(None)),
        "DEALLOCATE" => match rest.last() {
            Some(Token::Word(name) | Token::QuotedName(name)) => {
                Statement::new(verb, Kind::Deallocate(Some(name.to_vec())))
            }
            _ => Statement::new(verb, Kind::Session),
        },
        "SET" | "RESET" | "SHOW" | "USE" | "DISCARD" | "PREPARE" | "CLOSE" | "UNLISTEN" => {
            Statement::new(verb, Kind::Session)
        }
        "LISTEN" => on_table(Kind::Session),
        "EXPLAIN" if has("ANALYZE") && has(CHANGES_ROWS) => Statement::new(verb, Kind::Other),
        "EXPLAIN" | "DESCRIBE" | "DESC" | "DECLARE" | "FETCH" | "MOVE" | "UNLOCK" => {
            Statement::new(verb, Kind::Read)
        }
        "LOCK" => Statement::new(verb, Kind::Read),
        "COPY" if has("STDIN") => on_table(Kind::Upload),
        "COPY" if has("STDOUT") && !has(CHANGES_ROWS) => {
            Statement::new(phrase("COPY", &table(rest)) + " TO", Kind::Read)
        }
        "LOAD" if has("INFILE") => Statement::new(phrase("LOAD", &table(after("INTO"))), Kind::Upload),
        "COPY" | "CALL" | "NOTIFY" | "EXECUTE" => on_table(Kind::Other),
        "TRUNCATE" => on_table(Kind::Define),
        "CREATE" | "ALTER" | "DROP" => {
            const OBJECTS: &str = "TABLE INDEX VIEW SEQUENCE SCHEMA DATABASE FUNCTION PROCEDURE TRIGGER TYPE \
                                   EXTENSION USER ROLE";
            let object = rest.iter().find(|token| token.is(OBJECTS)).map(keyword).unwrap_or_default();
            let name = if object == "TABLE" { table(after("TABLE")) } else { String::new() };
            Statement::new(phrase(&phrase(&verb, &object), &name), Kind::Define)
        }
        "GRANT" | "REVOKE" | "RENAME" | "VACUUM" | "ANALYZE" | "REINDEX" => {
            Statement::new(verb, Kind::Define)
        }
        _ => Statement::new(identifier(verb.as_bytes()), Kind::Other),
    })
}

/// A `SELECT`, which may write through its `WITH` clauses or a function.
fn query(tokens: &[Token<'_>]) -> Statement {
    let mut changes = Vec::new();
    let mut changes_last = false;
    let mut aliases = Vec::new();
    // For each open parenthesis, whether a SELECT is in it: `EXTRACT(x FROM y)` names no table.
    let mut selects = vec![false];
    let mut source: Option<(usize, &[Token<'_>])> = None;
    let mut locks = false;
    for (at, token) in tokens.iter().enumerate() {
        let (before, rest) = (at.checked_sub(1).map(|at| tokens[at]), &tokens[at + 1..]);
        let follows = |keywords| before.is_some_and(|token| token.is(keywords));
        match token {
            Token::Mark(b'(') => selects.push(false),
            Token::Mark(b')') if selects.len() > 1 => selects.truncate(selects.len() - 1),
            Token::Word(_) | Token::QuotedName(_) if is_alias(rest) && aliases.len() < 64 => {
                aliases.push(table(&tokens[at..=at]));
            }
            _ if token.is("SELECT") => {
                selects.pop();
                selects.push(true);
            }
            _ if token.is("UPDATE") && follows("FOR KEY") && changes.is_empty() => locks = true,
            // `replace(` and `insert(` are string functions.
            _ if token.is(CHANGES_ROWS) && rest.first() == Some(&Token::Mark(b'(')) => {}
            _ if token.is(CHANGES_ROWS) && matches!(before, Some(Token::Mark(b'(' | b')'))) => {
                add_part(&mut changes, &phrase(&keyword(token), &table(rest)));
                changes_last = selects.len() == 1;
            }
            _ if token.is("FROM") && selects.last() == Some(&true) && !follows("DISTINCT") => {
                let name = table(rest);
                let outermost = source.is_none_or(|(depth, _)| selects.len() < depth);
                if outermost && !name.is_empty() && !aliases.contains(&name) {
                    source = Some((selects.len(), rest));
                }
            }
            _ => {}
        }
    }
    if !changes.is_empty() {
        let counted = changes_last && changes.len() == 1;
        return Statement::new(changes.join(", "), if counted { Kind::Rows } else { Kind::Other });
    }
    let called = tokens.windows(2).filter(|pair| pair[1] == Token::Mark(b'(')).map(|pair| &pair[0]);
    let mut called = called.filter(|token| matches!(token, Token::Word(_)));
    let from = source.map(|(_, rest)| qualified(rest));
    let function = match from {
        Some(([.., name], [Token::Mark(b'('), ..])) => Some(name).filter(|name| !name.is(HARMLESS)),
        Some(_) => called.find(|name| name.is(EFFECTFUL)),
        None => called.find(|name| !name.is(HARMLESS)),
    };
    if let Some(function) = function {
        return Statement::new(format!("SELECT {}()", table(&[*function])), Kind::Other);
    }
    let Some((path, _)) = from else { return Statement::new("SELECT", Kind::Session) };
    let name = table(path);
    let catalogue =
        name.starts_with("pg_") || path.iter().any(|part| part.is("pg_catalog information_schema"));
    let lock = if locks { " FOR UPDATE" } else { "" };
    Statement::new(format!("SELECT {name}{lock}"), if catalogue { Kind::Session } else { Kind::Read })
}

/// Whether these tokens follow the name of a `WITH` clause.
fn is_alias(rest: &[Token<'_>]) -> bool {
    matches!(rest, [first, second, ..] if first.is("AS") && (*second == Token::Mark(b'(') || second.is("MATERIALIZED NOT")))
}

/// Splits off a dotted name, after any fillers.
fn qualified<'t, 'a>(tokens: &'t [Token<'a>]) -> (&'t [Token<'a>], &'t [Token<'a>]) {
    let tokens = &tokens[tokens.iter().take(8).take_while(|token| token.is(FILLERS)).count()..];
    let mut len = 0;
    while let Some(Token::Word(_) | Token::QuotedName(_)) = tokens.get(len) {
        if tokens.get(len + 1) != Some(&Token::Mark(b'.')) {
            return tokens.split_at(len + 1);
        }
        len += 2;
    }
    (&[], tokens)
}

/// The name that the tokens start with, without its schema, which may differ for each tenant.
fn table(tokens: &[Token<'_>]) -> String {
    match qualified(tokens).0.last() {
        Some(Token::Word(name)) => identifier(&name.to_ascii_lowercase()),
        Some(Token::QuotedName(name)) => identifier(name),
        _ => String::new(),
    }
}

fn keyword(token: &Token<'_>) -> String {
    match token {
        Token::Word(word) => String::from_utf8_lossy(word).to_ascii_uppercase(),
        _ => String::new(),
    }
}

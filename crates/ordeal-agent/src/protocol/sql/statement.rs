//! Names a statement by its verb and table, and says what it does to a transaction.

use super::fingerprint::fingerprint;
use super::lexer::{Dialect, Syntax, Token, tokens, unquoted};
use super::name::{keyword, table};
use super::query::query;
use crate::protocol::digest::Digest;
use crate::protocol::reader::is_one_of;
use crate::protocol::shape::{identifier, phrase};

pub(super) const CHANGES_ROWS: &str = "INSERT UPDATE DELETE MERGE REPLACE";

#[derive(Clone, Debug, PartialEq)]
pub(in crate::protocol) enum Kind {
    Begin,
    Commit,
    /// Commits, and begins the next transaction.
    CommitAndChain,
    Rollback,
    /// Sets or releases a savepoint.
    Savepoint,
    RollbackToSavepoint,
    /// MySQL's `SET autocommit = 1`, which commits if that was off.
    Autocommit,
    /// MySQL's, which commits.
    LockTables,
    /// MySQL's, which commits if tables were locked.
    UnlockTables,
    /// Settings, keep-alives and a driver's look-ups in the catalogue.
    Session,
    /// Forgets the named prepared statement, or all of them.
    Deallocate(Option<Vec<u8>>),
    Read,
    /// Changes rows, and its reply says how many.
    Rows,
    /// Changes rows that the client goes on to send.
    Upload,
    /// Changes the schema or the server. In MySQL it commits.
    Define,
    /// Changes something that no rollback restores, and does not commit.
    Irreversible,
    /// May change anything.
    Other,
}

#[derive(Clone, Debug)]
pub(in crate::protocol) struct Statement {
    pub(in crate::protocol) name: String,
    pub(in crate::protocol) kind: Kind,
    /// Of its text without values, if the text was seen.
    pub(super) fingerprint: Option<Digest>,
    /// It is named as a read, and calls a function that could write.
    pub(super) calls_unknown: bool,
}

impl Statement {
    pub(in crate::protocol) fn new(name: impl Into<String>, kind: Kind) -> Self {
        let mut name = name.into();
        name.truncate(name.floor_char_boundary(200));
        Self { name, kind, fingerprint: None, calls_unknown: false }
    }

    /// Stands in for a statement whose text was not seen.
    pub(in crate::protocol) fn unknown() -> Self {
        Self::new("EXECUTE", Kind::Other)
    }

    /// Each statement of a text, or of its start; there is always at least one.
    pub(in crate::protocol) fn parse_all(sql: &[u8], is_whole: bool, syntax: Syntax) -> Vec<Self> {
        let tokens = tokens(sql, syntax);
        let mut statements = Vec::new();
        let mut parts = tokens.split(|token| *token == Token::Mark(b';')).peekable();
        while let Some(tokens) = parts.next() {
            let starts_with = |verb| tokens.first().is_some_and(|first| first.is(verb));
            let is_cut = !is_whole && parts.peek().is_none();
            statements.extend(match classify(without_settings(tokens), syntax.dialect) {
                // The verb that decides may be in the part that was not seen.
                Some(seen) if is_cut && starts_with("WITH") && !seen.writes() => {
                    Some(Self::new("WITH", Kind::Other))
                }
                None if is_cut => Some(Self::unknown()),
                seen => {
                    seen.map(|seen| Self { fingerprint: Some(fingerprint(tokens, syntax.dialect)), ..seen })
                }
            });
            // The body of a routine has semicolons of its own.
            if starts_with("CREATE") && tokens.iter().any(|token| token.is("BEGIN")) {
                break;
            }
        }
        if statements.is_empty() {
            statements.push(Self::new("PING", Kind::Session));
        }
        statements
    }

    /// The one statement of a text that is being prepared.
    pub(in crate::protocol) fn parse(sql: &[u8], is_whole: bool, syntax: Syntax) -> Self {
        Self::parse_all(sql, is_whole, syntax).swap_remove(0)
    }

    pub(in crate::protocol) fn writes(&self) -> bool {
        matches!(self.kind, Kind::Rows | Kind::Upload | Kind::Define | Kind::Irreversible | Kind::Other)
    }

    pub(super) fn may_write(&self) -> bool {
        self.writes() || self.calls_unknown
    }

    /// Whether repeating its transaction means repeating it.
    pub(in crate::protocol) fn is_journalled(&self) -> bool {
        self.may_write() || self.is_savepoint()
    }

    pub(super) fn is_savepoint(&self) -> bool {
        matches!(self.kind, Kind::Savepoint | Kind::RollbackToSavepoint)
    }

    /// Whether a driver adds it to some requests and not to others.
    pub(super) fn is_incidental(&self) -> bool {
        self.is_savepoint() || matches!(self.kind, Kind::Begin | Kind::Session | Kind::Deallocate(_))
    }
}

fn classify(tokens: &[Token<'_>], dialect: Dialect) -> Option<Statement> {
    let start = tokens.iter().position(|token| matches!(token, Token::Word(_)))?;
    let (verb, rest) = (keyword(&tokens[start]), &tokens[start + 1..]);
    let mysql = dialect == Dialect::Mysql;
    if mysql && let Some(statement) = classify_mysql(&verb, rest) {
        return Some(statement);
    }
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
        "COMMIT" | "END" if after("AND").first().is_some_and(|token| token.is("CHAIN")) => {
            Statement::new("COMMIT", Kind::CommitAndChain)
        }
        "COMMIT" | "END" => Statement::new("COMMIT", Kind::Commit),
        "ROLLBACK" if has("TO") => Statement::new("ROLLBACK TO SAVEPOINT", Kind::RollbackToSavepoint),
        "ROLLBACK" | "ABORT" => Statement::new("ROLLBACK", Kind::Rollback),
        "SAVEPOINT" | "RELEASE" => Statement::new(verb, Kind::Savepoint),
        "SET" if matches!(after("autocommit"), [_, on, ..] if *on == Token::Number(b"1") || on.is("ON TRUE")) => {
            Statement::new("SET autocommit", Kind::Autocommit)
        }
        "DEALLOCATE" | "DISCARD" if has("ALL") => Statement::new(verb, Kind::Deallocate(None)),
        "DEALLOCATE" => match rest.last() {
            Some(Token::Word(name)) => Statement::new(verb, Kind::Deallocate(Some(name.to_vec()))),
            Some(Token::QuotedName(name)) => {
                Statement::new(verb, Kind::Deallocate(Some(unquoted(name).to_vec())))
            }
            _ => Statement::new(verb, Kind::Session),
        },
        "SET" | "RESET" | "SHOW" | "USE" | "DISCARD" | "PREPARE" | "CLOSE" | "UNLISTEN" => {
            Statement::new(verb, Kind::Session)
        }
        "LISTEN" => on_table(Kind::Session),
        "EXPLAIN" | "DESCRIBE" | "DESC" if has("ANALYZE ANALYSE") && wrapped_writes(rest) => {
            Statement::new(verb, Kind::Other)
        }
        "DECLARE" if wrapped_writes(after("FOR")) => Statement::new(verb, Kind::Other),
        "EXPLAIN" | "DESCRIBE" | "DESC" | "DECLARE" | "FETCH" | "MOVE" | "UNLOCK" => {
            Statement::new(verb, Kind::Read)
        }
        "LOCK" => Statement::new(verb, Kind::Read),
        "COPY" if has("STDIN") => on_table(Kind::Upload),
        "COPY" if has("STDOUT") && !(rest[0] == Token::Mark(b'(') && wrapped_writes(rest)) => {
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
            let is_temporary =
                mysql && rest.windows(2).any(|pair| pair[0].is("TEMPORARY") && pair[1].is("TABLE"));
            let kind = if is_temporary { Kind::Irreversible } else { Kind::Define };
            Statement::new(phrase(&phrase(&verb, &object), &name), kind)
        }
        "GRANT" | "REVOKE" | "RENAME" | "VACUUM" | "ANALYZE" | "REINDEX" => {
            Statement::new(verb, Kind::Define)
        }
        _ => Statement::new(identifier(verb.as_bytes()), Kind::Other),
    })
}

/// MySQL's statements that differ from PostgreSQL's of the same verb.
fn classify_mysql(verb: &str, rest: &[Token<'_>]) -> Option<Statement> {
    const AT: Token<'static> = Token::Mark(b'@');
    let object = match rest {
        [AT, AT, scope, ..] | [scope, ..] => keyword(scope),
        [] => String::new(),
    };
    let both = |kind| Statement::new(phrase(verb, &object), kind);
    Some(match (verb, object.as_str()) {
        ("SET", "PASSWORD" | "DEFAULT") => both(Kind::Define),
        ("SET", "GLOBAL" | "PERSIST" | "PERSIST_ONLY") => both(Kind::Irreversible),
        ("SET", "") if query(rest).writes() => Statement::new(verb, Kind::Other),
        ("LOCK", "TABLE" | "TABLES") => Statement::new(verb, Kind::LockTables),
        ("UNLOCK", "TABLE" | "TABLES") => Statement::new(verb, Kind::UnlockTables),
        ("XA", "START" | "BEGIN") => both(Kind::Begin),
        ("XA", "END" | "RECOVER") => both(Kind::Session),
        ("XA", "ROLLBACK") => both(Kind::Rollback),
        ("XA", _) => both(Kind::Define),
        ("DROP", "PREPARE") => Statement::new("DEALLOCATE", Kind::Session),
        ("START", "TRANSACTION") => return None,
        ("START" | "STOP" | "RESET" | "FLUSH" | "OPTIMIZE" | "REPAIR" | "INSTALL" | "UNINSTALL", _) => {
            Statement::new(verb, Kind::Define)
        }
        _ => return None,
    })
}

/// The statement in MariaDB's `SET STATEMENT name = value FOR statement`.
fn without_settings<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    match tokens {
        [set, statement, rest @ ..] if set.is("SET") && statement.is("STATEMENT") => {
            rest.iter().position(|token| token.is("FOR")).map_or(tokens, |at| &rest[at + 1..])
        }
        _ => tokens,
    }
}

/// Whether the statement that `EXPLAIN`, `DECLARE` or `COPY` wraps would write.
fn wrapped_writes(tokens: &[Token<'_>]) -> bool {
    const QUERIES: &str = "SELECT WITH VALUES TABLE";
    let is_verb =
        |token: &Token<'_>| token.is(QUERIES) || token.is(CHANGES_ROWS) || token.is("EXECUTE CREATE REFRESH");
    tokens.iter().position(is_verb).is_some_and(|at| !tokens[at].is(QUERIES) || query(&tokens[at..]).writes())
}

//! Tells a `SELECT` that only reads from one that writes, through its `WITH` clauses or a function.

use super::lexer::Token;
use super::name::{keyword, qualified, table};
use super::statement::{CHANGES_ROWS, Kind, Statement};
use crate::protocol::reader::is_one_of;
use crate::protocol::shape::{add_part, phrase};

const OPEN: Token<'static> = Token::Mark(b'(');
const CLOSE: Token<'static> = Token::Mark(b')');

/// Keywords that take parentheses, and functions known to change nothing.
const HARMLESS: &str = "SELECT AS IN ANY ALL AND OR NOT ON FROM WHERE WHEN THEN ELSE EXISTS VALUES ARRAY ROW OVER \
    DISTINCT JOIN LATERAL USING BY CASE BETWEEN LIKE MATERIALIZED EXCEPT INTERSECT \
    FILTER UNION CAST CONVERT COALESCE NULLIF IFNULL IF GREATEST LEAST EXTRACT COUNT SUM MIN MAX AVG LOWER UPPER \
    LENGTH CONCAT REPEAT NOW CLOCK_TIMESTAMP CURRENT_TIMESTAMP UTC_TIMESTAMP UNIX_TIMESTAMP TIMEDIFF CONVERT_TZ \
    VERSION DATABASE SCHEMA USER CURRENT_USER CURRENT_SCHEMA CURRENT_SCHEMAS CURRENT_DATABASE CURRENT_SETTING \
    SET_CONFIG CONNECTION_ID PG_BACKEND_PID PG_IS_IN_RECOVERY TO_REGCLASS TO_REGTYPE LAST_INSERT_ID LASTVAL \
    CURRVAL ROW_COUNT FOUND_ROWS UUID GEN_RANDOM_UUID RANDOM RAND SLEEP PG_SLEEP UNNEST GENERATE_SERIES \
    JSON_AGG JSONB_AGG JSON_BUILD_OBJECT JSONB_BUILD_OBJECT ROW_TO_JSON TO_JSON TO_JSONB VARCHAR NUMERIC DECIMAL CHAR \
    ABS ROUND FLOOR CEIL CEILING TRUNC TRIM SUBSTRING SUBSTR REPLACE LEFT RIGHT CONCAT_WS SPLIT_PART CHAR_LENGTH \
    FORMAT QUOTE_IDENT MD5 HEX ENCODE DECODE BIN_TO_UUID DATE YEAR MONTH DAY AGE DATEDIFF TIMESTAMPDIFF GROUP_CONCAT \
    EVERY CARDINALITY GENERATE_SUBSCRIPTS FORMAT_TYPE OBJ_DESCRIPTION COL_DESCRIPTION";

/// How the names of families of built-in functions start. Trusted only beside a table, where writing is rare.
const FAMILIES: &str = "JSON JSONB ARRAY STRING REGEXP DATE TO BIT BOOL ST TS STDDEV VAR HAS";

/// More keywords, types and functions that change nothing. They are known only beside a table.
const PURE: &str = "LIMIT OFFSET HAVING GROUP SOME ILIKE IS ZONE ROLLUP CUBE SETS GROUPING INDEX KEY PARTITION MATCH \
    AGAINST INTERVAL TIMESTAMP TIMESTAMPTZ TIME DATETIME VARYING CHARACTER BINARY BIT FLOAT OF XOR DIV \
    ROW_NUMBER RANK DENSE_RANK PERCENT_RANK CUME_DIST NTILE LAG LEAD FIRST_VALUE LAST_VALUE NTH_VALUE ANY_VALUE \
    PERCENTILE_CONT PERCENTILE_DISC MODE STDDEV STD VARIANCE CORR MOD POWER POW SQRT EXP LN LOG LOG10 SIGN PI SIN COS \
    TAN ASIN ACOS ATAN ATAN2 RADIANS DEGREES TRUNCATE WIDTH_BUCKET LTRIM RTRIM BTRIM LPAD RPAD POSITION STRPOS \
    LOCATE INSTR OVERLAY TRANSLATE REVERSE INITCAP ASCII CHR UNHEX LCASE UCASE MID FIELD ELT ISNULL STRCMP \
    SUBSTRING_INDEX FIND_IN_SET STARTS_WITH OCTET_LENGTH CHARACTER_LENGTH QUOTE_LITERAL UNACCENT SIMILARITY SOUNDEX \
    METAPHONE LEVENSHTEIN SHA1 SHA2 SHA256 CRC32 DIGEST CRYPT HASHTEXT UUID_TO_BIN PLAINTO_TSQUERY PHRASETO_TSQUERY \
    WEBSEARCH_TO_TSQUERY SETWEIGHT HOUR MINUTE SECOND WEEK QUARTER WEEKDAY DAYOFWEEK DAYOFMONTH DAYOFYEAR LAST_DAY \
    CURDATE CURTIME CURRENT_DATE CURRENT_TIME LOCALTIMESTAMP SYSDATE UTC_DATE ADDDATE SUBDATE TIMESTAMPADD \
    FROM_UNIXTIME STR_TO_DATE TIMEZONE MAKE_DATE MAKE_INTERVAL STATEMENT_TIMESTAMP TRANSACTION_TIMESTAMP \
    DATERANGE TSRANGE TSTZRANGE NUMRANGE INT4RANGE INT8RANGE NUM_NULLS NUM_NONNULLS PG_TYPEOF";

/// Functions that have an effect wherever they are called.
const EFFECTFUL: &str = "PG_NOTIFY NEXTVAL SETVAL";

pub(super) fn query(tokens: &[Token<'_>]) -> Statement {
    let mut scan = Scan::default();
    (0..tokens.len()).for_each(|at| scan.take(&tokens[..at], &tokens[at], &tokens[at + 1..]));
    if !scan.changes.is_empty() {
        return Statement::new(
            scan.changes.join(", "),
            if scan.is_counted { Kind::Rows } else { Kind::Other },
        );
    }
    if let Some(statement) = scan.into {
        return statement;
    }
    let from = scan.source.map(|(_, rest)| qualified(rest));
    let function = match from {
        Some(([.., name], [OPEN, ..])) if !name.is(HARMLESS) => Some(*name),
        Some(_) => scan.likely_writer,
        None => scan.likely_writer.or(scan.unknown_function),
    };
    if let Some(function) = function {
        return Statement::new(format!("SELECT {}()", table(&[function])), Kind::Other);
    }
    let Some((path, _)) = from else { return Statement::new("SELECT", Kind::Session) };
    let name = table(path);
    let catalogue =
        name.starts_with("pg_") || path.iter().any(|part| part.is("pg_catalog information_schema"));
    let lock = if scan.locks { " FOR UPDATE" } else { "" };
    let kind = if catalogue { Kind::Session } else { Kind::Read };
    let calls_unknown = scan.may_write && !catalogue;
    Statement { calls_unknown, ..Statement::new(format!("SELECT {name}{lock}"), kind) }
}

#[derive(Default)]
struct Scan<'a> {
    changes: Vec<String>,
    /// There is one change, and the reply counts its rows.
    is_counted: bool,
    into: Option<Statement>,
    aliases: Vec<String>,
    /// The open parentheses.
    groups: Vec<Group>,
    /// Whether there is a `SELECT` outside them.
    selects: bool,
    /// The outermost `FROM`: its depth, and what follows it.
    source: Option<(usize, &'a [Token<'a>])>,
    locks: bool,
    unknown_function: Option<Token<'a>>,
    /// An unknown function that stands where one is called for its effect.
    likely_writer: Option<Token<'a>>,
    /// Some function, wherever it stands, is not known to change nothing.
    may_write: bool,
}

struct Group {
    start: usize,
    /// `EXTRACT(x FROM y)` does not, so it names no table.
    selects: bool,
}

impl<'a> Scan<'a> {
    fn take(&mut self, before: &[Token<'a>], token: &Token<'a>, rest: &'a [Token<'a>]) {
        let follows = |keywords| before.last().is_some_and(|token| token.is(keywords));
        let depth = self.groups.len();
        let selects = self.groups.last_mut().map_or(&mut self.selects, |group| &mut group.selects);
        match *token {
            OPEN => {
                self.groups.push(Group { start: before.len(), selects: false });
                self.call(before);
            }
            CLOSE => {
                let call = self.groups.pop().and_then(|group| Call::ending(&before[..group.start]));
                let is_only_column = |call: &Call<'_>| call.follows("SELECT") && ends_columns(rest);
                self.suspect(call.filter(is_only_column).map(|call| call.name));
            }
            Token::Word(_) | Token::QuotedName(_) if is_alias(rest) && self.aliases.len() < 64 => {
                self.aliases.push(table(&[*token]));
            }
            _ if token.is("SELECT") => *selects = true,
            _ if token.is("UPDATE") && follows("FOR KEY") && self.changes.is_empty() => self.locks = true,
            // `replace(` and `insert(` are string functions.
            _ if token.is(CHANGES_ROWS) && rest.first() == Some(&OPEN) => {}
            _ if token.is(CHANGES_ROWS) && matches!(before.last(), Some(&(OPEN | CLOSE))) => {
                self.is_counted = depth == 0 && self.changes.is_empty();
                add_part(&mut self.changes, &phrase(&keyword(token), &table(rest)));
            }
            _ if token.is("INTO") && *selects => self.into = select_into(rest),
            _ if token.is("VALUE") && follows("NEXT") => self.suspect(Some(Token::Word(b"nextval"))),
            _ if token.is("FROM JOIN LATERAL") && *selects && !follows("DISTINCT") => {
                if let ([.., function], [OPEN, ..]) = qualified(rest) {
                    self.suspect(Some(*function));
                }
                let name = table(rest);
                let outermost = token.is("FROM") && self.source.is_none_or(|(known, _)| depth < known);
                if outermost && !matches!(&*name, "" | "dual") && !self.aliases.contains(&name) {
                    self.source = Some((depth, rest));
                }
            }
            _ => {}
        }
    }

    fn call(&mut self, before: &[Token<'a>]) {
        let Some(call) = Call::ending(before) else { return };
        self.unknown_function.get_or_insert(call.name);
        self.may_write |= call.has_schema || !(is_built_in(&call.name) || call.name.is(PURE));
        let is_column = call.follows("SELECT") || call.before == Some(Token::Mark(b','));
        if call.name.is(EFFECTFUL) || call.has_schema && is_column {
            self.suspect(Some(call.name));
        }
    }

    fn suspect(&mut self, function: Option<Token<'a>>) {
        self.likely_writer = self.likely_writer.or(function.filter(|name| !is_built_in(name)));
    }
}

/// A call of a function that is not known to be harmless.
struct Call<'a> {
    name: Token<'a>,
    /// One other than PostgreSQL's own.
    has_schema: bool,
    before: Option<Token<'a>>,
}

impl<'a> Call<'a> {
    /// Given the tokens before a parenthesis.
    fn ending(tokens: &[Token<'a>]) -> Option<Self> {
        let [earlier @ .., name @ (Token::Word(_) | Token::QuotedName(_))] = tokens else { return None };
        let (earlier, has_schema) = match earlier {
            [earlier @ .., schema, Token::Mark(b'.')] => (earlier, !schema.is("pg_catalog")),
            _ => (earlier, false),
        };
        let call = Self { name: *name, has_schema, before: earlier.last().copied() };
        let names_columns = call.follows("AS WITH RECURSIVE");
        (!names_columns && !name.is(HARMLESS)).then_some(call)
    }

    fn follows(&self, keywords: &str) -> bool {
        self.before.is_some_and(|token| token.is(keywords))
    }
}

fn is_built_in(function: &Token<'_>) -> bool {
    let name = keyword(function);
    function.is(HARMLESS)
        || name.starts_with("PG_GET_")
        || name.split_once('_').is_some_and(|(family, _)| is_one_of(family, FAMILIES))
}

/// Whether only a column's label, if that, is left of what is selected.
fn ends_columns(rest: &[Token<'_>]) -> bool {
    let label = if rest.first().is_some_and(|token| token.is("AS")) { 2 } else { 0 };
    rest.get(label).is_none_or(|next| *next == CLOSE || next.is("FROM INTO"))
}

/// What `SELECT ... INTO` makes, unless it only sets a variable.
fn select_into(target: &[Token<'_>]) -> Option<Statement> {
    Some(match target {
        [Token::Mark(b'@'), ..] => return None,
        [file, Token::Text | Token::QuotedName(_), ..] if file.is("OUTFILE DUMPFILE") => {
            Statement::new(phrase("SELECT INTO", &keyword(file)), Kind::Irreversible)
        }
        _ => {
            let skipped = usize::from(target.first()?.is("TEMP TEMPORARY UNLOGGED"));
            Statement::new(phrase("SELECT INTO", &table(&target[skipped..])), Kind::Define)
        }
    })
}

/// Whether these tokens follow the name of a `WITH` clause.
fn is_alias(rest: &[Token<'_>]) -> bool {
    matches!(rest, [first, second, ..] if first.is("AS") && (*second == OPEN || second.is("MATERIALIZED NOT")))
}

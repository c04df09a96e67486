//! Just enough of SQL's lexical rules to tell keywords and names from comments and values.

use crate::protocol::reader::is_one_of;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::protocol) enum Dialect {
    Postgres,
    Mysql,
}

/// How a server reads SQL.
#[derive(Clone, Copy)]
pub(in crate::protocol) struct Syntax {
    pub(in crate::protocol) dialect: Dialect,
    /// Whether a backslash escapes in an ordinary string, which is a setting of the session.
    pub(in crate::protocol) backslashes: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a [u8]),
    /// With its quotes.
    QuotedName(&'a [u8]),
    Number(&'a [u8]),
    Text,
    Mark(u8),
}

impl Token<'_> {
    /// Whether it is one of a space-separated list of keywords.
    pub(super) fn is(&self, keywords: &str) -> bool {
        matches!(self, Self::Word(word) if is_one_of(word, keywords))
    }
}

/// The text may be cut off anywhere.
pub(super) fn tokens(mut sql: &[u8], Syntax { dialect, backslashes }: Syntax) -> Vec<Token<'_>> {
    let mysql = dialect == Dialect::Mysql;
    let mut tokens = Vec::new();
    while let Some(&first) = sql.first() {
        let (len, token) = match sql {
            [b'-', b'-', b'!'..=b'~' | 0x80.., ..] if mysql => (1, Some(Token::Mark(first))),
            [b'-', b'-', ..] => (span(sql, |byte| byte != b'\n' && (mysql || byte != b'\r')), None),
            [b'#', ..] if mysql => (span(sql, |byte| byte != b'\n'), None),
            // MySQL runs what is inside the first kind of comment, and MariaDB both.
            [b'/', b'*', b'!', rest @ ..] | [b'/', b'*', b'M', b'!', rest @ ..] if mysql => {
                (sql.len() - rest.len() + span(rest, |byte| byte.is_ascii_digit()), None)
            }
            [b'/', b'*', ..] => (comment(sql, !mysql), None),
            [b'\'', ..] => (quoted(sql, backslashes), Some(Token::Text)),
            [b'e' | b'E', b'\'', ..] if !mysql => (1 + quoted(&sql[1..], true), Some(Token::Text)),
            // MySQL takes double quotes for a name or a string, but a string cannot stand where a name is read.
            [b'"' | b'`', ..] => {
                let len = quoted(sql, mysql && backslashes && first == b'"');
                (len, Some(Token::QuotedName(&sql[..len])))
            }
            [b'$', ..] if !mysql => (dollar_quoted(sql), Some(Token::Text)),
            _ if first.is_ascii_whitespace() => (1, None),
            _ if is_word(first) => {
                let word = &sql[..span(sql, is_word)];
                (
                    word.len(),
                    Some(if first.is_ascii_digit() { Token::Number(word) } else { Token::Word(word) }),
                )
            }
            _ => (1, Some(Token::Mark(first))),
        };
        tokens.extend(token);
        sql = &sql[len..];
    }
    tokens
}

pub(super) fn unquoted(name: &[u8]) -> &[u8] {
    name.get(1..name.len().saturating_sub(1)).unwrap_or_default()
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || !byte.is_ascii()
}

fn span(sql: &[u8], within: impl Fn(u8) -> bool) -> usize {
    sql.iter().position(|&byte| !within(byte)).unwrap_or(sql.len())
}

fn quoted(sql: &[u8], backslashes: bool) -> usize {
    let mut at = 1;
    while let Some(&byte) = sql.get(at) {
        if byte == sql[0] && sql.get(at + 1) != Some(&byte) {
            return at + 1;
        }
        at += if byte == sql[0] || backslashes && byte == b'\\' { 2 } else { 1 };
    }
    sql.len()
}

fn comment(sql: &[u8], nests: bool) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 && at < sql.len() {
        (at, depth) = match &sql[at..] {
            [b'*', b'/', ..] => (at + 2, depth - 1),
            [b'/', b'*', ..] if nests => (at + 2, depth + 1),
            _ => (at + 1, depth),
        };
    }
    at
}

/// `$tag$ ... $tag$`, or a parameter such as `$1`.
fn dollar_quoted(sql: &[u8]) -> usize {
    let end = 1 + span(&sql[1..], |byte| is_word(byte) && byte != b'$');
    if sql.get(end) != Some(&b'$') || sql[1].is_ascii_digit() {
        return end;
    }
    let (tag, rest) = sql.split_at(end + 1);
    rest.windows(tag.len()).position(|window| window == tag).map_or(sql.len(), |at| at + 2 * tag.len())
}

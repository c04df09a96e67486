//! Reads the names of tables and functions.

use super::lexer::{Token, unquoted};
use crate::protocol::shape::identifier;

/// Words that can stand between a verb and its table.
const FILLERS: &str = "INTO FROM ONLY IGNORE LOW_PRIORITY HIGH_PRIORITY DELAYED QUICK TABLE LATERAL IF NOT \
                       EXISTS CONCURRENTLY";

/// Splits off a dotted name, after any fillers.
pub(super) fn qualified<'t, 'a>(tokens: &'t [Token<'a>]) -> (&'t [Token<'a>], &'t [Token<'a>]) {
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
pub(super) fn table(tokens: &[Token<'_>]) -> String {
    match qualified(tokens).0.last() {
        Some(Token::Word(name)) => identifier(&name.to_ascii_lowercase()),
        Some(Token::QuotedName(name)) => identifier(unquoted(name)),
        _ => String::new(),
    }
}

pub(super) fn keyword(token: &Token<'_>) -> String {
    match token {
        Token::Word(word) => String::from_utf8_lossy(word).to_ascii_uppercase(),
        _ => String::new(),
    }
}

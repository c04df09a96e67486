//! Hashes a statement without its values, so that two statements on one table can be told apart.

use super::lexer::{Dialect, Token, unquoted};
use crate::protocol::digest::Digest;
use crate::protocol::shape::identifier;

const VALUE: &[u8] = b"? ";
const COMMA: &[u8] = b", ";

/// The same whatever the values, their number in a list, the number of rows, and the schema.
pub(super) fn fingerprint(tokens: &[Token<'_>], dialect: Dialect) -> Digest {
    Digest::of(&normalised(tokens, dialect))
}

/// Each token that is kept, followed by a space.
fn normalised(mut tokens: &[Token<'_>], dialect: Dialect) -> Vec<u8> {
    let mut text = Vec::new();
    let mut open_groups = Vec::new();
    while let Some((token, rest)) = tokens.split_first() {
        // After an operand, a sign adds or subtracts.
        let may_be_signed =
            matches!(text[..], [.., b'(' | b'[' | b',' | b'=' | b'<' | b'>' | b'+' | b'-', _]);
        if let Some(rest) = after_value(tokens, may_be_signed, dialect) {
            match text.strip_suffix(COMMA).filter(|list| list.ends_with(VALUE)) {
                Some(list) => text.truncate(list.len()),
                None => text.extend(VALUE),
            }
            tokens = rest;
            continue;
        }
        tokens = rest;
        match (*token, rest) {
            (Token::Word(_) | Token::QuotedName(_), [Token::Mark(b'.'), qualified @ ..]) => {
                tokens = qualified
            }
            (Token::Word(name), _) => add_name(&mut text, name),
            (Token::QuotedName(name), _) => add_name(&mut text, unquoted(name)),
            (Token::Mark(mark), _) => {
                open_groups.extend((mark == b'(').then_some(text.len()));
                text.extend([mark, b' ']);
                if let Some(start) = open_groups.pop_if(|_| mark == b')') {
                    drop_if_repeated(&mut text, start);
                }
            }
            (Token::Number(_) | Token::Text, _) => {}
        }
    }
    // A long list of rows is cut off by the look-ahead, at a place that depends on the values.
    text.truncate(open_groups.first().copied().unwrap_or(text.len()));
    text.truncate(text.strip_suffix(COMMA).unwrap_or(&text).len());
    text
}

/// What follows the literal or parameter that the tokens start with, if they do.
fn after_value<'t, 'a>(
    tokens: &'t [Token<'a>],
    may_be_signed: bool,
    dialect: Dialect,
) -> Option<&'t [Token<'a>]> {
    use Token::{Mark, Number, QuotedName, Text, Word};
    let unsigned = match tokens {
        [Mark(b'-'), rest @ ..] if may_be_signed => rest,
        _ => tokens,
    };
    let mut rest = match unsigned {
        [Number(_), Mark(b'.'), Number(digits), rest @ ..] | [Number(digits), rest @ ..] => match rest {
            [Mark(b'-' | b'+'), Number(_), rest @ ..] if matches!(digits, [.., b'e' | b'E']) => rest,
            _ => rest,
        },
        [Text | Mark(b'?'), rest @ ..] => rest,
        [QuotedName([b'"', ..]), rest @ ..] if dialect == Dialect::Mysql => rest,
        [prefix, Text, rest @ ..] if prefix.is("X B N _binary _utf8 _utf8mb4") => rest,
        [word, rest @ ..] if word.is("NULL TRUE FALSE DEFAULT") => rest,
        _ => return None,
    };
    // Drivers add a cast to some values, and none to a NULL in the same place.
    while let [Mark(b':'), Mark(b':'), Word(_), tail @ ..] | [Mark(b'['), Mark(b']'), tail @ ..] = rest {
        rest = tail;
    }
    Some(rest)
}

fn add_name(text: &mut Vec<u8>, name: &[u8]) {
    let name = name.to_ascii_lowercase();
    text.extend(if name.iter().any(u8::is_ascii_digit) { identifier(&name).into_bytes() } else { name });
    text.push(b' ');
}

/// Drops the group that starts here if it repeats the one before it in a list.
fn drop_if_repeated(text: &mut Vec<u8>, start: usize) {
    let (before, group) = text.split_at(start);
    if let Some(list) = before.strip_suffix(COMMA).filter(|list| list.ends_with(group)) {
        text.truncate(list.len());
    }
}

//! Turns what stores print into cells that mean the same everywhere.

use bigdecimal::BigDecimal;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ordeal_core::Value;

/// Writing out `1e999999999` would take a gigabyte.
const MAX_EXPONENT: u32 = 1_000;

/// The exact value of a number in decimal or scientific notation.
pub(super) fn number(text: &str) -> Option<Value> {
    text.parse().ok().map(Value::Integer).or_else(|| decimal(text))
}

/// The same, as a decimal even when it is whole.
pub(super) fn decimal(text: &str) -> Option<Value> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = digits.strip_prefix('-').unwrap_or(digits);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    if !is_digits(whole)
        || !is_digits(fraction)
        || exponent.parse::<i32>().ok()?.unsigned_abs() > MAX_EXPONENT
    {
        return None;
    }
    let plain = digits.len() == text.len() && (whole.len() == 1 || !whole.starts_with('0'));
    Some(Value::Decimal(if plain {
        text.to_owned()
    } else {
        text.parse::<BigDecimal>().ok()?.to_plain_string()
    }))
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A date and time in UTC, which is assumed if it names no offset. Text that is no such thing,
/// such as `infinity`, is kept as it is.
pub(super) fn instant(text: &str) -> Value {
    let utc =
        text.parse().map(|instant| TimeZone::UTC.to_datetime(instant)).or_else(|_| text.parse::<DateTime>());
    Value::Text(utc.map_or_else(|_| text.to_owned(), |utc| format!("{utc:.6}Z")))
}

/// A JSON document. A lone number, string or boolean is that value.
pub(super) fn json(text: &str) -> Value {
    let text = text.trim();
    let scalar = match text {
        "null" => Some(Value::Null),
        "true" => Some(Value::Bool(true)),
        "false" => Some(Value::Bool(false)),
        _ if text.starts_with(['{', '[']) => Some(Value::Json(compact(text))),
        _ if text.starts_with('"') => serde_json::from_str(text).ok().map(Value::Text),
        _ => number(text),
    };
    scalar.unwrap_or_else(|| Value::Text(text.to_owned()))
}

/// Drops the spaces between tokens. Parsing and printing would round long numbers.
fn compact(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let kept = json.chars().filter(|&c| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    });
    kept.collect()
}

/// Text if it is UTF-8, and otherwise the bytes, so that nothing is replaced or lost.
#[cfg(any(feature = "kafka", feature = "mysql", feature = "redis"))]
pub(super) fn text_or_bytes(bytes: Vec<u8>) -> Value {
    String::from_utf8(bytes).map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text)
}

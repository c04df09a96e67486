//! Exact decimals in SQLite.
//!
//! Every number has one stored form, so that SQLite's own equality, grouping and indexes are exact:
//! an INTEGER if it is one, else a REAL if it is that REAL's shortest spelling, else a *wide*
//! number, which is a tagged BLOB. Wide numbers sort among themselves; to sort them among the
//! others, all are given that form by [`sort_key`].

use bigdecimal::{BigDecimal, ToPrimitive, Zero};
use ordeal_core::Value;
use rusqlite::types::{Value as Stored, ValueRef};

const TAG: &[u8] = b"\0\xffordeal#";
/// A double tells apart all decimals of this many digits.
const DOUBLE_DIGITS: usize = 15;
/// Bounds the memory that `1e999999999` or repeated multiplication can take.
pub(super) const MOST_DIGITS: u64 = 10_000;

// The first byte of a sort key, in numeric order.
const MINUS_INFINITY: u8 = 0;
const NEGATIVE: u8 = 1;
const ZERO: u8 = 2;
const POSITIVE: u8 = 3;
const INFINITY: u8 = 4;

/// Passes a cell to `then` in the form that it is stored in.
pub(crate) fn with_sqlite<T>(value: &Value, then: impl FnOnce(ValueRef<'_>) -> T) -> T {
    let number = match value {
        Value::Null => Stored::Null,
        Value::Bool(flag) => Stored::Integer((*flag).into()),
        Value::Integer(whole) => Stored::Integer(*whole),
        Value::Real(real) if real.is_nan() => Stored::Null,
        Value::Real(real) if real.fract() != 0.0 => Stored::Real(*real),
        Value::Real(real) => parse(&real.to_string()).unwrap_or(Stored::Real(*real)),
        Value::Decimal(text) => match (parse(text), text.as_str()) {
            (Some(number), _) => number,
            (None, "NaN") => Stored::Null,
            (None, "Infinity") => Stored::Real(f64::INFINITY),
            (None, "-Infinity") => Stored::Real(f64::NEG_INFINITY),
            (None, _) => Stored::Text(text.clone()),
        },
        Value::Text(text) | Value::Json(text) => return then(ValueRef::Text(text.as_bytes())),
        Value::Bytes(bytes) => return then(ValueRef::Blob(bytes)),
    };
    then((&number).into())
}

/// The cell that a stored value stands for.
pub(crate) fn from_sqlite(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(whole) => Value::Integer(whole),
        ValueRef::Real(real) if real.is_finite() => Value::Decimal(real.to_string()),
        ValueRef::Real(real) => Value::Real(real),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => match decode(bytes) {
            Some(wide) => Value::Decimal(wide.to_plain_string()),
            None => Value::Bytes(bytes.to_vec()),
        },
    }
}

/// The stored form of the number that a text spells.
pub(super) fn parse(text: &str) -> Option<Stored> {
    if let Ok(whole) = text.parse() {
        return Some(Stored::Integer(whole));
    }
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte)) {
        return None;
    }
    if text.len() <= DOUBLE_DIGITS && !text.contains(['e', 'E']) {
        let real: f64 = text.parse().ok()?;
        return Some(if real.fract() == 0.0 { Stored::Integer(real as i64) } else { Stored::Real(real) });
    }
    if text.len() as u64 > MOST_DIGITS {
        return None;
    }
    store(&text.parse().ok()?)
}

/// The stored form of a number, unless it has more than [`MOST_DIGITS`].
pub(super) fn store(number: &BigDecimal) -> Option<Stored> {
    if number.digits().max(number.fractional_digit_count().unsigned_abs()) > MOST_DIGITS {
        return None;
    }
    if let Some(whole) = number.is_integer().then(|| number.to_i64()).flatten() {
        return Some(Stored::Integer(whole));
    }
    let real: f64 = number.to_scientific_notation().parse().ok()?;
    let fits = exact(ValueRef::Real(real)).is_some_and(|spelt| spelt == *number);
    Some(if fits { Stored::Real(real) } else { Stored::Blob(encode(number)) })
}

/// The finite number that a stored value stands for.
pub(super) fn exact(value: ValueRef<'_>) -> Option<BigDecimal> {
    match value {
        ValueRef::Integer(whole) => Some(whole.into()),
        ValueRef::Real(real) if real.is_finite() => real.to_string().parse().ok(),
        ValueRef::Blob(bytes) => decode(bytes),
        _ => None,
    }
}

pub(super) fn is_wide(bytes: &[u8]) -> bool {
    bytes.starts_with(TAG)
}

/// Bytes that sort as the number does. `None` for what is no number.
pub(super) fn sort_key(value: ValueRef<'_>) -> Option<Vec<u8>> {
    match value {
        ValueRef::Real(f64::INFINITY) => Some([TAG, &[INFINITY]].concat()),
        ValueRef::Real(f64::NEG_INFINITY) => Some([TAG, &[MINUS_INFINITY]].concat()),
        _ => exact(value).map(|number| encode(&number)),
    }
}

/// Undoes [`sort_key`].
pub(super) fn from_sort_key(key: &[u8]) -> Option<Stored> {
    match key.strip_prefix(TAG)? {
        [INFINITY] => Some(Stored::Real(f64::INFINITY)),
        [MINUS_INFINITY] => Some(Stored::Real(f64::NEG_INFINITY)),
        _ => store(&decode(key)?),
    }
}

/// Sign, magnitude, digits and an end mark; all but the sign are inverted below zero.
fn encode(number: &BigDecimal) -> Vec<u8> {
    if number.is_zero() {
        return [TAG, &[ZERO]].concat();
    }
    let (digits, scale) = number.as_bigint_and_scale();
    let digits = digits.magnitude().to_string();
    let magnitude = (digits.len() as i64 - scale).cast_unsigned() ^ (1 << 63);
    let (sign, mask) = if *number < BigDecimal::zero() { (NEGATIVE, 0xff) } else { (POSITIVE, 0) };
    let body = magnitude.to_be_bytes().into_iter().chain(digits.trim_end_matches('0').bytes()).chain([0]);
    TAG.iter().copied().chain([sign]).chain(body.map(|byte| byte ^ mask)).collect()
}

fn decode(bytes: &[u8]) -> Option<BigDecimal> {
    let (sign, mask, body) = match bytes.strip_prefix(TAG)? {
        [ZERO] => return Some(BigDecimal::zero()),
        [NEGATIVE, body @ .., _] => ("-", 0xff, body),
        [POSITIVE, body @ .., _] => ("", 0, body),
        _ => return None,
    };
    let body: Vec<u8> = body.iter().map(|byte| byte ^ mask).collect();
    let (magnitude, digits) = body.split_first_chunk()?;
    let magnitude = (u64::from_be_bytes(*magnitude) ^ (1 << 63)).cast_signed();
    if magnitude.unsigned_abs() > 2 * MOST_DIGITS {
        return None;
    }
    format!("{sign}0.{}e{magnitude}", str::from_utf8(digits).ok()?).parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const DECIMAL: &str = "-?[0129]{1,22}(\\.[0159]{1,20})?";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn stored_numbers_keep_their_value_and_order(a in DECIMAL, b in DECIMAL) {
            let (exact_a, exact_b): (BigDecimal, BigDecimal) = (a.parse().unwrap(), b.parse().unwrap());
            let (stored_a, stored_b) = (parse(&a).unwrap(), parse(&b).unwrap());
            let key = |stored: &Stored| sort_key(stored.into()).unwrap();

            prop_assert_eq!(exact((&stored_a).into()), Some(exact_a.clone()));
            prop_assert_eq!(key(&stored_a).cmp(&key(&stored_b)), exact_a.cmp(&exact_b));
            prop_assert_eq!(from_sort_key(&key(&stored_a)), Some(stored_a.clone()));
            let padded = if a.contains('.') { format!("{a}0000000000000000") } else { format!("{a}.00") };
            prop_assert_eq!(parse(&padded), Some(stored_a));
        }
    }
}

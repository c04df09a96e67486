//! The functions that rewritten queries call. Users cannot name them.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use parking_lot::Mutex;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::{Value as Stored, ValueRef};
use rusqlite::{Connection, Error, Result};

use super::kinds::Kinds;
use super::number::{self, MOST_DIGITS};
use crate::words::literal;

/// Begins the name of every function here.
pub(super) const PREFIX: &str = "ordeal_";
/// Begins an error that the query is to blame for. SQLite carries nothing but the message.
pub(super) const REFUSED: &str = "refused: ";
pub(super) const CAST_HELP: &str = "convert one side, with cast(x as text) or cast(x as numeric)";
/// The significant digits of a quotient.
const QUOTIENT_DIGITS: NonZeroU64 = NonZeroU64::new(50).expect("it is not zero");

/// For each place in the running query that matches values with each other, a number and a text
/// that spells a number, if it has met them.
pub(super) type Sites = Arc<Mutex<HashMap<i64, [Option<String>; 2]>>>;

type Scalar = fn(&Context<'_>) -> Result<Stored>;

const SCALARS: [(&str, i32, Scalar); 16] = [
    ("add", 2, |args| arithmetic(args, i64::checked_add, |a, b| Some(a + b))),
    ("subtract", 2, |args| arithmetic(args, i64::checked_sub, |a, b| Some(a - b))),
    ("multiply", 2, |args| arithmetic(args, i64::checked_mul, |a, b| Some(a * b))),
    ("divide", 2, |args| arithmetic(args, |_, _| None, quotient)),
    ("remainder", 2, |args| arithmetic(args, i64::checked_rem, |a, b| (!b.is_zero()).then(|| a % b))),
    ("abs", 1, |args| result(operand(args.get_raw(0))?.map(|number| number.abs()))),
    ("round", 2, round),
    ("number", 1, |args| result(converted(args.get_raw(0))?)),
    ("integer", 1, |args| {
        result(converted(args.get_raw(0))?.map(|number| number.with_scale_round(0, RoundingMode::Down)))
    }),
    ("text", 1, |args| spelt(args.get_raw(0))),
    ("narrow", 1, |args| match args.get_raw(0) {
        wide @ ValueRef::Blob(_) => spelt(wide),
        other => Ok(owned(other)),
    }),
    ("sort_key", 1, |args| {
        Ok(number::sort_key(args.get_raw(0)).map_or_else(|| owned(args.get_raw(0)), Stored::Blob))
    }),
    ("from_sort_key", 1, |args| {
        let number = args.get_raw(0).as_blob().ok().and_then(number::from_sort_key);
        Ok(number.unwrap_or_else(|| owned(args.get_raw(0))))
    }),
    ("sum_list", 1, sum_list),
    ("comparable", 3, comparable),
    ("no_clock", 1, |args| match args.get_raw(0).as_str() {
        Ok(text) if reads_clock(text) => Err(refuse(&format!("'{text}' depends on this machine's clock"))),
        _ => Ok(owned(args.get_raw(0))),
    }),
];

pub(super) fn register(connection: &Connection, sites: Sites) -> Result<()> {
    let pure = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    for (name, arity, function) in SCALARS {
        let name = format!("{PREFIX}{name}");
        connection.create_scalar_function(name.as_str(), arity, pure, move |args| function(args))?;
    }
    connection.create_aggregate_function("ordeal_sum", 1, pure, Sum)?;
    connection.create_scalar_function("ordeal_uniform", 3, pure, move |args| uniform(args, &sites))
}

/// Whether an argument makes a date function depend on the time or the time zone.
pub(super) fn reads_clock(argument: &str) -> bool {
    ["now", "localtime", "utc"].iter().any(|word| argument.trim().eq_ignore_ascii_case(word))
}

fn refuse(why: &str) -> Error {
    Error::UserFunctionError(format!("{REFUSED}{why}").into())
}

fn shown(value: ValueRef<'_>) -> String {
    literal(&number::from_sqlite(value))
}

fn owned(value: ValueRef<'_>) -> Stored {
    match value {
        ValueRef::Null => Stored::Null,
        ValueRef::Integer(whole) => Stored::Integer(whole),
        ValueRef::Real(real) => Stored::Real(real),
        ValueRef::Text(text) => Stored::Text(String::from_utf8_lossy(text).into_owned()),
        ValueRef::Blob(bytes) => Stored::Blob(bytes.to_vec()),
    }
}

/// A number in plain notation, and anything else as it is.
fn spelt(value: ValueRef<'_>) -> Result<Stored> {
    Ok(number::exact(value).map_or_else(|| owned(value), |number| Stored::Text(number.to_plain_string())))
}

/// SQLite would take any other value for zero.
fn operand(value: ValueRef<'_>) -> Result<Option<BigDecimal>> {
    match (value, number::exact(value)) {
        (ValueRef::Null, _) => Ok(None),
        (_, Some(number)) => Ok(Some(number)),
        (_, None) => Err(refuse(&format!(
            "{} is used as a number, but is not one; convert text with cast(x as numeric)",
            shown(value)
        ))),
    }
}

fn converted(value: ValueRef<'_>) -> Result<Option<BigDecimal>> {
    let Ok(text) = value.as_str() else { return operand(value) };
    let number = number::parse(text.trim())
        .ok_or_else(|| refuse(&format!("{} cannot be cast to a number", shown(value))))?;
    operand((&number).into())
}

fn result(number: Option<BigDecimal>) -> Result<Stored> {
    let Some(number) = number else { return Ok(Stored::Null) };
    number::store(&number).ok_or_else(|| refuse(&format!("a number has more than {MOST_DIGITS} digits")))
}

fn arithmetic(
    args: &Context<'_>,
    on_integers: fn(i64, i64) -> Option<i64>,
    on_decimals: fn(BigDecimal, BigDecimal) -> Option<BigDecimal>,
) -> Result<Stored> {
    if let (ValueRef::Integer(a), ValueRef::Integer(b)) = (args.get_raw(0), args.get_raw(1))
        && let Some(whole) = on_integers(a, b)
    {
        return Ok(Stored::Integer(whole));
    }
    let operands = operand(args.get_raw(0))?.zip(operand(args.get_raw(1))?);
    result(operands.and_then(|(a, b)| on_decimals(a, b)))
}

fn quotient(a: BigDecimal, b: BigDecimal) -> Option<BigDecimal> {
    (!b.is_zero()).then(|| (a / b).with_precision_round(QUOTIENT_DIGITS, RoundingMode::HalfEven).normalized())
}

fn round(args: &Context<'_>) -> Result<Stored> {
    let places = args.get::<Option<i64>>(1)?.map(|places| places.clamp(0, MOST_DIGITS.cast_signed() / 2));
    let operands = operand(args.get_raw(0))?.zip(places);
    result(operands.map(|(number, places)| number.with_scale_round(places, RoundingMode::HalfUp)))
}

/// The sum of numbers that `group_concat` joined, which is how a sum over a window stays exact.
fn sum_list(args: &Context<'_>) -> Result<Stored> {
    let Ok(list) = args.get_raw(0).as_str() else { return Ok(Stored::Null) };
    result(list.split(',').map(|number| number.parse::<BigDecimal>().ok()).sum())
}

/// `(value, other, comparison)`: the value, if it is of the other's sort.
fn comparable(args: &Context<'_>) -> Result<Stored> {
    let (value, other) = (args.get_raw(0), Kinds::of_stored(args.get_raw(1)));
    let kinds = Kinds::of_stored(value);
    if !(kinds | other).is_mixed() {
        return Ok(owned(value));
    }
    let comparison: String = args.get(2)?;
    let (this, that) = (kinds.example().0, other.example().0);
    Err(refuse(&format!("`{comparison}` compares {this} ({}) with {that}; {CAST_HELP}", shown(value))))
}

/// `(value, site, comparison)`: the value, unless the site has now met both a number and a text
/// that spells one. Grouping would keep 7 and '7' apart without a word.
fn uniform(args: &Context<'_>, sites: &Sites) -> Result<Stored> {
    let value = args.get_raw(0);
    let slot = match value.as_str() {
        Ok(text) => number::parse(text).map(|_| 0),
        Err(_) => Kinds::of_stored(value).contains(Kinds::NUMBER).then_some(1),
    };
    if let Some(slot) = slot {
        let mut sites = sites.lock();
        let met = sites.entry(args.get(1)?).or_default();
        met[slot].get_or_insert_with(|| shown(value));
        if let [Some(text), Some(number)] = met {
            let comparison: String = args.get(2)?;
            return Err(refuse(&format!(
                "`{comparison}` compares text ({text}) with a number ({number}); {CAST_HELP}"
            )));
        }
    }
    Ok(owned(value))
}

struct Sum;

#[derive(Default)]
struct Total {
    integers: i128,
    decimals: BigDecimal,
    any: bool,
}

impl Aggregate<Total, Stored> for Sum {
    fn init(&self, _: &mut Context<'_>) -> Result<Total> {
        Ok(Total::default())
    }

    fn step(&self, args: &mut Context<'_>, total: &mut Total) -> Result<()> {
        match args.get_raw(0) {
            ValueRef::Null => return Ok(()),
            ValueRef::Integer(whole) => total.integers += i128::from(whole),
            other => total.decimals += operand(other)?.unwrap_or_default(),
        }
        total.any = true;
        Ok(())
    }

    fn finalize(&self, _: &mut Context<'_>, total: Option<Total>) -> Result<Stored> {
        let Some(total) = total.filter(|total| total.any) else { return Ok(Stored::Null) };
        match i64::try_from(total.integers) {
            Ok(whole) if total.decimals.is_zero() => Ok(Stored::Integer(whole)),
            _ => result(Some(total.decimals + BigDecimal::from(total.integers))),
        }
    }
}

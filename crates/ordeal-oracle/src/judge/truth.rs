//! Which mismatches are failures. Under a fault errors are allowed, but answers must be true.

use ordeal_core::config::{Check, Operation, Selector};
use ordeal_core::template::{Bindings, Template};
use ordeal_trace::Exchange;
use serde_json::Value as Json;

use super::answer::{Document, Mismatch, same, unanswered};
use super::success::lacking;
use crate::values::Environment;

/// What one answer says of one check.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ruling {
    Held,
    /// The app said that it could not answer, at a time when that is allowed.
    Error(Mismatch),
    /// The answer may well be true, so nothing follows from it.
    Excused(&'static str),
    /// It depends on what the app answers when the write in doubt is left out.
    NeedsControl(Mismatch),
    Wrong(Mismatch),
}

pub(super) const TOO_LONG: &str = "the body is longer than the limit, or nested deeper";
pub(super) const ROUNDED: &str = "the number has over 17 digits, which cannot be compared; send it as text";
const IN_DOUBT: &str = "an earlier write was not acknowledged, so the right answer is not known";

/// What was true when a request was sent.
#[derive(Debug, Default)]
pub(super) struct Circumstances {
    /// A fault has been injected since the app was fresh, or it is still warming up.
    pub(super) errors_allowed: bool,
    /// This is the retry of a write that may have been applied already.
    pub(super) repeated: bool,
    /// How many earlier writes of this pass were not acknowledged.
    pub(super) doubtful_writes: usize,
    /// Some earlier write of this pass was.
    pub(super) acknowledged: bool,
    /// Other passes can change the answer, since the request names nothing of this pass alone.
    pub(super) shared: bool,
    /// Other clients are running.
    pub(super) concurrent: bool,
    /// What the same request was last answered, if the write in doubt is the only one since.
    pub(super) old_answer: Option<ordeal_trace::Answer>,
    /// What writes with an unknown outcome have sent, any of which may still land.
    pub(super) values_in_doubt: Vec<Json>,
}

/// One ruling for each of the operation's checks.
pub(super) fn rule(
    operation: &Operation,
    exchange: &Exchange,
    environment: &Environment,
    now: &Circumstances,
) -> Vec<Ruling> {
    let for_all = |first: Ruling, rest: Ruling| {
        [first].into_iter().chain(std::iter::repeat(rest)).take(operation.checks.len()).collect()
    };
    let Some(answer) = exchange.reply.answer() else {
        let mismatch = unanswered(operation, &exchange.reply);
        let first = if now.errors_allowed { Ruling::Error(mismatch) } else { Ruling::Wrong(mismatch) };
        return for_all(first, Ruling::Excused("there was no answer"));
    };
    let document = Document::new(answer);
    let compare = |check| document.compare(check, &exchange.values, environment);
    let no_success = || lacking(operation, &document, &exchange.values, environment);
    // A page with an error on it may well be a 200, where `success` asks for a redirect.
    let is_error =
        |it: &Mismatch| it.kind == "status" && operation.success.is_some() && no_success().is_some();
    let status = operation.checks.first().and_then(compare);
    let status = status.map(|it| if is_error(&it) { Mismatch { kind: "error", ..it } } else { it });
    let status = status.or_else(|| no_success().map(|expected| document.no_success(expected)));
    let status = status.map_or(Ruling::Held, |mismatch| rule_status(operation, mismatch, now));
    if !matches!(status, Ruling::Held | Ruling::Wrong(_)) {
        return for_all(status, Ruling::Excused("the status was not the expected one"));
    }
    let is_cut = |check: &Check| match check {
        Check::Equals(Selector::Header(_), _) => false,
        Check::Equals(Selector::Json(_), _) => answer.truncated || document.is_too_deep(),
        _ => answer.truncated,
    };
    let rest = operation.checks.iter().skip(1).map(|check| match compare(check) {
        _ if is_cut(check) => Ruling::Excused(TOO_LONG),
        None => match check {
            Check::Equals(selector @ Selector::Json(_), _) if document.finds_rounded_number(selector) => {
                Ruling::Excused(ROUNDED)
            }
            _ => Ruling::Held,
        },
        Some(mismatch) if status != Ruling::Held => Ruling::Wrong(mismatch),
        Some(mismatch) => rule_value(operation, check, mismatch, now),
    });
    [status.clone()].into_iter().chain(rest).collect()
}

fn rule_status(operation: &Operation, mismatch: Mismatch, now: &Circumstances) -> Ruling {
    let status = mismatch.found.as_ref().and_then(Json::as_i64).unwrap_or_default();
    // A 404 to `PUT /orders/{id}` denies that the order exists. One to `POST /orders` comes from a proxy.
    let denies = mismatch.kind == "absent" && (operation.read_only || !operation.inputs().is_empty());
    let is_error = mismatch.kind != "status" && !denies;
    let is_refusal = (400..500).contains(&status) || !operation.action.is_http();
    if is_error && now.errors_allowed && !(is_refusal && now.doubtful_writes > 0) {
        return Ruling::Error(mismatch);
    }
    if now.repeated {
        return Ruling::Excused("the write was sent again and may have been applied the first time");
    }
    if now.concurrent && now.shared {
        return Ruling::Excused("another client may have changed the answer");
    }
    if now.doubtful_writes == 0 {
        return Ruling::Wrong(mismatch);
    }
    if !denies || !is_decidable(operation, now) {
        return Ruling::Excused(IN_DOUBT);
    }
    match &now.old_answer {
        Some(old) if now.shared && old.status < 400 => Ruling::Wrong(mismatch),
        _ if now.acknowledged && !now.shared => Ruling::NeedsControl(mismatch),
        _ => Ruling::Excused(IN_DOUBT),
    }
}

fn rule_value(operation: &Operation, check: &Check, mismatch: Mismatch, now: &Circumstances) -> Ruling {
    let is_among = |values: &[Json]| {
        mismatch.found.as_ref().is_some_and(|it| values.iter().any(|value| same(value, it)))
    };
    if now.shared && (now.concurrent || is_among(&now.values_in_doubt)) {
        return Ruling::Excused("another write may have changed the answer");
    }
    if now.doubtful_writes == 0 {
        return Ruling::Wrong(mismatch);
    }
    if !is_decidable(operation, now) {
        return Ruling::Excused(IN_DOUBT);
    }
    if !now.shared {
        let could_be_wrong = now.acknowledged || is_written_value(check, &mismatch);
        return if could_be_wrong { Ruling::NeedsControl(mismatch) } else { Ruling::Excused(IN_DOUBT) };
    }
    match (check, &now.old_answer) {
        (Check::Equals(selector, _), Some(old))
            if is_written_value(check, &mismatch) && !is_among(&Document::new(old).select(selector)) =>
        {
            Ruling::Wrong(mismatch)
        }
        _ => Ruling::Excused(IN_DOUBT),
    }
}

/// With several writes in doubt, or a value that changes in its own time, any mixture may be true.
fn is_decidable(operation: &Operation, now: &Circumstances) -> bool {
    now.doubtful_writes == 1 && operation.within.is_none() && !now.concurrent
}

/// Whether a check expects a value that was sent, and found another. An order may be "packed" on its way to
/// "shipped", but a quantity that was sent as 3 is never 2 on the way.
fn is_written_value(check: &Check, mismatch: &Mismatch) -> bool {
    check.templates().into_iter().flat_map(Template::variables).next().is_some()
        && mismatch.found.as_ref().is_some_and(|found| !found.is_null())
}

/// Decides a [`Ruling::NeedsControl`] from the same step in a pass without the write in doubt.
pub(super) fn resolve(
    operation: &Operation,
    check: &Check,
    mismatch: &Mismatch,
    values: &Bindings,
    control: Option<&Exchange>,
    environment: &Environment,
) -> Ruling {
    let Some((control, answer)) = control.and_then(|control| Some((control, control.reply.answer()?))) else {
        return Ruling::Excused(IN_DOUBT);
    };
    let document = Document::new(answer);
    let compare = |check| document.compare(check, &control.values, environment);
    let is_wrong = match (operation.checks.first().and_then(compare), compare(check)) {
        // The check holds with the write and without it.
        (None, None) => true,
        (Some(status), _) => {
            status.kind == "absent" && mismatch.kind != "absent" && is_written_value(check, mismatch)
        }
        (None, Some(old)) => {
            is_written_value(check, mismatch)
                && !could_be_old(mismatch, values, old.found.as_ref(), &control.values)
        }
    };
    if is_wrong {
        Ruling::Wrong(mismatch.clone())
    } else {
        Ruling::Excused("it is the value from before the write in doubt")
    }
}

/// The control used other values, so its answer is compared name by name.
fn could_be_old(mismatch: &Mismatch, values: &Bindings, old: Option<&Json>, old_values: &Bindings) -> bool {
    const LONGEST_DEFAULT: usize = 8;
    let (Some(found), Some(old)) = (&mismatch.found, old) else { return false };
    let mut names = old_values.iter().filter(|(_, value)| same(value, old)).map(|(name, _)| name).peekable();
    let is_default = old.as_f64() == Some(0.0)
        || old.is_boolean()
        || old.is_null()
        || old.to_string().len() <= 2 && !old.is_number();
    let is_predictable =
        names.peek().is_some() || is_default || old.as_str().is_some_and(|it| it.len() < LONGEST_DEFAULT);
    !is_predictable
        || same(found, old)
        || names.any(|name| values.get(name).is_some_and(|value| same(value, found)))
}

//! What PostgreSQL and MySQL share: naming statements and following transactions.

mod changes;
mod emptiness;
mod fingerprint;
mod lexer;
mod name;
mod query;
mod statement;
#[cfg(test)]
mod tests;
mod transaction;

pub(super) use emptiness::{Answers, Asked, Rows, is_zero};
pub(super) use lexer::{Dialect, Syntax};
pub(super) use statement::{Kind, Statement};
pub(super) use transaction::{Change, Described, Role, Transaction};

use super::CannotTamper;
use super::framer::Stop;

/// How much memory a connection's prepared statements may take.
pub(super) const MAX_PREPARED: usize = 16 * 1024 * 1024;
pub(super) const TOO_MANY_PREPARED: Stop = Stop::Opaque("its prepared statements took more than 16 MiB");

pub(super) const CANNOT_UNDO: CannotTamper =
    CannotTamper("the request defines, uploads, or mixes writes with transaction control");
pub(super) const CANNOT_FAIL: CannotTamper =
    CannotTamper("a rollback fails only together with its connection");
pub(super) const CANNOT_REPEAT: CannotTamper =
    CannotTamper("only a whole transaction can be repeated, at its commit, from up to 64 KiB of statements");

//! Follows a connection's transaction, so that a commit can be named by what it changed.

use super::changes::Changes;
use super::{Asked, Dialect, Kind, Statement};
use crate::protocol::digest::Digest;
use crate::protocol::framer::{LOOK_AHEAD, NOT_A_WRITE, TOO_LONG};
use crate::protocol::shape::add_part;
use crate::protocol::{Call, CannotTamper, Effect};

const NOT_ALONE: CannotTamper = CannotTamper(
    "only a single autocommit statement can be delivered twice; a transaction is retried by the application's code",
);

/// What a request does to the transaction, which decides how it can be tampered with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::protocol) enum Role {
    /// It is a transaction by itself.
    Alone,
    /// It leaves an open transaction open.
    Inside,
    /// It does nothing but commit.
    Commit,
    /// Anything else, including what cannot be rolled back.
    Mixed,
}

/// A change that is taken back if its statement turns out to have touched no rows.
pub(in crate::protocol) struct Change {
    transaction: u64,
    name: usize,
    fingerprint: usize,
}

pub(in crate::protocol) struct Described {
    pub(super) name: String,
    pub(super) variant: Option<Digest>,
    cannot_duplicate: Option<CannotTamper>,
    pub(in crate::protocol) effect: Effect,
    pub(in crate::protocol) role: Role,
    pub(in crate::protocol) rolls_back: bool,
    /// A conflict with another transaction could fail it, and the client would then retry its own.
    pub(in crate::protocol) can_conflict: bool,
    pub(in crate::protocol) asked: Asked,
    pub(in crate::protocol) change: Option<Change>,
    /// The writes that this request commits, as given to [`Transaction::record`], if all are known.
    pub(in crate::protocol) journal: Option<Vec<Vec<u8>>>,
}

impl Described {
    pub(in crate::protocol) fn apply_to(&mut self, call: &mut Call) {
        call.name = std::mem::take(&mut self.name);
        call.variant = self.variant.map(Digest::hex);
        (call.effect, call.cannot_duplicate) = (self.effect, self.cannot_duplicate);
    }
}

/// What the commits in one request made last.
#[derive(Default)]
struct Committed {
    names: Vec<String>,
    fingerprints: Vec<Option<Digest>>,
}

/// Goes by the statements, since a client need not wait for replies, and is corrected by the server.
#[derive(Default)]
pub(in crate::protocol) struct Transaction {
    open: bool,
    /// MySQL with autocommit off, where one transaction starts as the last ends.
    manual: bool,
    /// MySQL holds the locks of a `LOCK TABLES`, which outlast transactions.
    locked: bool,
    /// How many have ended.
    serial: u64,
    /// Of the statements that write.
    names: Changes<String>,
    /// Of those that may.
    fingerprints: Changes<Option<Digest>>,
    journal: Vec<Vec<u8>>,
    journal_len: usize,
}

impl Transaction {
    /// Follows one request. `completes` is false for the early parts of a PostgreSQL pipeline, which
    /// even outside a transaction block last only if the `Sync` that follows succeeds.
    pub(in crate::protocol) fn describe(
        &mut self,
        statements: &[Statement],
        dialect: Dialect,
        completes: bool,
    ) -> Described {
        let (was_open, serial) = (self.open, self.serial);
        let (carried, was_pending) = (!self.names.is_empty(), !self.fingerprints.is_empty());
        let (mut committed, mut journal, mut change) = (Committed::default(), None, None);
        let mut names_commit = false;
        for statement in statements {
            let commits = match statement.kind {
                Kind::Commit | Kind::CommitAndChain => true,
                _ if dialect != Dialect::Mysql || !self.open => false,
                Kind::Begin | Kind::Define | Kind::LockTables => true,
                Kind::Autocommit => self.manual,
                Kind::UnlockTables => self.locked,
                _ => false,
            };
            if statement.may_write() {
                change = self.note(statement).filter(|_| statement.kind == Kind::Rows);
            }
            if commits {
                names_commit |= statement.kind != Kind::Define || carried;
                journal = self.commit(&mut committed);
            }
            match statement.kind {
                Kind::Begin => (self.open, self.locked) = (true, false),
                Kind::CommitAndChain => self.open = true,
                Kind::LockTables => self.locked = true,
                Kind::UnlockTables => self.locked = false,
                Kind::Rollback => self.end(),
                Kind::Autocommit if self.manual => (self.open, self.manual) = (false, false),
                _ => {}
            }
        }
        if completes && !self.open {
            names_commit |= carried;
            journal = journal.or(self.commit(&mut committed));
        }

        let any = |test: fn(&Statement) -> bool| statements.iter().any(test);
        let writes = !committed.fingerprints.is_empty();
        let effect = if writes { Effect::Write } else { self.effect_without_commit(statements) };
        let role = match statements {
            [only] if only.kind == Kind::Commit => Role::Commit,
            _ if !completes || !statements.iter().all(is_plain) => Role::Mixed,
            _ if was_open => Role::Inside,
            _ => Role::Alone,
        };
        let name = if names_commit && !committed.names.is_empty() {
            format!("COMMIT[{}]", committed.names.join(", "))
        } else if statements.is_empty() && writes {
            "COMMIT".to_owned()
        } else {
            name(statements)
        };
        let own = || statements.iter().filter(|statement| !statement.is_incidental());
        let is_commit = any(is_commit) || writes && was_pending;
        let variant = if is_commit {
            Digest::of_set(committed.fingerprints.into_iter().flatten())
        } else {
            Digest::of_set(own().filter_map(|statement| statement.fingerprint))
        };
        let journal = journal.filter(|_| !self.open || role == Role::Commit);
        let cannot_duplicate = match effect {
            Effect::Read | Effect::Handshake => Some(NOT_A_WRITE),
            _ if role != Role::Alone || was_pending || own().count() != 1 => Some(NOT_ALONE),
            _ => journal.is_none().then_some(TOO_LONG),
        };
        // MySQL reads without locks, and a deadlock there undoes what a caught error would leave.
        let reads_conflict = dialect == Dialect::Postgres && any(|s| s.kind == Kind::Read);
        let is_inside = was_open || any(|s| s.kind == Kind::Begin);
        let asked = Asked {
            commits: is_commit.then_some(serial),
            continues: ((self.open || !completes) && !is_commit).then_some(self.serial),
            may_write: any(Statement::may_write),
            is_routine: own().next().is_none(),
            changes_rows: any(|s| matches!(s.kind, Kind::Rows | Kind::Upload)),
        };
        let alone = statements.iter().filter(|statement| statement.may_write()).count() == 1;
        Described {
            name,
            variant,
            cannot_duplicate,
            effect,
            role,
            rolls_back: any(|s| matches!(s.kind, Kind::Rollback | Kind::RollbackToSavepoint)),
            can_conflict: is_inside && (is_commit || asked.may_write || any(is_lock) || reads_conflict),
            asked,
            change: change.filter(|_| alone),
            journal,
        }
    }

    fn effect_without_commit(&self, statements: &[Statement]) -> Effect {
        let any = |test: fn(&Statement) -> bool| statements.iter().any(test);
        if any(|s| s.is_journalled() || s.kind == Kind::Begin) || self.open && any(is_lock) {
            Effect::InTransaction
        } else if any(|s| {
            is_commit(s)
                || matches!(s.kind, Kind::Read | Kind::Rollback | Kind::LockTables | Kind::UnlockTables)
        }) {
            Effect::Read
        } else {
            Effect::Handshake
        }
    }

    /// Keeps a write in the form in which it can be sent again, or notes that there is no such form.
    /// Comes before [`describe`](Self::describe).
    pub(in crate::protocol) fn record(&mut self, request: Option<Vec<u8>>) {
        self.journal_len = self.journal_len.saturating_add(request.as_ref().map_or(usize::MAX, Vec::len));
        self.journal.extend(request.filter(|_| self.journal_len <= LOOK_AHEAD));
    }

    /// The writes recorded in the open transaction.
    pub(in crate::protocol) fn journal(&self) -> &[Vec<u8>] {
        &self.journal
    }

    /// Takes back a change that changed nothing, so that an idle poller's commits count as reads.
    pub(in crate::protocol) fn retract(&mut self, change: &Change) {
        if change.transaction == self.serial {
            self.names.retract(change.name);
            self.fingerprints.retract(change.fingerprint);
        }
    }

    /// Takes the server's word, when it has answered everything.
    pub(in crate::protocol) fn correct(&mut self, open: bool, manual: bool) {
        self.manual = manual;
        if open { self.open = true } else { self.end() }
    }

    /// Notes that the server has rolled back or committed.
    pub(in crate::protocol) fn end(&mut self) {
        let Self { manual, locked, serial, .. } = *self;
        *self = Self { open: manual, manual, locked, serial: serial + 1, ..Self::default() };
    }

    pub(in crate::protocol) fn is_open(&self) -> bool {
        self.open
    }

    fn note(&mut self, statement: &Statement) -> Option<Change> {
        let fingerprint = self.fingerprints.add(&statement.fingerprint);
        let name = statement.writes().then(|| self.names.add(&statement.name))?;
        Some(Change { transaction: self.serial, name, fingerprint })
    }

    fn commit(&mut self, committed: &mut Committed) -> Option<Vec<Vec<u8>>> {
        self.names.iter().for_each(|name| add_part(&mut committed.names, name));
        committed.fingerprints.extend(self.fingerprints.iter());
        let journal = std::mem::take(&mut self.journal);
        let complete = self.journal_len <= LOOK_AHEAD && !journal.is_empty();
        self.end();
        complete.then_some(journal)
    }
}

fn is_commit(statement: &Statement) -> bool {
    matches!(statement.kind, Kind::Commit | Kind::CommitAndChain)
}

fn is_lock(statement: &Statement) -> bool {
    statement.kind == Kind::LockTables
        || statement.kind == Kind::Read
            && (statement.name.ends_with(" FOR UPDATE") || statement.name == "LOCK")
}

fn is_plain(statement: &Statement) -> bool {
    matches!(statement.kind, Kind::Session | Kind::Read | Kind::Rows | Kind::Other)
}

/// Leaves out what a driver adds to some requests and not to others.
fn name(statements: &[Statement]) -> String {
    let mut parts = Vec::new();
    for statement in statements.iter().filter(|statement| !statement.is_incidental()) {
        add_part(&mut parts, &statement.name);
    }
    match statements.first() {
        Some(first) if parts.is_empty() => first.name.clone(),
        _ => parts.join("; "),
    }
}

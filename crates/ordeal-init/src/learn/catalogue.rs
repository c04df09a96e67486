//! What is known of the tables apart from their rows.

use std::collections::BTreeMap;

use crate::names::{is_among, is_incidental, singular};
use crate::probe::Form;

/// Even a request that makes one of these does not mean it to last.
const PASSING: &str =
    "log audit session cache analytic stat statistic metric token trace heartbeat search lock";

pub(super) struct Catalogue {
    pub(super) forms: BTreeMap<String, Form>,
    /// What the writes of the scenarios are about, such as `charge_session`.
    pub(super) subjects: Vec<String>,
}

impl Catalogue {
    pub(super) fn form(&self, table: &str) -> Form {
        self.forms.get(table).copied().unwrap_or_default()
    }

    /// A word such as `session` or `event` says nothing if it names what the clients come to make.
    pub(super) fn is_incidental(&self, table: &str) -> bool {
        let name: String = table.split('_').map(|word| format!("_{}_", singular(word))).collect();
        let subjects =
            self.subjects.iter().filter(|noun| !is_among(PASSING, noun) && !noun.ends_with("_log"));
        is_incidental(
            &subjects.fold(name, |name, noun| name.replace(&format!("_{}_", noun.replace('_', "__")), "")),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_clients_make_is_no_bookkeeping() {
        let subjects = ["charge_session", "event", "token"].map(str::to_owned).into();
        let catalogue = Catalogue { forms: BTreeMap::new(), subjects };
        let tables = "charge_sessions charge_session_logs sessions events event_tickets event_history tokens";
        let kept: Vec<&str> = tables.split(' ').filter(|it| !catalogue.is_incidental(it)).collect();
        assert_eq!(kept, ["charge_sessions", "events", "event_tickets"]);
    }
}

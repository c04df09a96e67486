//! Which parts of failures and results can hold a secret.

use ordeal_core::template::text_of;
use ordeal_core::{Failure, Finding, Owed, RunResult, Strength};
use ordeal_secrets::is_credential_field;

use super::{Redactor, replaced, whole_words};

impl Redactor {
    /// Masks everything in a failure that came from the app.
    pub fn failure(&self, failure: &mut Failure) {
        let Failure { property, summary, expected, actual, request, rows, keys, .. } = failure;
        // Its sentences quote these without their names, and a short one is not replaced everywhere.
        let is_secret = |name: &str, value: &str| {
            is_credential_field(name)
                || !self.is_public(value) && !self.is_in_config(value) && value.parse::<f64>().is_err()
        };
        let cells = rows.iter().flatten().map(|(name, value)| (name.as_str(), text_of(value)));
        let compared = [&*expected, &*actual].map(|it| (property.as_str(), it.trim_matches('"').to_owned()));
        let quoted = cells.chain(compared).filter(|(name, value)| is_secret(name, value));
        let quoted: Vec<_> =
            quoted.filter_map(|(_, value)| Some((*self.stand_ins.get(&value)?, value))).collect();
        for text in [summary, expected, actual].into_iter().chain(keys) {
            let parts =
                quoted.iter().flat_map(|(stand_in, it)| whole_words(text, it).map(|at| (at, *stand_in)));
            // A number or a name counts only as a value: in quotes, after `=`, or alone.
            let is_value = |(at, _): &(std::ops::Range<usize>, _)| {
                let before = &text[..at.start];
                before.trim_end().ends_with(['\'', '"', '='])
                    || at.len() == text.len()
                    || at.len() > 2 && !self.is_public(&text[at.clone()])
            };
            *text = self.mask(&replaced(text, parts.filter(is_value).collect()));
        }
        request.iter_mut().for_each(|request| self.text(&mut request.line));
        for row in rows {
            for value in row.values_mut() {
                let known = quoted.iter().find(|(_, secret)| value.as_str() == Some(secret));
                known.inspect(|(stand_in, _)| *value = stand_in.to_string().into());
            }
            self.fields(row);
        }
    }

    /// Masks everything in a result that came from the app.
    pub fn result(&self, result: &mut RunResult) {
        result.findings.iter_mut().chain(&mut result.unconfirmed).for_each(|finding| self.finding(finding));
        for cell in &mut result.coverage {
            self.fault(&mut cell.fault);
            self.texts(&mut cell.reason);
        }
        self.owed(&mut result.owed);
        for trial in &mut result.trials {
            self.texts(trial.sequence.iter_mut().chain([&mut trial.description]));
        }
        self.texts(result.blocked.iter_mut().flat_map(|it| [&mut it.destination, &mut it.allow]));
        self.texts(result.graph.iter_mut().flat_map(|edge| &mut edge.calls));
        self.texts(result.regressions.iter_mut().map(|verification| &mut verification.detail));
        self.texts(result.reasons.iter_mut().chain(&mut result.notes));
        if let Some(Strength { reasons, survivors, mutants, outside_scope, .. }) = &mut result.strength {
            self.texts(reasons.iter_mut().chain(outside_scope));
            for mutant in survivors.iter_mut().chain(mutants) {
                self.texts([&mut mutant.id, &mut mutant.description]);
                self.texts(mutant.detail.iter_mut().chain(&mut mutant.suggestion));
            }
        }
    }

    pub(super) fn owed(&self, work: &mut [Owed]) {
        work.iter_mut().for_each(|owed| self.texts(owed.reason.iter_mut().chain([&mut owed.point])));
    }

    fn finding(&self, finding: &mut Finding) {
        self.failure(&mut finding.failure);
        self.fault(&mut finding.fault);
        self.trials(finding.plan.trials_mut());
        // The name of the call is part of it.
        finding.id = finding.signature().id();
        finding.fired.iter_mut().for_each(|firing| self.firing(firing));
        self.texts(finding.sequence.iter_mut().chain([&mut finding.headline]));
        self.texts(finding.clients.iter_mut().flatten());
        for message in &mut finding.messages {
            self.texts(message.reply.iter_mut().chain([&mut message.text]));
        }
        self.texts(
            finding.story.entries.iter_mut().map(|entry| &mut entry.text).chain(&mut finding.story.keys),
        );
        for point in &mut finding.other_points {
            self.fault(&mut point.fault);
            self.text(&mut point.description);
        }
    }

    fn texts<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| self.text(text));
    }
}

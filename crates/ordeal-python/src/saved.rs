//! Saved traces, and the manifest that lists them.

use std::collections::HashSet;

use ordeal_core::{
    Config, Failure, Fault, FaultKind, Placement, Plan, PlannedFault, RECOVERS, Signature, Step, StepId,
    Target, Trial,
};
use ordeal_trace::Regression;
use serde_json::Value as Json;

use crate::digest::digest;
use crate::settings::Settings;
use crate::template::json_path;
use crate::{ImportError, Result, refuse};

const REDACTED: &str = "<redacted>";

/// One Compose regression of a manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The finding's id.
    pub id: String,
    /// Its trace, relative to the workspace.
    pub trace_file: String,
    trace_digest: Option<String>,
}

impl Record {
    /// Reads the text of its trace. One that was edited might pass without the fix, and is refused.
    pub fn trace(&self, text: &str) -> Result<SavedTrace> {
        let trace = SavedTrace::parse(text).unwrap_or_else(|| refuse("it is no Compose trace"))?;
        match digest(text) == self.trace_digest {
            true => Ok(trace),
            false => {
                refuse("it does not match `binding.trace_sha256` in the manifest; restore the two from Git")
            }
        }
    }
}

/// The Compose regressions in the text of a manifest. Its other records are tests for pytest.
pub fn records(manifest: &str) -> Result<Vec<Record>> {
    let manifest: Json =
        serde_json::from_str(manifest).or_else(|cause| refuse(format!("it is not JSON: {cause}")))?;
    let listed =
        manifest["regressions"].as_array().filter(|_| manifest["schema"] == "ordeal.regression-manifest/v1");
    let Some(listed) = listed else {
        return refuse("it is no manifest of the schema ordeal.regression-manifest/v1");
    };
    let record = |record: &Json| {
        let [id, trace_file] =
            ["finding_id", "trace_file"].map(|key| record[key].as_str().map(str::to_owned));
        let id = id
            .filter(|id| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)));
        let trace_digest = record["binding"]["trace_sha256"].as_str().map(str::to_owned);
        let record = id.zip(trace_file).map(|(id, trace_file)| Record { id, trace_file, trace_digest });
        record.ok_or_else(|| ImportError("a record lacks a usable `finding_id` or `trace_file`".to_owned()))
    };
    let records: Vec<Record> =
        listed.iter().filter(|it| it["runner"] == "compose").map(record).collect::<Result<_>>()?;
    let mut ids = HashSet::new();
    match records.iter().find(|record| !ids.insert(&record.id)) {
        Some(again) => refuse(format!("it lists {} twice; remove one of the two", again.id)),
        None => Ok(records),
    }
}

/// A trace of the Compose runner.
#[derive(Clone, Debug)]
pub struct SavedTrace {
    settings: Settings,
    trace: Json,
}

impl SavedTrace {
    /// Reads a trace, or what `--json` printed. `None` if the text is neither.
    pub fn parse(text: &str) -> Option<Result<Self>> {
        let mut document: Json = serde_json::from_str(text).ok()?;
        let trace =
            if document["schema"] == "ordeal.compose-run/v1" { document["trace"].take() } else { document };
        (trace["runner"] == "compose").then(|| {
            if trace["schema_version"] != 1 || !trace["actions"].is_array() {
                return refuse("it is no Compose trace of schema_version 1");
            }
            Ok(Self { settings: Settings::read(&trace["compose"])?, trace })
        })
    }

    /// The settings that it was made with. They come from the file, so trust them no more than that.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether some of those settings were blanked out when it was saved.
    pub fn is_redacted(&self) -> bool {
        self.trace["compose"].to_string().contains(REDACTED)
    }

    /// Whether a configuration has an operation for each request that it sends.
    pub fn fits(&self, config: &Config) -> bool {
        self.requests().all(|action| self.operation(action, config).is_ok())
    }

    fn requests(&self) -> impl Iterator<Item = &Json> {
        self.actions().iter().filter(|action| action["kind"] == "request")
    }

    fn actions(&self) -> &[Json] {
        self.trace["actions"].as_array().map_or(&[], Vec::as_slice)
    }

    fn operation<'c>(&self, action: &Json, config: &'c Config) -> Result<&'c ordeal_core::config::Operation> {
        let name = action["name"].as_str().unwrap_or_default();
        let operation = self.settings.operation(name).and_then(|name| config.operation(name));
        operation.ok_or_else(|| {
            ImportError(format!("it sends the request `{name}`, which {} lacks", config.source().name))
        })
    }

    /// Its actions as a plan, in which every value is captured anew, and the failure that it ended in.
    pub fn plan(&self, config: &Config) -> Result<(Plan, Option<Signature>)> {
        let Some(scenario) = config.scenarios().first() else {
            return refuse("the configuration has no scenario");
        };
        let (mut steps, mut faults) = (Vec::new(), Vec::new());
        let mut pending: Option<Fault> = None;
        let mut add = |operation: &ordeal_core::config::Operation, fault: Option<Fault>| {
            let id = StepId(steps.len() as u32 + 1);
            steps.push(Step::new(config, id, &operation.name));
            faults.extend(fault.map(|fault| PlannedFault::new(fault, id, Placement::Before)));
        };
        for action in self.actions() {
            match (
                action["kind"].as_str(),
                FaultKind::from(action["name"].as_str().unwrap_or_default().to_owned()),
            ) {
                (Some("fault"), kind @ (FaultKind::Kill | FaultKind::Restart)) => {
                    pending = Some(Fault::on_service(
                        kind,
                        action["params"]["service"].as_str().unwrap_or_default(),
                    ));
                }
                (Some("fault"), kind @ (FaultKind::DelayResponse | FaultKind::CorruptResponse)) => {
                    pending = Some(Fault::new(kind, Target::Client));
                }
                (Some("fault"), kind) => return refuse(format!("it has the unknown fault `{kind}`")),
                // The request that met the fault is the first attempt of the step that follows.
                (Some("request"), _) if action["params"]["validate"] == false => {}
                (Some("request"), _) => {
                    let operation = self.operation(action, config)?;
                    // A write that a stopped service refused is not sent again by itself.
                    if !operation.read_only
                        && pending.as_ref().is_some_and(|fault| fault.target != Target::Client)
                    {
                        add(operation, pending.take());
                    }
                    add(operation, pending.take());
                }
                _ => {}
            }
        }
        // It may have ended while it waited for the app.
        let first = scenario.steps.first().and_then(|name| config.operation(name));
        if let Some(operation) = first.filter(|_| pending.is_some() || self.requests().next().is_none()) {
            add(operation, pending);
        }
        let trial = Trial::of(config, scenario, 0).with_steps(steps).with_faults(faults);
        let signature = self.trace["failure"].as_object().map(|_| self.signature(&trial, config));
        let plan = Plan::from(trial);
        plan.flaw().map_or(Ok((plan, signature)), refuse)
    }

    fn signature(&self, trial: &Trial, config: &Config) -> Signature {
        let failure = &self.trace["failure"];
        let (message, name) =
            (failure["message"].as_str().unwrap_or_default(), failure["action_name"].as_str());
        let operation = name.and_then(|name| config.operation(self.settings.operation(name)?));
        let is_error = message.rsplit_once("got ").is_some_and(|(_, status)| status.starts_with('5'));
        let own = operation.and_then(|operation| {
            let checks = operation.properties();
            match failure["kind"].as_str()? {
                "unexpected_json" => {
                    let path = message.rsplit_once(" '")?.1.trim_end_matches('\'');
                    checks
                        .into_iter()
                        .find(|check| *check == format!("{}.{}", *operation.name, json_path(path)))
                }
                "unexpected_status" if !is_error => checks.into_iter().next(),
                "invalid_json" if checks.len() > 1 => checks.into_iter().nth(1),
                _ if trial.faults().is_empty() => checks.into_iter().next(),
                _ => None,
            }
        });
        let (operation, fault) = match trial.faults().first() {
            Some(first) => (trial.anchor(first).to_owned(), first.fault.clone()),
            None => {
                (trial.steps().last().map(|step| step.operation.clone()).unwrap_or_default(), Fault::NONE)
            }
        };
        let failure = Failure::new(own.unwrap_or_else(|| RECOVERS.to_owned()), Signature::ANY_MISMATCH);
        Signature::new(&failure, &operation, &fault)
    }

    /// It as a regression. `definition` gives the digest of a property in `config`.
    pub fn regression(
        &self,
        id: &str,
        config: &Config,
        definition: impl Fn(&str) -> Option<String>,
    ) -> Result<Regression> {
        let (plan, Some(signature)) = self.plan(config)? else {
            return refuse("it holds no failure to guard against");
        };
        // Dropping or changing an expectation must not pass for a fix.
        let then = Config::parse(
            "the trace",
            &self.settings.write(Vec::new(), &|port| Some(("app".to_owned(), port)))?,
        );
        let is_kept = |old: &ordeal_core::config::Operation| {
            let now = config.operation(&old.name).map_or(&[][..], |now| &now.checks);
            !plan.operations().contains(old.name.as_str())
                || old.checks.iter().all(|check| {
                    now.contains(check) || check.templates().iter().any(|it| it.source() == REDACTED)
                })
        };
        let is_unchanged = then.ok().is_none_or(|then| then.operations().iter().all(is_kept));
        let definition = definition(&signature.property).filter(|_| is_unchanged).unwrap_or_default();
        let regression = Regression::new(id.to_owned(), signature, definition, plan);
        regression.flaw().map_or(Ok(regression), refuse)
    }
}

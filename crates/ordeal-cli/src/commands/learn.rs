//! `learn`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use ordeal_core::config::{Action, Runner};
use ordeal_core::{Config, Verdict};
use ordeal_engine::{Engine, Inspection, Progress, SECRETS_FILE};
use ordeal_faults::Outsider;
use ordeal_init::{Draft, LearnError, Learner};
use ordeal_secrets::is_credential_variable;
use serde_json::json;

use super::init;
use crate::arguments::Learn;
use crate::console::Console;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::runs::directory_of;
use crate::supervise;

/// Each takes a fresh app. In the last three, what still fails is left out.
const MOST_REHEARSALS: usize = 8;
const MOST_REPLAYS: usize = 4;

struct Session<'a> {
    /// Where the result goes.
    path: &'a Path,
    console: Console,
    learner: Learner,
}

impl From<LearnError> for Error {
    fn from(error: LearnError) -> Self {
        Self::Trouble(error.to_string())
    }
}

pub(super) async fn learn(path: &Path, console: Console, options: &Learn) -> Result {
    let har = options.har.as_deref().map(init::read).transpose()?;
    let existing = path.symlink_metadata().is_ok().then(|| ordeal_engine::Project::read(path)).transpose()?;
    let existing = existing.as_ref().map(ordeal_engine::Project::config);
    let target = if existing.is_some() { path.with_extension("learnt.toml") } else { path.to_owned() };
    if target.symlink_metadata().is_ok() {
        return Err(Error::Usage(format!(
            "{} exists, and is left as it is; remove it first",
            target.display()
        )));
    } else if existing.is_some_and(|config| config.runner() != Runner::Compose) {
        return Err(Error::Usage(format!(
            "`learn` needs a Compose project, and {} has none",
            path.display()
        )));
    }
    let named = existing
        .iter()
        .flat_map(|config| &config.app().compose)
        .map(|file| directory_of(path).join(&file.value));
    let files: Vec<PathBuf> = named.chain(options.compose.file.clone()).collect();
    let (files, services, _) = init::describe(path, &files).await?;
    let mut draft = Draft::new(files, &services, options.compose.wait);
    existing.iter().for_each(|config| draft.inherit(&config.source().text));

    let mut secrets = ordeal_engine::Project::kept_secrets(directory_of(path))?;
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    secrets.extend(variables.filter(|(name, _)| is_credential_variable(name)));
    let mut session = Session { path: &target, console, learner: Learner::new(draft, secrets) };
    session.record(options, har.as_deref()).await?;
    session.rehearse().await?;
    let project = session.replay().await?;
    let written = std::fs::File::create_new(&target)
        .and_then(|mut file| file.write_all(session.learner.to_string().as_bytes()));
    written.map_err(|error| Error::Trouble(format!("could not write {}: {error}", target.display())))?;
    Ok(session.report(&project, existing))
}

impl Session<'_> {
    fn say(&self, stage: &str) {
        self.console.progress(&Progress::Stage(stage.to_owned()));
    }

    async fn engine(&self, text: &str) -> Result<(Project, Engine)> {
        let project = Project::new(Config::parse("the draft", text)?, directory_of(self.path), self.path);
        let (engine, _) = project.equip(project.engine().await?, self.console)?;
        Ok((project, engine))
    }

    async fn record(&mut self, options: &Learn, har: Option<&str>) -> Result<()> {
        let ((_, engine), console) = (self.engine(&self.learner.config_to_start()).await?, self.console);
        let outsider = Outsider::new(options.command.clone(), options.max_time);
        let run = async |variables, warnings: &[String]| {
            warnings.iter().for_each(|warning| console.warn(&format!("warning: {warning}")));
            outsider.run_with(variables).await
        };
        let look = async |mut app: Inspection<'_>| -> Result<i64> {
            self.say("looking for ports and tables");
            self.learner.probe(&mut app).await?;
            if let Some(text) = har {
                let read = self.learner.read_har(&mut app, text).await;
                return read.map(|()| 0).map_err(|error| {
                    Error::Usage(format!("{}: {error}", options.har.as_deref().unwrap_or_default()))
                });
            }
            self.say("recording the requests of the command");
            Ok(self.learner.record(&mut app, &run).await??)
        };
        let ended = supervise::run(&engine, console, engine.inspect(look), outsider.end()).await?;
        let code = ended.map_err(Error::Trouble)??;
        let notes: String = self.learner.notes().iter().map(|note| format!("\n{note}")).collect();
        match self.learner.requests() {
            0 if har.is_some() => Err(Error::Usage("the HAR file has no request to the app".to_owned())),
            0 => Err(Error::Trouble(format!(
                "the command sent the copy no HTTP/1 request, and exited with {code}; have it call a published port on \
                 localhost, or the address in $ORDEAL_URL{notes}"
            ))),
            _ if code != 0 => {
                self.console.warn(&format!(
                    "warning: the command exited with {code}; only the requests that worked are learnt"
                ));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    async fn rehearse(&mut self) -> Result<()> {
        for left in (0..MOST_REHEARSALS).rev() {
            let config = self.learner.draft_operations()?;
            self.keep_secrets()?;
            let ((_, engine), console) = (self.engine(&config).await?, self.console);
            let look = async |mut app: Inspection<'_>| {
                self.say("sending the requests again, to see what each one does");
                self.learner.rehearse(&mut app, left <= 2).await
            };
            if supervise::run(&engine, console, engine.inspect(look), async {})
                .await?
                .map_err(Error::Trouble)??
            {
                return Ok(());
            }
            self.say("the draft is corrected by what that has shown");
        }
        Err(Error::Trouble(format!(
            "the requests do not work when they are sent again\n{}",
            self.learner.notes().join("\n")
        )))
    }

    /// Stores the credentials that are in no variable.
    fn keep_secrets(&self) -> Result<()> {
        let (directory, mut new) = (directory_of(self.path), self.unset_secrets());
        if !new.is_empty() {
            new.extend(ordeal_engine::Project::kept_secrets(directory)?);
            let text: String =
                new.iter().map(|(name, value)| format!("{} = {}\n", json!(name), json!(value))).collect();
            // The recording has made the folder, which Git ignores.
            ordeal_trace::write_with_access(
                &directory.join(SECRETS_FILE),
                text.as_bytes(),
                ordeal_trace::Access::Private,
            )?;
        }
        Ok(())
    }

    fn unset_secrets(&self) -> BTreeMap<String, String> {
        let unset = self.learner.secrets().filter(|(name, _)| std::env::var_os(name).is_none());
        unset.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Tries the whole draft on a fresh app, and leaves out what does not hold.
    async fn replay(&mut self) -> Result<Project> {
        let mut problems = Vec::new();
        for _ in 0..MOST_REPLAYS {
            self.say("trying the draft on a fresh app");
            let (project, engine) = self.engine(&self.learner.to_string()).await?;
            let result = supervise::run(&engine, self.console, engine.try_once(0), async {}).await?;
            if result.verdict == Verdict::Pass {
                return Ok(project);
            }
            problems = result.findings.iter().map(|it| it.headline.clone()).chain(result.reasons).collect();
            let broken = result.findings.iter().flat_map(|it| {
                it.also_broke
                    .iter()
                    .chain([&it.failure.property])
                    .map(|property| (property, &it.failure.summary))
            });
            if broken.filter(|(property, cause)| self.learner.give_up(property, cause)).count() == 0 {
                break;
            }
        }
        Err(Error::Trouble(format!("the draft does not work on a fresh app: {}", problems.join("; "))))
    }

    fn report(&self, project: &Project, existing: Option<&Config>) -> crate::error::Exit {
        let (config, name, mut notes) =
            (project.config(), self.path.display().to_string(), self.learner.notes());
        let secrets = self.unset_secrets().into_keys().collect::<Vec<_>>().join(", ");
        if !secrets.is_empty() {
            notes.push(format!("{secrets}: kept in {SECRETS_FILE}, which Git ignores. On another machine, set each as a variable."));
        }
        if config.invariants().is_empty() {
            notes.push("No promise was learnt, so only the answers and the recovery are checked.".to_owned());
        }
        let line = |action: &Action| match action {
            Action::Http { method, url, .. } => {
                format!("{method} {}", url.source().split('?').next().unwrap_or_default())
            }
            Action::Command { .. } | Action::Tests { .. } => String::new(),
        };
        let route =
            |action: &Action| line(action).split('/').filter(|it| !it.contains('{')).collect::<String>();
        let known: Vec<String> =
            existing.iter().flat_map(|it| it.operations()).map(|it| route(&it.action)).collect();
        let text = || {
            let mut text =
                format!("wrote {name} (requests recorded: {})\n\nOperations\n", self.learner.requests());
            let width = config.operations().iter().map(|it| it.name.len()).max().unwrap_or_default();
            for operation in config.operations() {
                let is_new = existing.is_some() && !known.contains(&route(&operation.action));
                let marks = [(operation.setup, "  (setup)"), (is_new, "  (new)")]
                    .map(|(is, mark)| if is { mark } else { "" });
                text +=
                    &format!("  {:width$}  {}{}\n", *operation.name, line(&operation.action), marks.concat());
            }
            let promises = config.invariants().iter().filter_map(|it| it.promise.clone());
            for (heading, lines) in [("Promises", promises.collect()), ("Notes", notes.clone())] {
                text += &if Vec::is_empty(&lines) {
                    String::new()
                } else {
                    format!("\n{heading}\n  - {}\n", lines.join("\n  - "))
                };
            }
            let first = match existing {
                Some(config) => {
                    format!("copy what you want of {name} into {}, which is unchanged", config.source().name)
                }
                None => {
                    format!("read the promises in {name}, and delete any that your application does not make")
                }
            };
            text + &format!("\nNext\n  {first}\n  {}\n", project.command("explore --fail-fast --save"))
        };
        self.console.answer(text, || json!({ "path": name, "notes": notes }))
    }
}

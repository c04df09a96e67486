//! Chooses the configuration that a file of the Python tool runs with.

use std::path::Path;

use ordeal_faults::compose;
use ordeal_faults::compose::ComposeOptions;
use ordeal_python::files::{Imported, named, overreach};
use ordeal_python::{Settings, files};

use crate::arguments::{Arguments, Imports};
use crate::error::{Error, Result};
use crate::project::Project;
use crate::runs::directory_of;

pub(crate) fn regressions(config: &Path, imports: &Imports) -> Result<Vec<Imported>> {
    Ok(files::regressions(directory_of(config), imports.manifest.as_deref())?)
}

pub(crate) async fn native_text(settings: &Settings, directory: &Path, source: &Path) -> Result<String> {
    let mut options = ComposeOptions::new(Path::new(".").join(directory));
    options.files = vec![settings.file().into()];
    let services = compose::Project::describe(options).await?.0.into_iter().map(|it| (it.name, it.published));
    Ok(named(source, settings.lower(&services.collect::<Vec<_>>()))?)
}

/// The project of `ordeal.toml`, unless there is none that Ordeal could use.
pub(crate) async fn present(arguments: &Arguments) -> Result<Option<Project>> {
    let is_absent = !arguments.config.exists() && arguments.config == Path::new("ordeal.toml");
    if is_absent || Settings::is_for_other_runners(&ordeal_engine::Project::read_text(&arguments.config)?) {
        return Ok(None);
    }
    Project::read(arguments).await.map(Some)
}

/// What a trace runs with. A trace may come from anyone, so the present configuration decides what is sent
/// wherever there is one.
pub(crate) async fn project(
    foreign: &Imported,
    arguments: &Arguments,
    imports: &Imports,
    present: Option<&Project>,
) -> Result<Project> {
    let (name, is_trusted) = (foreign.path.display(), imports.allow_unsafe_artifacts);
    match present {
        Some(project) if foreign.trace.fits(project.config()) => return Ok(project.clone()),
        Some(project) if !is_trusted => {
            return Err(Error::Usage(format!(
                "{name} sends requests that {} lacks; name its own configuration with -c, or use the one inside it \
                     with --allow-unsafe-artifacts",
                project.path.display()
            )));
        }
        _ if foreign.trace.is_redacted() => {
            return Err(Error::Usage(format!(
                "{name} was saved without its secrets; name its configuration with -c"
            )));
        }
        _ => {}
    }
    let settings = foreign.trace.settings();
    if !is_trusted {
        foreign.require_own_app()?;
    }
    let project = Project::lowered(settings, &foreign.workspace, &foreign.path, &arguments.config).await?;
    match overreach(project.config()).filter(|_| !is_trusted) {
        Some(deed) => Err(Error::Usage(format!(
            "{name} would {deed}; name its configuration with -c, or use --allow-unsafe-artifacts"
        ))),
        None => Ok(project.with_waits(arguments)),
    }
}

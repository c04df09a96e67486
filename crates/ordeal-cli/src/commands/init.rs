//! `init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use ordeal_core::Config;
use ordeal_engine::Inspection;
use ordeal_engine::collect::Access;
use ordeal_faults::compose;
use ordeal_faults::compose::{ComposeOptions, ServiceDetails};
use ordeal_init::Draft;
use serde_json::json;
use url::Url;

use crate::arguments::Init;
use crate::console::Console;
use crate::error::{Error, Result};
use crate::project::Project;
use crate::runs::directory_of;
use crate::supervise;

const WITHOUT_STARTING: &str = "`ordeal init` without --probe drafts the configuration, and starts nothing.";

pub(super) async fn init(path: &Path, console: Console, options: &Init) -> Result {
    let name = path.display().to_string();
    let is_taken =
        || Error::Usage(format!("{name} exists, and is left as it is; draft another with -c FILE"));
    if path.symlink_metadata().is_ok() {
        return Err(is_taken());
    }
    let (files, services, refusal) = describe(path, &options.compose.file).await?;
    let mut draft = Draft::new(files, &services, options.compose.wait);

    let source = options.openapi.as_deref();
    let url = source.filter(|source| source.starts_with("http://") || source.starts_with("https://"));
    let host = url.and_then(|url| Some(Url::parse(url).ok()?.host_str()?.to_owned())).unwrap_or_default();
    let in_app = url.filter(|_| services.iter().any(|service| service.name.eq_ignore_ascii_case(&host)));
    let mut document = match (source, url) {
        (Some(file), None) => Some(read(file)?),
        (_, Some(url)) if in_app.is_none() => {
            Some(ordeal_engine::fetch(url).await.map_err(|it| Error::Usage(it.to_string()))?)
        }
        _ => None,
    };
    let add = |draft: &mut Draft, document: Option<String>| {
        let added = document.map_or(Ok(()), |document| draft.add_openapi(&document, url));
        added.map_err(|error| Error::Usage(format!("{}: {error}", source.unwrap_or_default())))
    };
    add(&mut draft, document.take())?;
    if options.probe || in_app.is_some() {
        if let Some(refusal) = &refusal {
            return Err(Error::Usage(format!("{refusal}\n{WITHOUT_STARTING}")));
        }
        let engine = Project::new(Config::parse(&name, &draft.config_to_start())?, directory_of(path), path)
            .engine()
            .await?;
        let engine = engine.with_progress(move |progress| console.progress(progress));
        let look = async |app: Inspection<'_>| {
            let access = app.access();
            console.progress(&ordeal_engine::Progress::Stage("looking for ports and tables".to_owned()));
            draft.probe(&app).await;
            match in_app {
                Some(url) => download(url, access).await.map(Some),
                None => Ok(None),
            }
        };
        document = supervise::run(&engine, console, engine.inspect(look), async {})
            .await?
            .map_err(|reason| Error::Trouble(format!("{reason}\n{WITHOUT_STARTING}")))??;
        add(&mut draft, document)?;
    }

    let project = Project::new(Config::parse(&name, &draft.to_string())?, directory_of(path), path);
    // The consent that it may lack goes into the very file that is being written.
    if refusal.is_none() {
        project.engine().await?;
    }
    let written =
        std::fs::File::create_new(path).and_then(|mut file| file.write_all(draft.to_string().as_bytes()));
    written.map_err(|error| match error.kind() {
        std::io::ErrorKind::AlreadyExists => is_taken(),
        _ => Error::Trouble(format!("could not write {name}: {error}")),
    })?;
    let (operations, tables) = (project.config().operations().len(), project.config().tables().len());
    let notes: Vec<String> = draft.doubts().iter().cloned().chain(refusal).collect();
    let text = || {
        let doubts: String = notes.iter().map(|doubt| format!("  - {doubt}\n")).collect();
        format!(
            "wrote {name} (operations: {operations}, tables: {tables})\n{doubts}\nNext\n  \
             edit {name}: say what a client writes, and what must stay true\n  {}\n",
            project.command("explore --fail-fast --save")
        )
    };
    Ok(console.answer(text, || json!({ "path": name, "notes": notes })))
}

/// The Compose files as a configuration at `path` names them, their services, and why those may not be started.
pub(super) async fn describe(
    path: &Path,
    files: &[PathBuf],
) -> Result<(Vec<String>, Vec<ServiceDetails>, Option<String>)> {
    let mut compose = ComposeOptions::new(Path::new(".").join(directory_of(path)));
    compose.files = files.iter().map(|file| seen_from(&compose.directory, file)).collect::<Result<_>>()?;
    let files = compose.files.iter().map(|file| file.display().to_string()).collect();
    let (services, refusal) = compose::Project::describe(compose).await?;
    Ok((files, services, refusal))
}

pub(super) fn read(file: &str) -> Result<String> {
    let text = ordeal_core::limit::read_file(file, 64 * ordeal_core::limit::MIB)
        .map_err(|error| error.to_string())
        .and_then(|bytes| ordeal_core::text::decode_text(&bytes));
    text.map_err(|problem| Error::Usage(format!("could not read {file}: {problem}")))
}

async fn download(url: &str, access: &dyn Access) -> Result<String> {
    let failed = |problem| Error::Usage(format!("could not fetch {url}: {problem}"));
    match access.get(url, &[]).await.map_err(|error| failed(error.to_string()))? {
        answer if answer.status / 100 == 2 => ordeal_core::text::decode_text(&answer.body).map_err(failed),
        answer => Err(failed(format!("the answer was {}", answer.status))),
    }
}

/// A path of the command line as a configuration in `folder` has to spell it.
fn seen_from(folder: &Path, file: &Path) -> Result<PathBuf> {
    let real = |path: &Path| {
        path.canonicalize()
            .map_err(|error| Error::Usage(format!("could not open {}: {error}", path.display())))
    };
    let (folder, file) = (real(folder)?, real(file)?);
    let common =
        folder.components().zip(file.components()).take_while(|(first, second)| first == second).count();
    let up = folder.components().skip(common).map(|_| std::path::Component::ParentDir);
    Ok(up.chain(file.components().skip(common)).collect())
}

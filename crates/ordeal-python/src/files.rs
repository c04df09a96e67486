//! Finds and reads that tool's traces. They may come with a pull request, so nothing in them is trusted.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ordeal_core::Config;
use ordeal_core::text::decode_text;

use crate::{ImportError, Result, SavedTrace, records};

const MANIFEST: &str = "tests/ordeal-regressions.json";
/// For one file once it is unpacked, and for the traces of a manifest together.
const MOST_BYTES: usize = 32 << 20;
/// What the settings inside a trace may ask for without being trusted.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const MOST_ATTEMPTS: u32 = 100;

/// A trace, and where it was found.
#[derive(Debug)]
pub struct Imported {
    /// The name that `replay` and `verify` know it by.
    pub id: String,
    /// Its file.
    pub path: PathBuf,
    /// What the file holds.
    pub trace: SavedTrace,
    /// What its own paths start at, and must stay within.
    pub workspace: PathBuf,
}

impl Imported {
    /// Refuses settings whose Compose file lies outside the workspace.
    pub fn require_own_app(&self) -> Result<()> {
        inside(&self.workspace, self.trace.settings().file(), &self.path).map(drop)
    }
}

/// Puts the file's name in front of an error.
pub fn named<T>(path: &Path, result: Result<T>) -> Result<T> {
    result.map_err(|error| ImportError(format!("{}: {error}", path.display())))
}

fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let (file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
        let is_packed = path.extension().is_some_and(|extension| extension == "gz");
        let content: Box<dyn Read> =
            if is_packed { Box::new(flate2::read::GzDecoder::new(file)) } else { Box::new(file) };
        content.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let text = read().map_err(|error| error.to_string()).and_then(|bytes| match bytes.len() > MOST_BYTES {
        true => Err(format!("it passes the limit of {} MiB", MOST_BYTES >> 20)),
        false => decode_text(&bytes),
    });
    text.map_err(|problem| ImportError(format!("could not read {}: {problem}", path.display())))
}

/// `None` if the file is no trace of that tool.
pub fn trace(path: &Path) -> Result<Option<Imported>> {
    if !path.is_file() || !path.extension().is_some_and(|extension| extension == "json" || extension == "gz")
    {
        return Ok(None);
    }
    let Some(trace) = SavedTrace::parse(&read_text(path)?) else { return Ok(None) };
    let id = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Some(Imported { id, path: path.to_owned(), trace: named(path, trace)?, workspace: ".".into() }))
}

/// The regressions that its manifest lists. Unless one is named, there need not be one.
pub fn regressions(directory: &Path, named_manifest: Option<&Path>) -> Result<Vec<Imported>> {
    let usual = [PathBuf::from(MANIFEST), directory.join(MANIFEST)].into_iter().find(|path| path.is_file());
    let Some(manifest) = named_manifest.map(Path::to_owned).or(usual) else { return Ok(Vec::new()) };
    let workspace = manifest.parent().filter(|folder| folder.ends_with("tests")).and_then(Path::parent);
    let workspace = Path::new(".").join(workspace.unwrap_or(Path::new("")));
    if named_manifest.is_none() {
        inside(&workspace, MANIFEST, &manifest)?;
    }
    let (mut all, mut bytes) = (Vec::new(), 0);
    for record in named(&manifest, records(&read_text(&manifest)?))? {
        let path = inside(&workspace, &record.trace_file, &manifest)?;
        let text = read_text(&path)?;
        bytes += text.len();
        if bytes > MOST_BYTES {
            let (manifest, limit) = (manifest.display(), MOST_BYTES >> 20);
            return Err(ImportError(format!(
                "the traces of {manifest} together pass the limit of {limit} MiB"
            )));
        }
        let trace = named(&path, record.trace(&text))?;
        all.push(Imported { id: record.id, path, trace, workspace: workspace.clone() });
    }
    Ok(all)
}

fn inside(workspace: &Path, name: &str, source: &Path) -> Result<PathBuf> {
    let path = workspace.join(name);
    match (path.canonicalize(), workspace.canonicalize()) {
        (Ok(real), Ok(workspace)) if real.starts_with(&workspace) => Ok(path),
        (Ok(_), _) => {
            Err(ImportError(format!("{} names {name}, which is outside the workspace", source.display())))
        }
        (Err(error), _) => {
            Err(ImportError(format!("{} names {name}, which cannot be read: {error}", source.display())))
        }
    }
}

/// What the settings inside a trace would do that takes trust.
pub fn overreach(config: &Config) -> Option<String> {
    let mut templates = config.operations().iter().flat_map(|operation| operation.templates());
    if let Some(variable) = templates.find_map(|template| template.environment().next()) {
        return Some(format!("read the variable {variable}"));
    }
    let mut waits =
        config.operations().iter().map(|operation| operation.timeout).chain([config.app().recover_within]);
    (waits.any(|wait| wait > LONGEST_WAIT) || config.explore().replay_attempts > MOST_ATTEMPTS)
        .then(|| format!("wait or repeat past the limit of {LONGEST_WAIT:?} or {MOST_ATTEMPTS} attempts"))
}

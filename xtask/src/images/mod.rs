//! Builds the `ordeal-fixture/*` images from the recipes in `fixtures/images`.

mod debian;
mod host;
mod registries;
mod root;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ValueEnum;
use sha2::{Digest, Sha256};

use crate::binaries::Binaries;
use crate::{shell, workspace};
use root::Root;

/// The label that holds the hash of what an image was built from.
const LABEL: &str = "ordeal.fixture.recipe";

/// One fixture image.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Image {
    Base,
    ComposeE2e,
    Shop,
    Postgres,
    Redis,
    Mariadb,
    Mysql,
    Mongodb,
    Rabbitmq,
    Nats,
    Python,
    Ruby,
    /// Only the benchmarks need it.
    Bench,
}

/// Builds those of the images whose recipe has changed. No images means all that the tests need.
pub(crate) fn build(images: &[Image], binaries: &Binaries) -> Result<()> {
    shell::output(Command::new("docker").arg("version"))
        .context("cannot reach Docker; start its engine, or set DOCKER_HOST")?;
    images
        .iter()
        .copied()
        .chain(for_tests().filter(|_| images.is_empty()))
        .try_for_each(|it| build_one(it, Some(binaries)))
}

/// Builds those for the tests that hold none of our programs, and so need not wait for the compiler.
pub(crate) fn build_servers() -> Result<()> {
    for_tests()
        .filter(|it| !matches!(it, Image::ComposeE2e | Image::Shop))
        .try_for_each(|it| build_one(it, None))
}

fn for_tests() -> impl Iterator<Item = Image> {
    Image::value_variants().iter().copied().filter(|image| !matches!(image, Image::Bench))
}

fn build_one(image: Image, binaries: Option<&Binaries>) -> Result<()> {
    let name = image.to_possible_value().context("an image has no name")?;
    let tag = format!("ordeal-fixture/{}", name.get_name());
    Recipe::of(image, name.get_name(), binaries)
        .and_then(|recipe| recipe.provide(&tag))
        .with_context(|| format!("cannot build {tag}"))
}

/// Builds an image of the packages that a recipe lists, if that has changed.
pub(crate) fn build_from_packages(folder: PathBuf, tag: &str) -> Result<()> {
    Recipe { folder, contents: Contents::Packages }
        .provide(tag)
        .with_context(|| format!("cannot build {tag}"))
}

fn exists(tag: &str, hash: &str) -> Result<bool> {
    let filter = format!("label={LABEL}={hash}");
    let ids = shell::output(Command::new("docker").args(["images", "--quiet", "--filter", &filter, tag]))?;
    Ok(!ids.trim().is_empty())
}

/// All that goes into an image.
struct Recipe {
    /// Holds the Dockerfile and its scripts, and becomes `/recipe`.
    folder: PathBuf,
    contents: Contents,
}

enum Contents {
    /// Files of this machine.
    Host(host::Files),
    /// Those of Debian that the folder's `packages` file lists, and any in its files `pypi` and `conda`.
    Packages,
}

impl Recipe {
    fn of(image: Image, name: &str, binaries: Option<&Binaries>) -> Result<Self> {
        let (folder, contents) = match image {
            Image::Base => ("base", Contents::Host(host::Files::base()?)),
            Image::ComposeE2e | Image::Shop => {
                let program =
                    binaries.context("its program is not built")?.path(&format!("fixture-{name}"))?;
                ("base", Contents::Host(host::Files::fixture(program)?))
            }
            _ => (name, Contents::Packages),
        };
        Ok(Self { folder: workspace().join("fixtures/images").join(folder), contents })
    }

    fn provide(&self, tag: &str) -> Result<()> {
        let hash = self.hash()?;
        if exists(tag, &hash)? {
            eprintln!("{tag} is up to date");
            return Ok(());
        }
        eprintln!("building {tag}");
        let started = Instant::now();
        self.build(tag, &hash)?;
        eprintln!("built {tag} in {:.0?}", started.elapsed());
        Ok(())
    }

    fn hash(&self) -> Result<String> {
        let mut files = files_in(&self.folder)?;
        if let Contents::Host(host) = &self.contents {
            files.extend(host.sources().map(Path::to_owned));
        }
        let mut hash = Sha256::new();
        for file in files {
            let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            hash.update(file.file_name().unwrap_or_default().as_encoded_bytes());
            hash.update(bytes.len().to_le_bytes());
            hash.update(bytes);
        }
        Ok(hex::encode(hash.finalize()))
    }

    fn build(&self, tag: &str, hash: &str) -> Result<()> {
        let context = tempfile::tempdir()?;
        let root = Root::create(context.path().join("root"))?;
        match &self.contents {
            Contents::Host(host) if host.lacks_shell() => {
                debian::install("", &root)?;
                host.install(&root)?;
            }
            Contents::Host(host) => host.install(&root)?,
            Contents::Packages => {
                debian::install(&fs::read_to_string(self.folder.join("packages"))?, &root)?;
                registries::install(&self.folder, &root)?;
            }
        }
        root.link_busybox_applets()?;
        for file in files_in(&self.folder)? {
            root.copy(&file, &Path::new("recipe").join(file.strip_prefix(&self.folder)?))?;
        }
        fs::copy(self.folder.join("Dockerfile"), context.path().join("Dockerfile"))?;
        let label = format!("{LABEL}={hash}");
        let arguments = ["build", "--force-rm", "--tag", tag, "--label", &label];
        shell::output(Command::new("docker").args(arguments).arg(context.path()))?;
        Ok(())
    }
}

/// What a folder holds, in order of name.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

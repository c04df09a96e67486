//! Puts the agent's program where the library embeds it, and its sources for an engine that needs another one.
//!
//! Stable Cargo cannot depend on another package's program, and ignores the profiles of a dependency. So this script
//! runs Cargo itself.

#[cfg(not(feature = "agent-image"))]
fn main() {}

#[cfg(feature = "agent-image")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    agent::embed()
}

#[cfg(feature = "agent-image")]
mod agent {
    use std::hash::{DefaultHasher, Hasher};
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

    /// A folder of static programs that were built already, named like `x86_64.gz`.
    const PREBUILT: &str = "ORDEAL_AGENTS";
    /// Ordeal's own workspace sets it, so that all its builds share one agent, and a debug build has a debug one.
    const SHARED_TARGET: &str = "ORDEAL_AGENT_TARGET_DIR";
    /// The agent and what it uses of this repository.
    const OWN_CRATES: [&str; 3] = ["crates/ordeal-agent", "crates/ordeal-call", "crates/ordeal-secrets"];

    fn variable(name: &str) -> Option<PathBuf> {
        println!("cargo::rerun-if-env-changed={name}");
        env::var_os(name).map(PathBuf::from)
    }

    fn read(path: &Path) -> Result<Vec<u8>> {
        println!("cargo::rerun-if-changed={}", path.display());
        Ok(fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?)
    }

    pub(crate) fn embed() -> Result<()> {
        let (out, package) = (PathBuf::from(env::var("OUT_DIR")?), env::var("DEP_ORDEAL_AGENT_SOURCES")?);
        let (prebuilt, mut digest) = (variable(PREBUILT), DefaultHasher::new());
        let is_linux = env::var("CARGO_CFG_TARGET_OS")? == "linux" && variable("DOCS_RS").is_none();
        let mut keep = |name: &str, content: Vec<u8>| {
            digest.write(&content);
            fs::write(out.join(name), content)
        };
        keep("sources.tar", sources(package.as_ref())?)?;
        for architecture in ["x86_64", "aarch64"] {
            let program = match prebuilt.as_ref().map(|folder| folder.join(format!("{architecture}.gz"))) {
                Some(path) if path.exists() => read(&path)?,
                _ if is_linux && env::var("CARGO_CFG_TARGET_ARCH")? == architecture => {
                    build(package.as_ref(), &out)?
                }
                _ => Vec::new(),
            };
            keep(architecture, program)?;
        }
        println!("cargo::rustc-env=ORDEAL_AGENT_DIGEST={:016x}", digest.finish());
        Ok(())
    }

    fn build(package: &Path, out: &Path) -> Result<Vec<u8>> {
        let (shared, target) = (variable(SHARED_TARGET), env::var("TARGET")?);
        let is_debug = shared.is_some() && env::var("OPT_LEVEL")? == "0";
        let (profile, folder) = if is_debug { ("dev", "debug") } else { ("release", "release") };
        let directory = shared.unwrap_or_else(|| out.join("agent"));
        let mut cargo = Command::new(env::var("CARGO")?);
        cargo.args(["build", "--locked", "--bin=ordeal-agent", "--profile", profile, "--target", &target]);
        cargo.arg("--manifest-path").arg(package.join("Cargo.toml")).arg("--target-dir").arg(&directory);
        cargo.env("CARGO_PROFILE_RELEASE_STRIP", "true").env_remove("RUSTC_WORKSPACE_WRAPPER");
        // The outer build holds the lock of its own folder.
        cargo.env("CARGO_BUILD_BUILD_DIR", &directory);
        // The build scripts of the agent's dependencies would take these for their own.
        for (name, _) in env::vars_os() {
            if ["CARGO_FEATURE_", "CARGO_PKG_", "CARGO_MANIFEST_"]
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it))
            {
                cargo.env_remove(name);
            }
        }
        if !cargo.stdout(std::io::stderr()).status()?.success() {
            return Err(format!(
                "the agent could not be built; {PREBUILT} can name the programs of a release"
            )
            .into());
        }
        Ok(fs::read(directory.join(target).join(folder).join("ordeal-agent"))?)
    }

    /// A packaged crate stands alone. In the repository it takes its settings from the workspace.
    fn sources(package: &Path) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        let mut add = |name: &Path, content: &[u8]| {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, content)
        };
        let is_alone = package.join("Cargo.lock").exists();
        let root = if is_alone { package.to_owned() } else { package.join("../..") };
        add("Cargo.lock".as_ref(), &read(&root.join("Cargo.lock"))?)?;
        if !is_alone {
            let manifest = String::from_utf8(read(&root.join("Cargo.toml"))?)?;
            let line =
                |line| if str::starts_with(line, "members =") { "members = [\"crates/*\"]" } else { line };
            add("Cargo.toml".as_ref(), manifest.lines().map(line).collect::<Vec<_>>().join("\n").as_bytes())?;
        }
        for folder in if is_alone { &[""][..] } else { &OWN_CRATES } {
            let tops = ["Cargo.toml", "build.rs", "src"].map(|top| root.join(folder).join(top));
            let walks = tops.iter().filter(|top| top.exists()).map(walkdir::WalkDir::new);
            for entry in walks.flat_map(walkdir::WalkDir::sort_by_file_name) {
                let path = entry?.into_path();
                if path.is_file() {
                    add(path.strip_prefix(&root)?, &read(&path)?)?;
                }
            }
        }
        Ok(archive.into_inner()?)
    }
}

//! Writes a release's archives and wheels, each with its checksum, to `target/dist`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use crate::{shell, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const DOCUMENTS: [&str; 3] = ["README.md", "LICENSE-MIT", "LICENSE-APACHE"];
const LARGEST: u64 = 30_000_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The targets to build for [default: Linux on x86-64 and aarch64]
    targets: Vec<String>,
    /// Take the agents from this folder, as an earlier run on Linux left them in target/dist/agents
    #[arg(long, value_name = "FOLDER")]
    agents: Option<PathBuf>,
}

pub(crate) fn folder() -> PathBuf {
    workspace().join("target/dist")
}

fn linux(architecture: &str) -> String {
    format!("{architecture}-unknown-linux-gnu")
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let agents = std::path::absolute(options.agents.clone().unwrap_or_else(|| folder().join("agents")))?;
    fs::create_dir_all(folder().join("agents"))?;
    let all = ARCHITECTURES.map(linux);
    for architecture in ARCHITECTURES.iter().filter(|_| options.agents.is_none()) {
        let mut zipped = GzEncoder::new(Vec::new(), Compression::best());
        zipped.write_all(&fs::read(build(&linux(architecture), "ordeal-agent", "release", &agents)?)?)?;
        let (zipped, path) = (zipped.finish()?, agents.join(format!("{architecture}.gz")));
        // A new time on the file would have all that embeds it built again.
        if fs::read(&path).ok().as_ref() != Some(&zipped) {
            fs::write(&path, zipped)?;
        }
    }
    for path in ARCHITECTURES.map(|architecture| agents.join(format!("{architecture}.gz"))) {
        ensure!(path.is_file(), "there is no agent {}", path.display());
    }
    let targets = if options.targets.is_empty() { &all[..] } else { &options.targets };
    for target in targets {
        let program = build(target, "ordeal", "dist", &agents)?;
        let size = program.metadata()?.len();
        ensure!(size < LARGEST, "{} has {size} bytes", program.display());
        for name in [archive(target, &program)?, wheel(target, &program)?] {
            let digest = hex::encode(Sha256::digest(fs::read(folder().join(&name))?));
            fs::write(folder().join(format!("{name}.sha256")), format!("{digest}  {name}\n"))?;
            println!("target/dist/{name}");
        }
    }
    Ok(())
}

fn build(target: &str, program: &str, profile: &str, agents: &Path) -> Result<PathBuf> {
    let (mut cargo, directory) = (shell::cargo(), workspace().join("target/dist-build"));
    let (package, flags) = match program {
        "ordeal" => ("ordeal-cli", " -C force-unwind-tables=no"),
        agent => (agent, ""),
    };
    cargo.args(["rustc", "--locked", "--package", package, "--bin", program, "--profile", profile]);
    cargo.args(["--target", target, "--target-dir"]).arg(&directory);
    cargo.env("ORDEAL_AGENTS", agents).env("CARGO_PROFILE_RELEASE_STRIP", "true").env_remove("RUSTFLAGS");
    if let Some(architecture) = target.strip_suffix("-unknown-linux-gnu") {
        let setting = |name| format!("CARGO_TARGET_{}_{name}", target.replace('-', "_").to_uppercase());
        cargo.env(setting("RUSTFLAGS"), format!("-C target-feature=+crt-static{flags}"));
        if architecture != std::env::consts::ARCH {
            cargo.env(setting("LINKER"), format!("{architecture}-linux-gnu-gcc"));
        }
        // Its code is the larger, and these save 4 MB. They need GNU ld 2.38 and glibc 2.36.
        if (program, architecture) == ("ordeal", "x86_64") {
            let script = workspace().join("xtask/no-unwinding.ld");
            let options =
                format!("-Clink-arg=-Wl,-T,{},--no-eh-frame-hdr,-z,pack-relative-relocs", script.display());
            cargo.args(["--", "-Clink-arg=-fuse-ld=bfd", &options]);
        }
    }
    ensure!(cargo.status()?.success(), "{program} cannot be built; docs/install.md lists what that needs");
    Ok(directory.join(target).join(profile).join(program))
}

fn archive(target: &str, program: &Path) -> Result<String> {
    let (parent, name) = (tempfile::tempdir()?, format!("ordeal-{VERSION}-{target}"));
    fs::create_dir(parent.path().join(&name))?;
    for file in DOCUMENTS.map(|it| workspace().join(it)).iter().map(PathBuf::as_path).chain([program]) {
        fs::copy(file, parent.path().join(&name).join(file.file_name().context("a file has no name")?))?;
    }
    let file = format!("{name}.tar.gz");
    shell::output(Command::new("tar").current_dir(&parent).arg("-czf").arg(folder().join(&file)).arg(name))?;
    Ok(file)
}

/// `ordeal` is the Python tool's name on PyPI.
fn wheel(target: &str, program: &Path) -> Result<String> {
    let platforms = match target.split('-').collect::<Vec<_>>()[..] {
        // It needs no C library, so it suits both kinds of Linux.
        [architecture, _, "linux", _] => {
            ["manylinux_2_17", "musllinux_1_1"].map(|it| format!("{it}_{architecture}")).into()
        }
        ["aarch64", "apple", _] => vec!["macosx_11_0_arm64".to_owned()],
        ["x86_64", "apple", _] => vec!["macosx_10_12_x86_64".to_owned()],
        _ => anyhow::bail!("no wheel is known for {target}"),
    };
    let (name, read) =
        (format!("ordeal_cli-{VERSION}"), |file: &str| fs::read_to_string(workspace().join(file)));
    let metadata = format!(
        "Metadata-Version: 2.4\nName: ordeal-cli\nVersion: {VERSION}\nLicense-Expression: {}\n\
         Summary: Finds the defects that a crash or a partition leaves behind\nDescription-Content-Type: text/markdown\n\n{}",
        env!("CARGO_PKG_LICENSE"),
        read("README.md")?
    );
    let tags: String = platforms.iter().map(|platform| format!("Tag: py3-none-{platform}\n")).collect();
    let mut files = vec![
        (format!("{name}.data/scripts/ordeal"), fs::read(program)?),
        (format!("{name}.dist-info/METADATA"), metadata.into()),
        (
            format!("{name}.dist-info/WHEEL"),
            format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\n{tags}").into(),
        ),
    ];
    for license in &DOCUMENTS[1..] {
        files.push((format!("{name}.dist-info/licenses/{license}"), read(license)?.into()));
    }
    let line = |(path, content): &(String, Vec<u8>)| {
        format!("{path},sha256={},{}\n", URL_SAFE_NO_PAD.encode(Sha256::digest(content)), content.len())
    };
    let record = format!("{name}.dist-info/RECORD");
    files
        .push((record.clone(), format!("{}{record},,\n", files.iter().map(line).collect::<String>()).into()));

    let file = format!("{name}-py3-none-{}.whl", platforms.join("."));
    let mut wheel = zip::ZipWriter::new(File::create(folder().join(&file))?);
    for (path, content) in files {
        let mode = if path.contains("/scripts/") { 0o755 } else { 0o644 };
        wheel.start_file(path, zip::write::SimpleFileOptions::default().unix_permissions(mode))?;
        wheel.write_all(&content)?;
    }
    wheel.finish()?;
    Ok(file)
}

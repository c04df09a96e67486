//! Checks that each crate builds as others depend on it.

use std::time::Instant;

use anyhow::Result;

use crate::{shell, workspace};

/// Each has to work without the others. `kubernetes` builds only in a program that chooses its version.
const FEATURES: [(&str, &str); 8] = [
    ("ordeal-faults", "compose"),
    ("ordeal-faults", "process"),
    ("ordeal-oracle", "kafka"),
    ("ordeal-oracle", "mongodb"),
    ("ordeal-oracle", "mysql"),
    ("ordeal-oracle", "otlp"),
    ("ordeal-oracle", "postgres"),
    ("ordeal-oracle", "redis"),
];

/// A build of the whole workspace joins all features, and so hides one that a crate forgot to ask for.
pub(crate) fn run() -> Result<()> {
    let check = |name: &str, options: &[&str]| {
        let (mut cargo, began) = (shell::cargo(), Instant::now());
        cargo
            .args(["clippy", "--locked", "--quiet", "--package=macro-features", "--package", name])
            .args(options);
        shell::output(cargo.args(["--", "--deny=warnings"]))?;
        println!("{name} {} ({:.0?})", options.join(" "), began.elapsed());
        Ok(())
    };
    for folder in std::fs::read_dir(workspace().join("crates"))? {
        let folder = folder?;
        let name = folder.file_name().to_string_lossy().into_owned();
        if std::fs::read_to_string(folder.path().join("Cargo.toml"))?.contains("[features]") {
            check(&name, &["--no-default-features"])?;
        }
        // Its default features are checked one by one.
        if !FEATURES.iter().any(|(package, _)| *package == name) {
            check(&name, &[])?;
        }
    }
    FEATURES
        .iter()
        .try_for_each(|(name, feature)| check(name, &["--no-default-features", "--features", feature]))
}

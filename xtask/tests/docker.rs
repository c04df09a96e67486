//! The README's first command, which checks each of its own steps.

use std::path::Path;
use std::process::Command;

#[test]
fn the_demo_runs_to_its_end() -> std::io::Result<()> {
    let xtask = Path::new(env!("CARGO_BIN_EXE_xtask"));
    // `cargo xtask test` has built the programs, and a compiler would starve the other tests.
    let demo = Command::new(xtask).arg("demo").env("ORDEAL_BIN_DIR", xtask.with_file_name("")).status()?;
    assert!(demo.success(), "{demo}");
    Ok(())
}

//! Stable Cargo cannot depend on another package's program, so this script is that program: given
//! arguments it is the agent, and run by Cargo it copies itself to where the library embeds it.

#[cfg(not(feature = "agent-image"))]
fn main() {}

#[cfg(feature = "agent-image")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use std::hash::{DefaultHasher, Hasher};
    use std::{env, fs, path::Path};

    if env::args().len() > 1 {
        return ordeal_agent::run(env::args().skip(1)).map_err(|error| error.to_string().into());
    }
    let runs_on_target = cfg!(target_os = "linux") && env::var("HOST")? == env::var("TARGET")?;
    let agent = if runs_on_target { fs::read(env::current_exe()?)? } else { Vec::new() };
    let mut digest = DefaultHasher::new();
    digest.write(&agent);
    fs::write(Path::new(&env::var("OUT_DIR")?).join("ordeal-agent"), agent)?;
    println!("cargo::rustc-env=ORDEAL_AGENT_DIGEST={:016x}", digest.finish());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

//! Tells `ordeal-faults` where these sources are, so that it can build the agent's program.

fn main() {
    println!("cargo::metadata=sources={}", std::env::var("CARGO_MANIFEST_DIR").unwrap_or_default());
    println!("cargo::rerun-if-changed=build.rs");
}

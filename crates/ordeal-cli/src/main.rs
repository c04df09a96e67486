//! The `ordeal` binary: arguments, progress and exit codes.

mod arguments;
mod commands;
mod console;
mod error;
mod imported;
#[cfg(test)]
mod manual;
mod project;
mod publish;
mod runs;
mod supervise;
mod worktree;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_only_built_in_lookups();
    run()
}

/// A static glibc would load the modules that the machine's `nsswitch.conf` names, and crash on those of another version.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[expect(unsafe_code, reason = "only glibc's own function sets this")]
fn use_only_built_in_lookups() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const std::ffi::c_char,
            services: *const std::ffi::c_char,
        ) -> i32;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are strings that last, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

#[tokio::main]
async fn run() -> ExitCode {
    let arguments = arguments::Arguments::parse();
    let console = console::Console::new(&arguments);
    commands::run(&arguments, console).await.unwrap_or_else(|error| console.fail(&error)).into()
}

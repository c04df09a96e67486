//! The rules of the code base that no compiler checks.

mod imports;

use std::path::{Path, PathBuf};

fn crates() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates");
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Each Rust file of a crate's `src`, with its text.
fn sources(package: &Path) -> Vec<(PathBuf, String)> {
    let paths = walkdir::WalkDir::new(package.join("src")).into_iter().map(|it| it.unwrap().into_path());
    let files = paths.filter(|path| path.extension().is_some_and(|it| it == "rs"));
    files.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn no_import_cycle_spans_more_than_three_files() {
    let cycles: Vec<String> = crates().iter().flat_map(|package| imports::cycles(package, 3)).collect();
    assert!(cycles.is_empty(), "move what these files share into one below them:\n{}", cycles.join("\n"));
}

/// So the binary can use nothing that an embedder cannot.
#[test]
fn no_item_is_hidden() {
    let all = crates().into_iter().flat_map(|package| sources(&package));
    let hiding: Vec<PathBuf> = all.filter(|(_, text)| text.contains("doc(hidden)")).map(|it| it.0).collect();
    assert!(hiding.is_empty(), "make the item private, or document it: {hiding:#?}");
}

#[test]
fn no_library_names_an_option_of_the_command_line() {
    let cli = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/ordeal-cli");
    let arguments = std::fs::read_to_string(cli.join("src/arguments.rs")).unwrap();
    let fields =
        arguments.lines().filter_map(|line| line.trim().strip_prefix("pub(crate) ")?.split_once(": "));
    let options: Vec<String> = fields.map(|(name, _)| format!(" --{}", name.replace('_', "-"))).collect();
    assert!(options.contains(&" --max-time".to_owned()));
    for name in ["core", "engine", "faults", "oracle", "report", "trace"] {
        for (path, text) in sources(&cli.with_file_name(format!("ordeal-{name}"))) {
            let mut code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            let ends_word =
                |rest: &str| !rest.starts_with(|next: char| next.is_alphanumeric() || next == '-');
            let naming = code.find(|line| options.iter().any(|it| line.split(it).skip(1).any(ends_word)));
            assert_eq!(naming, None, "{}: name the setting instead", path.display());
        }
    }
}

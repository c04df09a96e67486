//! Every `ordeal` command line in the manual and in `--help` is one that the program takes.

use std::path::Path;

use clap::{CommandFactory, Parser};

use crate::arguments::Arguments;

/// What follows `ordeal` where a line, a cell or a span of code starts a command with it.
fn commands(text: &str) -> Vec<Vec<String>> {
    let (mut in_block, mut candidates) = (false, Vec::new());
    for line in text.lines() {
        in_block ^= line.trim_start().starts_with("```");
        match in_block {
            true => candidates.push(line.trim_start().trim_start_matches("- ").trim_start_matches("run: ")),
            false => candidates.extend(line.split('`').skip(1).step_by(2)),
        }
    }
    let words = |line: &str| {
        // A matrix's number, and what stands for one in a synopsis.
        let line = line.replace("${{ matrix.shard }}", "1").replace("$CI_NODE_INDEX/$CI_NODE_TOTAL", "1/2");
        let line =
            line.replace("$((JOB_COMPLETION_INDEX + 1))", "1").replace("I/N", "1/2").replace(['[', ']'], "");
        let words =
            shlex::split(line.split("    ").next()?)?.into_iter().skip_while(|word| word.contains('='));
        let words = words.take_while(|word| ![">", ">>", "|", "||", "&&"].contains(&word.as_str()));
        let words: Vec<String> =
            words.map(|word| if word == "N" || word == "T" { "1".to_owned() } else { word }).collect();
        (words.len() > 1 && words[0] == "ordeal").then_some(words)
    };
    candidates.into_iter().filter_map(words).collect()
}

#[test]
fn every_command_in_the_manual_and_the_help_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let (manual, design) = (root.join("docs"), root.join("docs/design"));
    let pages = crate::runs::children(&manual)
        .chain(crate::runs::children(&design))
        .filter(|page| page.extension().is_some_and(|it| it == "md"));
    let mut texts: Vec<String> =
        pages.chain([root.join("README.md")]).map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let program = Arguments::command();
    for command in program.get_subcommands().chain([&program]) {
        texts.push(format!("```\n{}\n```", command.get_after_help().expect("each command has an example")));
    }
    let all: Vec<Vec<String>> = texts.iter().flat_map(|text| commands(text)).collect();
    assert!(all.len() > 80, "{}", all.len());
    for words in all {
        // Prose may name a command without its arguments.
        let is_named = words.len() == 2 && program.find_subcommand(&words[1]).is_some();
        let error = Arguments::try_parse_from(&words).err().filter(|error| error.use_stderr() && !is_named);
        assert!(error.is_none(), "`{}`: {}", words.join(" "), error.unwrap());
    }
}

//! Finds the words of a command that a shell or an interpreter reads as code, and keeps values out of that code.

use super::shell::{self, Place};
use super::{Part, Template, TemplateError};

const SHELLS: [&str; 10] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "yash", "rbash", "hush"];
/// These hand what follows `-c` to a shell.
const WRAPPERS: [&str; 5] = ["su", "runuser", "flock", "script", "sg"];
/// These read any of their arguments as a script, in a syntax or on a machine that is not known.
const EVALUATORS: [&str; 9] = ["ssh", "watch", "parallel", "fish", "csh", "tcsh", "nu", "pwsh", "powershell"];
/// Each with the letters of the options that code follows.
const INTERPRETERS: [(&str, &str); 7] = [
    ("python", "c"),
    ("node", "ep"),
    ("nodejs", "ep"),
    ("bun", "ep"),
    ("ruby", "e"),
    ("perl", "eE"),
    ("php", "r"),
];

/// What reads a word as code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Language {
    Shell,
    Interpreter,
    Unknown,
}

impl Template {
    /// Makes templates the words of one command, so that a value in a script among them stays text.
    pub fn command(mut words: Vec<Self>) -> Vec<Self> {
        let sources: Vec<&str> = words.iter().map(Self::source).collect();
        for (language, word) in languages(&sources).into_iter().zip(&mut words) {
            let count = word.parts.iter().filter(|part| part.literal().is_none()).count();
            word.places = match language {
                Some(Language::Shell) if word.parts.len() > 1 => {
                    let pieces = word.parts.iter().map(|part| part.literal().unwrap_or(shell::HOLE));
                    Some(shell::places(&pieces.collect::<String>()))
                        .filter(|places| places.len() == count)
                        .unwrap_or_else(|| vec![Place::Evaluated; count])
                }
                Some(Language::Shell | Language::Unknown) => vec![Place::Evaluated; count],
                Some(Language::Interpreter) => vec![Place::Interpreted; count],
                None => Vec::new(),
            };
        }
        words
    }

    /// The script, given the text of each part. It assigns the values to variables first, and a shell
    /// never reads the value of a variable as code.
    pub(super) fn script(&self, texts: &[String]) -> Result<String, TemplateError> {
        let (mut assignments, mut script) = (String::new(), String::new());
        let mut places = self.places.iter().zip(1..);
        for (part, text) in self.parts.iter().zip(texts) {
            let Some((place, number)) = part.literal().is_none().then(|| places.next()).flatten() else {
                script.push_str(text);
                continue;
            };
            let (before, after) = match place {
                Place::Unquoted => ("\"", "\""),
                Place::DoubleQuoted => ("", ""),
                Place::SingleQuoted => ("'\"", "\"'"),
                _ if place.can_hold(text) => {
                    script.push_str(text);
                    continue;
                }
                _ => return Err(refusal(part, place)),
            };
            assignments += &format!("ordeal_value_{number}='{}'; ", text.replace('\'', r"'\''"));
            script += &format!("{before}${{ordeal_value_{number}}}{after}");
        }
        Ok(assignments + &script)
    }
}

/// The value is left out, since it may be a secret.
fn refusal(part: &Part, place: &Place) -> TemplateError {
    let example = match place {
        Place::Interpreted => format!(r#"["python3", "-c", "import sys; print(sys.argv[1])", "{part}"]"#),
        _ => format!(r#"["sh", "-c", 'echo "$1"', "sh", "{part}"]"#),
    };
    TemplateError::Refused(format!(
        "the value of `{part}` would be read as code where it stands in this script; \
         pass it as an argument instead, as in {example}"
    ))
}

/// The name of the program that a word would run, without its folder and version.
fn program(word: &str) -> &str {
    let name = word.rsplit('/').next().unwrap_or_default();
    if name == "${SHELL}" { "fish" } else { name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') }
}

fn has_option(word: &str, letters: &str) -> bool {
    word.strip_prefix('-').is_some_and(|options| {
        options.chars().all(|c| c.is_ascii_alphanumeric()) && options.contains(|c| letters.contains(c))
    })
}

/// A shell may come after other programs, as in `docker exec db sh -c SCRIPT`.
fn languages(words: &[&str]) -> Vec<Option<Language>> {
    let mut languages = vec![None; words.len()];
    let (mut shell, mut interpreter, mut is_wrapped) = (None, None, false);
    for (index, word) in words.iter().enumerate() {
        let (name, before) = (program(word), index.checked_sub(1).map_or("", |before| words[before]));
        let is_option = word.starts_with(['-', '+']) && !word.contains([' ', '{', '\n']);
        let is_argument = |letters| has_option(before, letters) || before == "+o" || before == "+O";
        languages[index] = match (shell, interpreter) {
            (Some(has_c), _) if is_option || is_argument("oO") && !word.contains([' ', '{']) => {
                shell = Some(has_c || has_option(word, "c"));
                continue;
            }
            (Some(true), _) => Some(Language::Shell),
            _ if is_wrapped && (has_option(before, "c") || before == "--command") => Some(Language::Shell),
            _ if is_wrapped && word.starts_with("--command=") => Some(Language::Unknown),
            (_, Some(letters)) if has_option(before, letters) || before == "--eval" => {
                Some(Language::Interpreter)
            }
            (_, Some(_)) if word.starts_with("--eval=") => Some(Language::Interpreter),
            (_, Some(_)) if is_option || has_option(before, "WXrI") => continue,
            _ => None,
        };
        // Not at `kubectl get pods watch`, say, or at a service that happens to have such a name.
        if EVALUATORS.contains(&name) && (index == 0 || !["watch", "parallel", "nu"].contains(&name)) {
            languages[index + 1..].fill(Some(Language::Unknown));
            break;
        }
        shell = (SHELLS.contains(&name) && !["-s", "--shell"].contains(&before)).then_some(false);
        interpreter = INTERPRETERS.iter().find(|(known, _)| *known == name).map(|(_, letters)| *letters);
        is_wrapped |= WRAPPERS.contains(&name);
    }
    languages
}

/// The place that a script's values have if it runs another script, which they may be part of.
pub(super) fn nested(script: &str) -> Option<Place> {
    let unquoted = script.replace(['\'', '"', '\\'], "").replace(['\n', ';', '&', '|', '(', ')', '`'], " ; ");
    let words: Vec<&str> = unquoted.split_whitespace().collect();
    let has = |names: &[&str]| words.iter().any(|word| names.contains(word));
    let starts = |names: &[&str]| {
        let leads =
            [";", "then", "do", "else", "if", "while", "until", "{", "!", "exec", "command", "builtin"];
        let before = [";"].into_iter().chain(words.iter().copied());
        before.zip(&words).any(|(before, word)| leads.contains(&before) && names.contains(word))
    };
    // A shell that is given no file reads its script from a pipe or a here-document.
    let reads_input = words.iter().enumerate().any(|(index, word)| {
        let is_shell = SHELLS.contains(&program(word.split('<').next().unwrap_or_default()));
        let next = words.get(index + 1).filter(|_| !word.contains('<'));
        is_shell
            && next.is_none_or(|next| next.starts_with([';', '<', '>', '-']) || next.starts_with("/dev/"))
    });
    // Bash evaluates the operands of these, and a subscript in one can run a command.
    let does_sums = has(&["[["]) && has(&["-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"])
        || starts(&["declare", "local", "typeset"]) && has(&["-i"]);
    let languages: Vec<Language> = words.split(|word| *word == ";").flat_map(languages).flatten().collect();
    if reads_input
        || does_sums
        || starts(&["eval", "trap", "let", "alias"])
        || languages.iter().any(|language| *language != Language::Interpreter)
    {
        return Some(Place::Evaluated);
    }
    (!languages.is_empty()).then_some(Place::Interpreted)
}

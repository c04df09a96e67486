//! A value in a command's script stays text, as real shells read it.
#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a test may panic")]

use std::process::Command;

use ordeal_core::Config;
use ordeal_core::config::Action;
use ordeal_core::generator::Generator;
use ordeal_core::template::{Scope, TemplateError};
use serde_json::{Value as Json, json};

const VALUES: [&str; 7] = [
    "plain-1",
    "",
    "O'Brien  \"é\" * ~ \\n \\",
    "$(echo ran) `echo ran` $HOME",
    "'; echo ran; '\"; echo ran; \"",
    "a\necho ran\n) }",
    "x[$(echo ran >&2)]",
];

struct One<'a>(&'a str);

impl Scope for One<'_> {
    fn variable(&mut self, _: &str) -> Option<Json> {
        Some(self.0.into())
    }

    fn environment(&mut self, _: &str) -> Option<String> {
        Some(self.0.into())
    }

    fn generate(&mut self, _: &Generator) -> Json {
        self.0.into()
    }
}

fn words(command: &[&str], value: &str) -> Result<Vec<String>, TemplateError> {
    let text = format!("[[operation]]\nname = 'a'\nservice = 'a'\nlet.v = 1\nrun = {}", json!(command));
    let Action::Command { run, .. } = Config::parse("t", &text).unwrap().operations()[0].clone().action
    else {
        panic!("it is a command")
    };
    run.iter().map(|word| word.render(&mut One(value))).collect()
}

/// All that it prints.
fn run(command: &[&str], value: &str) -> Result<String, TemplateError> {
    let words = words(command, value)?;
    let output = Command::new(&words[0]).args(&words[1..]).output().unwrap();
    Ok(String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_value_arrives_as_it_is_however_it_is_quoted() {
    for script in [
        "printf '<%s>' {v}",
        "printf '<%s>' ${V}",
        "printf %s '<{v}>'",
        "printf %s \"<{v}>\"",
        "printf %s \\<{choice a|b}\\>",
        "a={v}; printf %s \"<$a>\"",
        "set -eu # it's {v}\n: \\' \"'\" '\"' a#b; printf %s \"<{v}>\"",
        "printf %s \"$(printf '<%s>' {v})\"",
        "printf %s \"$( (printf %s \"<{v}>\") )\"",
        "a=`printf %s '<{v}>'`; printf %s \"$a\"",
        ": $((1 << 2)) $${a:-\"b\"} $$; printf %s '<{v}>'",
        "case {v} in {v}) printf %s '<{v}>';; esac",
        "f() {{ printf %s '<{v}>'; }}; f a",
        "cat <<END\n<{v}>\nEND",
        "cat <<-END\n\t<$(printf %s '{v}>')\n\tEND",
        "cat <<'END'\n<{v}>\nEND",
        ": <<A <<\\B\nit's\nA\n\"\nB\nprintf %s '<{v}>'",
    ] {
        for (shell, value) in ["sh", "bash"].into_iter().flat_map(|shell| VALUES.map(|it| (shell, it))) {
            let printed = run(&[shell, "-c", script], value).unwrap();
            assert_eq!(printed.trim_end(), format!("<{value}>"), "{shell}: {script}");
        }
    }
}

#[test]
fn a_shell_is_found_behind_its_options_and_other_programs() {
    for start in [
        &["/bin/sh", "-ec"][..],
        &["sh", "-c", "-e", "--"],
        &["bash", "--norc", "-euo", "pipefail", "-c"],
        &["bash", "-co", "pipefail"],
        &["env", "A=1", "timeout", "60", "sh", "-c"],
        &["sh", "-c", "exec \"$@\"", "sh", "bash", "-c"],
    ] {
        let command = [start, &["printf '<%s>' {v} \"$1\"", "sh", "{v}"]].concat();
        assert_eq!(run(&command, VALUES[3]).unwrap(), format!("<{0}><{0}>", VALUES[3]), "{start:?}");
    }
    assert!(words(&["su", "-s", "/bin/sh", "app", "-c", "echo {v}"], "$a").unwrap()[5].contains("='$a'"));
}

#[test]
fn where_a_value_would_be_read_again_only_a_plain_one_passes() {
    for command in [
        &["sh", "-c", "eval echo {v}"][..],
        &["sh", "-c", "sh -c 'echo {v}'"],
        &["sh", "-c", "echo 'echo {v}' | sh"],
        &["sh", "-c", "bash <<END\necho {v}\nEND"],
        &["sh", "-c", "trap 'echo {v}' EXIT"],
        &["sh", "-c", "echo $(({v}))"],
        &["sh", "-c", "echo $${absent:-{v}}"],
        &["sh", "-c", "echo \\{v}"],
        &["sh", "-c", "echo $(case a in a) echo {v};; esac)"],
        &["bash", "-c", "echo $'{v}'"],
        &["bash", "-c", "[[ {v} -eq 7 ]] && echo 7"],
        &["bash", "-c", "(({v})) && echo 7"],
        &["bash", "-c", "a[{v}]=1; echo $${!a[@]}"],
    ] {
        assert_eq!(run(command, "7").unwrap(), "7\n", "{command:?}");
        for value in &VALUES[2..] {
            let said = words(command, value).unwrap_err().to_string();
            assert!(said.contains(r#"'echo "$1"', "sh", "{v}"]"#), "{command:?}: {said}");
        }
    }
    for command in [
        &["sh", "-c", "{v}"][..],
        &["ssh", "host", "echo", "{v}"],
        &["python3", "-B", "-c", "print('{v}')"],
        &["sh", "-c", "node -e 'console.log(\"{v}\")'"],
    ] {
        assert!(words(command, "a1").is_ok() && words(command, VALUES[4]).is_err(), "{command:?}");
    }
    assert!(words(&["sh", "-c", "cat <<'END'\n<{v}>\nEND"], "a\nEND\necho ran").is_err());
}

#[test]
fn an_argument_is_no_script() {
    for command in [
        &["echo", "-c", "a {v}"][..],
        &["sh", "script.sh", "-c", "a {v}"],
        &["python3", "manage.py", "-c", "a {v}"],
        &["python3", "-c", "print(1)", "a {v}"],
        &["useradd", "-s", "/bin/bash", "-c", "a {v}"],
    ] {
        assert_eq!(words(command, "'$b").unwrap().pop().unwrap(), "a '$b", "{command:?}");
    }
}

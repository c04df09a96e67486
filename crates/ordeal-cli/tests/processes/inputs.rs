//! Secrets, Windows files and unruly services, through the whole binary.

use std::path::Path;

use crate::support::{Folder, assert_says, run};

const SECRET: &str = "planted/\"é\"+value";
/// The service repeats its secret in several encodings, and a restart makes its answer wrong.
const SERVICE: &str = r#"
echo life >> "$DATA_DIR/lives"
printf '%s\n' "$API_TOKEN" "$DATABASE_URL" 'planted%2F%22%c3%a9%22%2Bvalue' 'planted\/\"\u00e9\"+value' > "$DATA_DIR/said"
printf %s "$API_TOKEN" | base64 >> "$DATA_DIR/said"
cat "$DATA_DIR/said"
touch "$DATA_DIR/up"
exec sleep 1000
"#;
const CONFIG: &str = r#"
app = { settle = "10ms", recover_within = "1m30s", start_within = 60 }
faults = { kinds = ["kill"], placements = ["before"], hold = "500ms" }
explore.replay_attempts = 1

[[process]]
name = "café"
run = "sh 'my service.sh'"
health = "test -f {data}/up"
env.DATABASE_URL = "postgres://app:planted-password@db/shop"

[[operation]]
name = "zähle"
service = "café"
run = ["sh", "-c", '''
cd "$DATA_DIR"
if test $(wc -l < lives) = 1
then echo fine
else cat said
fi''', "${API_TOKEN}"]
read_only = true
expect.text = "fine"

[[table]]
name = "größen"
service = "café"
run = ["sh", "-c", 'echo "nr;wert"; sed "s/\"/\"\"/g; s/.*/1;\"&\"/" "$DATA_DIR/said"']
format = "csv"
delimiter = ";"
"#;

fn everything_in(folder: &Path) -> String {
    let read = |path: &Path| match path.is_dir() {
        true => everything_in(path),
        false => String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned(),
    };
    std::fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn a_file_from_powershell_goes_through_the_loop_and_no_secret_comes_out() {
    let folder = Folder::with(&[("my service.sh", SERVICE)]);
    let config = CONFIG.replace('\n', "\r\n");
    let wide: Vec<u8> = format!("\u{feff}{config}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(folder.path.join("ordeal.toml"), wide).unwrap();
    let ordeal = |line: &str, exit_code| {
        let (stdout, stderr) =
            run(folder.command(&line.split(' ').collect::<Vec<_>>()).env("API_TOKEN", SECRET), exit_code);
        stdout + &stderr
    };
    let found = ordeal("explore --verbose --save --html=out/r.html --junit=out/r.xml --markdown=out/r.md", 1);
    assert_says(&found, &["zähle: café was killed", "LogLine", "REDACTED_1"]);
    let verified = ordeal("verify --json", 1);
    assert_says(&verified, &["zähle.text still breaks"]);

    let kept = [".ordeal", "ordeal-regressions", "out"].map(|name| everything_in(&folder.path.join(name)));
    let all = [found, verified, ordeal("show --all", 0), kept.concat()].concat();
    for start in ["planted", "cGxhbnRlZ"] {
        assert_eq!(all.lines().find(|line| line.contains(start)), None);
    }
}

#[test]
fn a_mistake_is_shown_without_the_password_beside_it() {
    for source in [
        "postgres = 'postgres://app:planted@db/x'",
        "postgres = 'host=db password=planted'",
        "headers = { Authorization = 'Bearer planted' }",
    ] {
        let config = format!("table = [{{ name = 't', {source}, qeury = '' }}]");
        let said = Folder::with(&[("ordeal.toml", &config)]).text(&["check", "--json"], 2);
        assert!(said.contains("did you mean `query`?") && !said.contains("planted"), "{said}");
    }
}

fn with_service(keys: &str, operation: &str) -> Folder {
    let config = format!(
        "app = {{ start_within = '1s', recover_within = '1s' }}\nfaults.kinds = []\n[[process]]\nname = 'app'\n{keys}\n\
         [[operation]]\nname = 'ask'\n{operation}"
    );
    Folder::with(&[("ordeal.toml", &config)])
}

#[test]
fn a_crash_loop_ends_the_run_with_its_last_words() {
    let folder = with_service(
        "run = ['sh', '-c', 'echo no database; exit 1']\nrestart = true",
        "request = 'GET http://app/'",
    );
    assert_says(&folder.text(&["explore"], 3), &["no database"]);
}

#[test]
fn a_command_that_never_stops_printing_is_given_up() {
    let folder =
        with_service("run = 'sleep 1000'", "service = 'app'\nrun = 'yes'\nsetup = true\ntimeout = '2m'");
    folder.append("ordeal.toml", "[[operation]]\nname = 'other'\nservice = 'app'\nrun = 'true'");
    assert_says(&folder.text(&["explore"], 3), &["cut short"]);
}

#[test]
fn what_a_service_prints_is_no_command_to_a_ci_runner() {
    let print = r#"printf '::error::a\n##[error]b \033[2J \342\200\256c\n'; exit 1"#;
    let folder = with_service("run = 'sh app.sh'", "request = 'GET http://app/'");
    folder.write("app.sh", print);
    let reports = ["--html=r.html", "--junit=r.xml", "--markdown=r.md"];
    let text = folder.text(&[&["explore", "--verbose"][..], &reports].concat(), 3);
    assert_says(&text, &["  | ::error::a\n", "  | # #[error]b"]);
    let (json, _) = run(&mut folder.command(&["report", "--json"]), 0);
    assert_says(&serde_json::from_str::<serde_json::Value>(&json).unwrap().to_string(), &["##[error]b"]);
    let files = ["r.html", "r.xml", "r.md"].map(|name| folder.read(name));
    for shown in [text, json, folder.text(&["show", "--all"], 0)].iter().chain(&files) {
        assert!(!shown.contains("##[") && !shown.contains(['\u{1b}', '\u{202e}']), "{shown}");
        assert!(shown.lines().all(|line| !line.trim_start().starts_with("::")), "{shown}");
    }
}

#[test]
fn a_value_stays_text_in_every_kind_of_script() {
    let config = r#"
        app.settle = "10ms"
        faults = { kinds = ["own"], hold = "100ms" }
        outside.allow = ["./"]
        [[process]]
        name = "app"
        run = ["sh", "-c", "echo ${WORDS} > {data}/process; exec sleep 1000"]
        health = ["sh", "-c", "grep -qF '${WORDS}' {data}/process"]
        [[operation]]
        name = "say"
        setup = true
        service = "app"
        run = ["sh", "-c", "cat $DATA_DIR/process"]
        capture.said = "text"
        [[operation]]
        name = "repeat"
        service = "app"
        run = ["sh", "-c", 'echo "{said}" | tee operation']
        [[table]]
        name = "rows"
        service = "app"
        run = ["sh", "-c", "echo {said} > table; echo [1]"]
        [[fault]]
        name = "own"
        inject = "sh -c 'echo ${WORDS} > fault; touch on'"
        heal = "rm on"
        proof = "test -e on"
    "#;
    let (folder, words) = (Folder::with(&[("ordeal.toml", config)]), "a'b  $(touch ran); `touch ran` \"");
    run(folder.command(&["explore"]).env("WORDS", words), 0);
    assert_eq!(
        ["operation", "table", "fault"].map(|name| folder.read(name)),
        [0; 3].map(|_| format!("{words}\n"))
    );
    assert!(!folder.path.join("ran").exists());
}

#[test]
fn a_fault_that_never_stops_printing_is_given_up() {
    let folder = with_service("run = 'sleep 1000'", "service = 'app'\nrun = 'true'");
    folder.edit("ordeal.toml", "kinds = []", "kinds = ['loud']");
    folder.append("ordeal.toml", "[[fault]]\nname = 'loud'\ninject = 'yes'\nheal = 'true'");
    assert_says(&folder.text(&["explore"], 3), &["printed over 256 MiB"]);
}

#[test]
fn a_table_over_a_limit_is_not_waited_for() {
    let folder = with_service("run = 'sleep 1000'", "service = 'app'\nrun = 'true'");
    folder.edit("ordeal.toml", "recover_within = '1s'", "recover_within = '1h'");
    folder.append(
        "ordeal.toml",
        "[[table]]\nname = 'wide'\nservice = 'app'\nrun = 'seq -s, -f c%g 3000'\nformat = 'csv'\n\
         [[invariant]]\nname = 'same'\neach = 'select count(*) as n from wide, wide_before'\nmust = 'n > 0'",
    );
    assert_says(&folder.text(&["explore"], 3), &["limit of 2000 columns"]);
}

#[test]
fn an_answer_that_is_too_deep_to_read_is_no_finding() {
    let operation = "service = 'app'\nrun = 'cat deep.json'\nexpect.json = { '$.ok' = true }";
    let folder = with_service("run = 'sleep 1000'", operation);
    folder.write("deep.json", &format!(r#"{{"ok": true, "a": {}{}}}"#, "[".repeat(200), "]".repeat(200)));
    assert_says(&folder.text(&["explore"], 3), &["nested deeper"]);
}

#[test]
fn the_command_of_observe_has_a_deadline_and_the_passes_a_rate() {
    let folder = with_service("run = 'sleep 1000'", "service = 'app'\nrun = ['sh', '-c', 'echo >> passes']");
    let script = "trap 'touch undone; exit' TERM; : > passes; sleep 1000 & wait";
    let said = folder.text(&["observe", "--max-time=2s", "--rate=0.01", "--", "sh", "-c", script], 3);
    assert_says(&said, &["did not end within 2s", "--max-time"]);
    assert!(folder.path.join("undone").exists() && folder.read("passes").len() <= 1);
}

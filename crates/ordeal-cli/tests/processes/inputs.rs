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

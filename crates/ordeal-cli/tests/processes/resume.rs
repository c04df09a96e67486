//! Ctrl-C loses nothing, and `--resume` goes on only with the same app.

use ordeal_core::config::Runner::Process;

use crate::runners::{app, signal, started};
use crate::support::assert_says;

#[test]
fn a_finding_is_saved_while_its_run_goes_on_and_a_signal_keeps_it() {
    let folder = app("compose_e2e", Process, "buggy");
    folder.append("ordeal.toml", "[faults]\nkinds = ['kill']");
    folder.write("notes.txt", "one");
    let ordeal = started(&folder, &["explore", "--save", "--max-time=5m"], "saved ordeal-regressions/");
    assert_says(&folder.read("ordeal-regressions/manifest.json"), &["read_status"]);
    assert_eq!(signal(ordeal, "-INT"), Some(130));
    assert_says(&folder.text(&["report"], 0), &["degraded", "interrupted"]);

    folder.write("notes.txt", "another");
    let ordeal = started(&folder, &["explore", "--resume", "--max-time=5m"], "notes.txt has changed");
    signal(ordeal, "-KILL");
}

#[test]
fn a_sweep_is_resumed_until_nothing_is_left() {
    let folder = app("compose_e2e", Process, "fixed");
    folder.append("ordeal.toml", "[faults]\nkinds = ['kill', 'partition']\nrepeats = 0");
    let run = |more: &[&str], code| folder.text(&[&["explore", "--watch", "0"], more].concat(), code);
    assert_says(&run(&["--resume"], 2), &["no sweep under .ordeal that can be resumed"]);
    // The last trials take a whole `hold` each, which leaves the signal time.
    assert_eq!(signal(started(&folder, &["explore", "--watch", "0"], "[5/"), "-TERM"), Some(143));
    let said = run(&["--resume"], 0);
    assert!(said.contains("6 of 6 owed trials done") && !said.contains("[4/"), "{said}");
    assert_says(&run(&["--resume"], 2), &["left nothing to resume"]);
}

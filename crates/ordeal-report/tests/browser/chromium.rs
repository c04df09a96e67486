//! Headless Chromium, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value as Json, json};
use tempfile::TempDir;

/// Chromium reads commands from descriptor 3 and answers on 4. Its sandbox does not start as root.
const LAUNCH: &str = "exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
                      --remote-debugging-pipe --user-data-dir=\"$0\" 3<&0 4>&1 >/dev/null 2>&1";

pub(crate) struct Tab {
    browser: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Json>,
    /// What the browser said unasked.
    pub(crate) events: Vec<Json>,
    folder: TempDir,
}

impl Tab {
    /// Loads the page from a file, with the network off.
    pub(crate) fn open(page: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut launch = Command::new("sh");
        launch.args(["-c", LAUNCH]).arg(folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut browser = launch.spawn().unwrap();
        let answers = BufReader::new(browser.stdout.take().unwrap());
        let mut tab = Self { browser, answers, session: None, events: Vec::new(), folder };
        let target = tab.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let attached = tab.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        tab.session = Some(attached["sessionId"].clone());
        for domain in ["Page", "Network", "Log"] {
            tab.call(&format!("{domain}.enable"), json!({}));
        }
        let offline =
            json!({ "offline": true, "latency": 0, "downloadThroughput": 0, "uploadThroughput": 0 });
        tab.call("Network.emulateNetworkConditions", offline);
        tab.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        tab.load(page);
        tab
    }

    pub(crate) fn load(&mut self, page: &str) {
        let file = self.folder.path().join("report.html");
        std::fs::write(&file, page).unwrap();
        self.events.clear();
        self.call("Page.navigate", json!({ "url": format!("file://{}", file.display()) }));
        self.eval("new Promise(done => document.readyState == 'complete' ? done() : onload = () => done())");
    }

    pub(crate) fn call(&mut self, method: &str, params: Json) -> Json {
        let mut command = json!({ "id": 1, "method": method, "params": params });
        self.session.iter().for_each(|session| command["sessionId"] = session.clone());
        write!(self.browser.stdin.as_ref().unwrap(), "{command}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "chromium ended; is it installed?");
            let mut message: Json = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub(crate) fn eval(&mut self, script: &str) -> Json {
        let params = json!({ "expression": script, "returnByValue": true, "awaitPromise": true });
        let mut outcome = self.call("Runtime.evaluate", params);
        assert!(outcome["exceptionDetails"].is_null(), "{outcome}");
        outcome["result"]["value"].take()
    }

    pub(crate) fn press(&mut self, key: &str, code: u8) {
        let text = char::from(code).to_string();
        for kind in ["keyDown", "keyUp"] {
            let event = json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", event);
        }
    }
}

impl Drop for Tab {
    /// Chromium ends when its pipe closes.
    fn drop(&mut self) {
        drop(self.browser.stdin.take());
        let _ = self.browser.wait();
    }
}

//! A headless Chromium, driven through WebDriver. It can resolve no name, and so reaches only loopback.

use base64::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::process::{Process, eventually, free_port, isolated, loopback_client};
use crate::tools::tool;

/// WebDriver's codes for keys that are no character.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session_url: String,
    _driver: Process,
    _home: tempfile::TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (home, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut command = isolated(tool("chromedriver"));
        let driver =
            Process::start(command.arg(format!("--port={port}")).env("HOME", home.path()).env("TMPDIR", home.path()));
        let url = format!("http://127.0.0.1:{port}");
        eventually("chromedriver listens", || loopback_client().get(format!("{url}/status")).send().is_ok());

        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1200,900",
        ];
        let is_root = std::os::unix::fs::MetadataExt::uid(&home.path().metadata().unwrap()) == 0;
        if is_root {
            arguments.push("--no-sandbox");
        }
        let options = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = call(&format!("{url}/session"), json!({ "capabilities": { "alwaysMatch": options } }));
        let session_url = format!("{url}/session/{}", session["sessionId"].as_str().unwrap());
        Self { session_url, _driver: driver, _home: home }
    }

    pub fn open(&self, url: &str) {
        self.call("url", json!({ "url": url }));
    }

    /// Runs the body of a function in the page, and waits if it returns a promise.
    pub fn evaluate(&self, script: &str) -> Value {
        self.call("execute/sync", json!({ "script": script, "args": [] }))
    }

    /// What a person can read on the page, with any white space as one space.
    pub fn text(&self) -> String {
        Vec::from_iter(self.evaluate("return document.body.innerText").as_str().unwrap().split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn await_text(&self, text: &str) {
        eventually(&format!("the page shows {text:?}"), || self.text().contains(text));
    }

    /// Presses each key in turn.
    pub fn press(&self, keys: &str) {
        let down_and_up = |key: char| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let actions = Vec::from_iter(keys.chars().flat_map(down_and_up));
        self.call("actions", json!({ "actions": [{ "type": "key", "id": "keyboard", "actions": actions }] }));
    }

    /// Presses Tab until a link or a button with this name has the focus, and then Enter.
    #[track_caller]
    pub fn choose(&self, name: &str) {
        let focused_name = "const node = document.activeElement; return node.ariaLabel ?? node.innerText";
        eventually(&format!("the keyboard reaches {name:?}"), || {
            self.press(TAB);
            self.evaluate(focused_name) == name
        });
        self.press(ENTER);
    }

    pub fn emulate(&self, width: u32, height: u32, color_scheme: &str) {
        let size = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": size }));
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": color_scheme }] });
        self.call("goog/cdp/execute", json!({ "cmd": "Emulation.setEmulatedMedia", "params": media }));
    }

    /// The window as a PNG file.
    pub fn screenshot(&self) -> Vec<u8> {
        let answer = self.call("goog/cdp/execute", json!({ "cmd": "Page.captureScreenshot", "params": {} }));
        BASE64_STANDARD.decode(answer["data"].as_str().unwrap()).unwrap()
    }

    /// What the browser has put on its console since the last call, such as exceptions and breaches of the page's policy.
    pub fn console(&self) -> Value {
        self.call("se/log", json!({ "type": "browser" }))
    }

    fn call(&self, command: &str, body: Value) -> Value {
        call(&format!("{}/{command}", self.session_url), body)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = loopback_client().request(Method::DELETE, &self.session_url).send();
    }
}

fn call(url: &str, body: Value) -> Value {
    let response = loopback_client().post(url).timeout(std::time::Duration::from_secs(120)).json(&body).send().unwrap();
    let is_success = response.status().is_success();
    let mut answer: Value = response.json().unwrap();
    assert!(is_success, "{url}: {answer}");
    answer["value"].take()
}

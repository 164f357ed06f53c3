//! Headless Chromium on a lab's host, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use crate::lab::{Host, PATIENCE, eventually};

const START: &str = "exec chromium --headless --remote-debugging-pipe --no-sandbox --disable-gpu \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage \
    --no-first-run --window-size=1280,900 --user-data-dir=\"$HOME/chromium\" \
    3<&0 4>&1 </dev/null >\"$HOME/chromium.log\" 2>&1";

/// A browser with one tab. It ends when this is dropped.
#[derive(Debug)]
pub struct Browser {
    /// Each exception that a page did not catch, and each load that its policy refused.
    pub complaints: Vec<Value>,
    process: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    /// The text that was last looked at, for a test that fails.
    seen: String,
}

impl Browser {
    /// Starts it. It saves no downloads.
    pub fn on(host: &Host) -> Self {
        let mut command = host.command("sh");
        command.args(["-c", START]).env("TMPDIR", host.dir());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("sh");
        let pipe = BufReader::new(process.stdout.take().expect("a pipe"));
        let (post, messages) = mpsc::sync_channel(64);
        std::thread::spawn(move || {
            let all = pipe.split(0).map_while(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
            all.map_while(|message| post.send(message).ok()).count()
        });
        let (complaints, seen) = Default::default();
        let mut browser = Self { complaints, process, messages, session: None, calls: 0, seen };
        browser.call("Browser.setDownloadBehavior", json!({ "behavior": "deny" }));
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser
    }

    /// Goes to `url`. Returns whether that is a page, rather than a download.
    pub fn open(&mut self, url: &str) -> bool {
        self.call("Page.navigate", json!({ "url": url }))["errorText"].is_null()
    }

    /// The value of a JavaScript expression in the page, or null if it throws.
    pub fn value(&mut self, expression: &str) -> Value {
        let call = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", call)["result"]["value"].take()
    }

    /// Waits until an element that `selector` matches shows `text`.
    #[track_caller]
    pub fn sees(&mut self, selector: &str, text: &str) -> &mut Self {
        self.wait_for(selector, text, "true")
    }

    /// Waits for a link or a button that shows `label` and can be pressed, and presses it.
    #[track_caller]
    pub fn press(&mut self, label: &str) -> &mut Self {
        self.wait_for("a, button:enabled", label, "(it.click(), true)")
    }

    /// Gives the page a window of this width.
    pub fn resize(&mut self, width: u32) {
        let size =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    #[track_caller]
    fn wait_for(&mut self, selector: &str, text: &str, then: &str) -> &mut Self {
        let (selector, text) = (json!(selector), json!(text));
        let look = format!(
            "[...document.querySelectorAll({selector})].some((it) => \
             it.innerText.includes({text}) && {then}) || document.body.innerText"
        );
        eventually(&format!("{selector} shows {text}"), || {
            let found = self.value(&look);
            self.seen = found.as_str().unwrap_or_default().into();
            found == true
        });
        self
    }

    /// The result of a DevTools call; null if it fails, as it may while a page is replaced.
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": params });
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        let pipe = self.process.stdin.as_mut().expect("a pipe");
        pipe.write_all(format!("{call}\0").as_bytes()).expect("a browser that listens");
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).expect("a browser that answers");
            if message["id"] == self.calls {
                return message["result"].take();
            }
            let entry = &message["params"]["entry"];
            let is_refusal = entry["source"] == "security" && entry["level"] == "error";
            if is_refusal || message["method"] == "Runtime.exceptionThrown" {
                self.complaints.push(message);
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the page ----\n{}\n{:?}", self.seen, self.complaints);
        }
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

//! Headless Chromium, driven over the DevTools protocol on a pipe. The browser can resolve no host name.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::MetadataExt,
    process::{Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
};

use crate::harness::{PATIENCE, Scratch, Tethered, Value, json, text, until};

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1280,900",
];

pub struct Browser {
    process: Tethered,
    messages: Receiver<Value>,
    session: Option<String>,
    calls: u64,
    events: Vec<Value>,
    folder: Scratch,
}

impl Browser {
    pub fn start() -> Self {
        let folder = Scratch::create();
        // Chromium cannot use its sandbox when it runs as root.
        let is_root = fs::metadata(folder.join(".")).unwrap().uid() == 0;
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null"#, "sh"])
            .args(FLAGS)
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", folder.join("profile").display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(folder.join("log")).unwrap());
        let mut process = Tethered::spawn(&mut command);
        let (output, (sender, messages)) = (BufReader::new(process.child.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || {
            let mut messages = output.split(0).map_while(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
            messages.try_for_each(|message| sender.send(message))
        });

        let mut browser = Self { process, messages, session: None, calls: 0, events: Vec::new(), folder };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(text(&session["sessionId"]).to_owned());
        for domain in ["Runtime", "Log", "Network", "Page"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = session.as_str().into();
        }
        self.process.child.stdin.as_mut().unwrap().write_all(format!("{call}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).unwrap_or_else(|error| {
                panic!("Chromium: {error}\n{}", fs::read_to_string(self.folder.join("log")).unwrap())
            });
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// Opens the page from a file, as somebody who got it by mail would.
    pub fn open(&mut self, html: &str) {
        let path = self.folder.join(format!("page-{}.html", self.calls));
        fs::write(&path, html).unwrap();
        let url = format!("file://{}", path.display());
        self.call("Page.navigate", json!({"url": url}));
        let has_loaded = format!("location.href == {} && document.readyState == 'complete'", json!(url));
        until("the page has loaded", || self.evaluate(&has_loaded) == true);
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut reply = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    /// The text of each visible element that matches the selector.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let visible = format!("[...document.querySelectorAll({})].filter(e => e.checkVisibility())", json!(selector));
        serde_json::from_value(self.evaluate(&format!("{visible}.map(e => e.innerText.replace(/\\s+/g, ' ').trim())")))
            .unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// Focuses the element and presses the space bar, which also shows that the element needs no mouse.
    pub fn press(&mut self, selector: &str) {
        self.evaluate(&format!("document.querySelector({}).focus()", json!(selector)));
        for kind in ["keyDown", "keyUp"] {
            let key = json!({"type": kind, "key": " ", "text": " ", "windowsVirtualKeyCode": 32});
            self.call("Input.dispatchKeyEvent", key);
        }
    }

    /// Replaces the text in the field by typing.
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.evaluate(&format!("{{ const e = document.querySelector({}); e.focus(); e.select() }}", json!(selector)));
        self.call("Input.insertText", json!({"text": text}));
    }

    /// The browser's errors, blocked content and dialogs, and its requests for anything but the page.
    pub fn complaints(&mut self) -> Vec<&Value> {
        self.evaluate("0");
        let is_complaint = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Log.entryAdded" | "Page.javascriptDialogOpening") => true,
            Some("Network.requestWillBeSent") => event["params"]["type"] != "Document",
            _ => false,
        };
        self.events.iter().filter(is_complaint).collect()
    }
}

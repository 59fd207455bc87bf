//! Headless Chromium, driven with real keys, clicks and taps through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{Folder, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-smooth-scrolling --user-data-dir=chromium --window-size=1280,900";

/// What every script can use. `named` finds the first match of a selector whose text starts so.
const HELPERS: &str = "
    const all = (selector) => [...document.querySelectorAll(selector)].filter((node) => node.checkVisibility());
    const texts = (selector) => all(selector).map((node) => node.textContent);
    const named = (selector, text) => all(selector).find((node) => node.textContent.trim().startsWith(text));";

/// Each key by its name, with its Windows code and the text that it types.
const KEYS: [(&str, u8, &str); 9] = [
    ("Tab", 9, ""),
    ("Enter", 13, "\r"),
    ("Escape", 27, ""),
    ("End", 35, ""),
    ("Home", 36, ""),
    ("ArrowLeft", 37, ""),
    ("ArrowUp", 38, ""),
    ("ArrowRight", 39, ""),
    ("ArrowDown", 40, ""),
];

pub(crate) fn browser_flags() -> Vec<&'static str> {
    let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
    FLAGS.split_whitespace().chain(as_root).collect()
}

pub(crate) struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    calls: u64,
    session: Value,
    is_phone: bool,
}

impl Folder {
    pub(crate) fn in_browser(&self, page: &str) -> Browser {
        let script = r#"exec chromium --remote-debugging-pipe "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
        let mut command = self.command("sh", &[&["-c", script, "sh"], &browser_flags()[..]].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Browser { child, replies, calls: 0, session: Value::Null, is_phone: false };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))
            ["sessionId"]
            .take();
        browser.call("Runtime.enable", json!({}));
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser.call("Page.navigate", json!({"url": format!("file://{}", self.path(page).display())}));
        browser.awaits("location.protocol + document.readyState", "file:complete");
        browser
    }
}

impl Browser {
    /// Fails if a script of the page has thrown meanwhile.
    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.child.stdin.as_mut().unwrap(), "{request}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut reply: Value =
                serde_json::from_slice(bytes.split_last().expect("chromium has ended").1).unwrap();
            assert!(reply["method"] != "Runtime.exceptionThrown" && reply["error"].is_null(), "{reply}");
            if reply["id"] == self.calls {
                return reply["result"].take();
            }
        }
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub(crate) fn ask(&mut self, expression: &str) -> Value {
        let expression = format!("{{ {HELPERS} ({expression}) }}");
        let mut answer = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true}),
        );
        assert!(answer["exceptionDetails"].is_null(), "{expression}\n{answer}");
        answer["result"]["value"].take()
    }

    #[track_caller]
    pub(crate) fn has(&mut self, expression: &str, expected: impl Into<Value>) -> &mut Self {
        assert_eq!(self.ask(expression), expected.into(), "{expression}");
        self
    }

    /// For what follows a key later, as going back does.
    #[track_caller]
    pub(crate) fn awaits(&mut self, expression: &str, expected: impl Into<Value>) -> &mut Self {
        let expected = expected.into();
        wait_until(&format!("{expression} to be {expected}"), || self.ask(expression) == expected);
        self
    }

    /// From here on, the screen is 390 pixels wide and clicks are taps.
    pub(crate) fn become_phone(&mut self) -> &mut Self {
        let screen = json!({"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": true});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call("Emulation.setTouchEmulationEnabled", json!({"enabled": true}));
        self.is_phone = true;
        self.awaits("document.documentElement.scrollWidth", 390)
    }

    /// The point at `share` of the element's width, once it is in view.
    #[track_caller]
    fn point_in(&mut self, selector: &str, text: &str, share: f64) -> Value {
        let node = format!("named({}, {})", json!(selector), json!(text));
        self.ask(&format!("{node}.scrollIntoView({{ block: 'center' }})"));
        self.settle();
        self.ask(&format!("((box) => ({{ x: box.x + {share} * box.width, y: box.y + box.height / 2 }}))({node}.getBoundingClientRect())"))
    }

    fn settle(&mut self) {
        self.ask("new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))");
    }

    fn mouse(&mut self, kind: &str, point: &Value) {
        let event =
            json!({"type": kind, "x": point["x"], "y": point["y"], "button": "left", "clickCount": 1});
        self.call("Input.dispatchMouseEvent", event);
    }

    /// On the first match of `selector` whose text starts with `text`.
    #[track_caller]
    pub(crate) fn click(&mut self, selector: &str, text: &str) -> &mut Self {
        let point = self.point_in(selector, text, 0.5);
        if self.is_phone {
            self.call("Input.dispatchTouchEvent", json!({"type": "touchStart", "touchPoints": [point]}));
            self.call("Input.dispatchTouchEvent", json!({"type": "touchEnd", "touchPoints": []}));
        } else {
            ["mousePressed", "mouseReleased"].iter().for_each(|kind| self.mouse(kind, &point));
        }
        self.settle();
        self
    }

    /// Between two shares of an element's width.
    pub(crate) fn drag(&mut self, selector: &str, shares: [f64; 2]) -> &mut Self {
        let [start, end] = shares.map(|share| self.point_in(selector, "", share));
        for (kind, point) in [("mousePressed", &start), ("mouseMoved", &end), ("mouseReleased", &end)] {
            self.mouse(kind, point);
        }
        self
    }

    /// Names of keys, each perhaps after `Shift+`.
    pub(crate) fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.split(' ') {
            let (name, modifiers) = key.strip_prefix("Shift+").map_or((key, 0), |name| (name, 8));
            let (_, code, text) = KEYS.into_iter().find(|(known, ..)| *known == name).unwrap();
            for kind in ["keyDown", "keyUp"] {
                let event = json!({"type": kind, "key": name, "windowsVirtualKeyCode": code, "text": text, "modifiers": modifiers});
                self.call("Input.dispatchKeyEvent", event);
            }
        }
        self
    }

    /// Presses Tab until the focus is on a match of `selector` whose text starts with `text`.
    #[track_caller]
    pub(crate) fn tab_to(&mut self, selector: &str, text: &str) -> &mut Self {
        let is_there = format!("document.activeElement === named({}, {})", json!(selector), json!(text));
        assert!(
            (0..300).any(|_| self.press("Tab").ask(&is_there) == true),
            "Tab never reaches {selector} {text}"
        );
        self.settle();
        self
    }

    /// In the place of what the focused field holds.
    pub(crate) fn type_in(&mut self, text: &str) -> &mut Self {
        self.ask("document.activeElement.select()");
        self.call("Input.insertText", json!({"text": text}));
        self
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends with its pipe, and takes its own children along.
        self.child.stdin = None;
        _ = self.child.wait();
    }
}

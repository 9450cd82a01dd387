//! A real Chromium, driven through chromedriver. It can reach no host.

use std::{path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::{Port, User, eventually, tools};

pub const DEBIAN_PACKAGES: &[&str] = &["chromium", "chromium-driver"];

/// The keys that have no character, as `WebDriver` writes them.
pub mod keys {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const RIGHT: &str = "\u{e014}";
}

pub fn is_installed() -> bool {
    ["chromium", "chromedriver"].iter().all(|program| tools::on_path(program).is_some())
}

pub struct Browser {
    /// Chromium ends with it, since the two talk through a pipe.
    _driver: Child,
    _port: Port,
    url: String,
}

async fn post(url: String, body: Value) -> Result<Value> {
    let send = move || {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        let mut reply = agent.post(&url).send(body.to_string())?;
        let text = reply.body_mut().with_config().limit(u64::MAX).read_to_string()?;
        ensure!(reply.status().is_success(), "{url}: {text}");
        Ok(serde_json::from_str::<Value>(&text)?["value"].take())
    };
    tokio::task::spawn_blocking(send).await?
}

impl Browser {
    pub async fn start(user: &User) -> Result<Self> {
        let missing = || format!("this needs a browser: apt-get install {}", DEBIAN_PACKAGES.join(" "));
        let [chromium, driver] = ["chromium", "chromedriver"].map(|name| tools::on_path(name).with_context(missing));
        let port = Port::reserve()?;
        let driver = user.run(driver?).arg(format!("--port={}", port.address().port()));
        let driver = driver.into_command()?.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        eventually("chromedriver listens", async || Ok(tokio::net::TcpStream::connect(port.address()).await?)).await?;

        let profile =
            format!("--user-data-dir={}", user.dir().join(format!("chromium-{}", port.address().port())).display());
        let mut args =
            vec![profile.as_str(), "--headless", "--disable-gpu", "--remote-debugging-pipe", "--window-size=1320,1000"];
        args.extend(["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic", "--no-first-run"]);
        args.extend(["--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"]);
        // Chromium does not start as root with its sandbox.
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted =
            json!({"goog:chromeOptions": {"binary": chromium?, "args": args}, "goog:loggingPrefs": {"browser": "ALL"}});
        let url = format!("http://{}/session", port.address());
        let session = post(url.clone(), json!({"capabilities": {"alwaysMatch": wanted}})).await?;
        let url = format!("{url}/{}", session["sessionId"].as_str().context("no session was made")?);
        Ok(Self { _driver: driver, _port: port, url })
    }

    async fn send(&self, command: &str, body: Value) -> Result<Value> {
        post(format!("{}/{command}", self.url), body).await
    }

    /// Returns once the page has loaded.
    pub async fn open(&self, file: &Path) -> Result<()> {
        self.send("url", json!({"url": "about:blank"})).await?;
        self.send("url", json!({"url": format!("file://{}", file.display())})).await.map(drop)
    }

    pub async fn evaluate(&self, expression: &str) -> Result<Value> {
        self.send("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until the first element for a CSS selector shows all these words, and returns all that it shows.
    pub async fn until_shown(&self, selector: &str, words: &[&str]) -> Result<String> {
        eventually(&format!("{selector} shows {words:?}"), async || {
            let shown = self.evaluate(&format!("document.querySelector({}).innerText", json!(selector))).await?;
            let shown = shown.as_str().unwrap_or_default();
            ensure!(words.iter().all(|word| shown.contains(word)), "it shows {shown}");
            Ok(shown.to_owned())
        })
        .await
    }

    /// Presses each key in turn, wherever the focus is.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.send("actions", json!({"actions": [keyboard]})).await.map(drop)
    }

    /// A command of Chromium's own debugging protocol.
    pub async fn command(&self, name: &str, parameters: Value) -> Result<Value> {
        self.send("goog/cdp/execute", json!({"cmd": name, "params": parameters})).await
    }

    /// What the console has shown since the last call. A request that the page's policy blocks shows there too.
    pub async fn console(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.send("se/log", json!({"type": "browser"})).await?)?)
    }

    pub async fn save_screenshot(&self, file: &Path) -> Result<()> {
        let shot = self.command("Page.captureScreenshot", json!({})).await?;
        Ok(std::fs::write(file, BASE64_STANDARD.decode(shot["data"].as_str().unwrap_or_default())?)?)
    }
}

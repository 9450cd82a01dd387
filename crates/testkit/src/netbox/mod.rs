//! A real NetBox on loopback, with its PostgreSQL and Redis, and `cadastre-netbox` to run against it.

mod install;
mod program;
mod proxy;
mod servers;

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use install::{install, obstacle};
pub use program::Program;
pub use proxy::{Call, Fault, Proxy};
use serde_json::{Value, json};
use servers::Backends;

use crate::sandbox::{Daemon, Sandbox};
use crate::{Port, eventually};

const ADMIN: &str = "admin";
const PASSWORD: &str = "For-tests-on-loopback-0nly";

pub struct NetBox {
    /// Has the rights that `docs/guides/netbox.md` asks for, and no others.
    pub token: String,
    /// May only look.
    pub read_only_token: String,
    admin_token: String,
    port: Port,
    _server: Daemon,
    _backends: Backends,
}

impl NetBox {
    /// Starts one that is empty, and that serves at most `page_size` objects at a time.
    pub async fn start(page_size: usize) -> Result<Self> {
        let (installation, sandbox, port) = (install().await?, Sandbox::new(true)?, Port::reserve()?);
        let database = sandbox.dir().join("database");
        crate::Run::new("cp").arg("-a").arg(installation.database()).arg(&database).ok().await?;
        let backends = Backends::start(&installation, &sandbox, &database, page_size).await?;
        let mut command = Command::new(installation.program("python"));
        command
            .args(["-m", "gunicorn", "netbox.wsgi", "--threads=4", "--timeout=0"])
            .arg(format!("--bind={}", port.address()));
        let mut server = sandbox.spawn("netbox", command.env("NETBOX_ROOT", sandbox.dir()))?;

        let url = format!("http://{}", port.address());
        let admin_token = eventually("NetBox answers", async || {
            server.ensure_running()?;
            provision(&url, ADMIN).await
        })
        .await?;
        let (token, read_only_token) = Default::default();
        let mut netbox = Self { token, read_only_token, admin_token, port, _server: server, _backends: backends };
        netbox.token = netbox.add_user("cadastre", &["view", "add", "change", "delete"]).await?;
        netbox.read_only_token = netbox.add_user("onlooker", &["view"]).await?;
        Ok(netbox)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    async fn add_user(&self, name: &str, actions: &[&str]) -> Result<String> {
        let user = self.create("users/users", json!({"username": name, "password": PASSWORD})).await?;
        let records = json!(["ipam.prefix", "ipam.iprange", "ipam.ipaddress"]);
        for (types, actions) in [(records, actions), (json!(["ipam.vrf"]), &["view"])] {
            let permission = json!({"name": name, "object_types": types, "actions": actions, "users": [user["id"]]});
            self.create("users/permissions", permission).await?;
        }
        provision(&self.url(), name).await
    }

    /// A request as the administrator. `path` is below `/api/`.
    pub async fn request(&self, method: &str, path: &str, body: Option<Value>) -> Result<Value> {
        call(method, format!("{}/api/{path}", self.url()), Some(&self.admin_token), body).await
    }

    /// `table` is a path such as `ipam/prefixes`.
    pub async fn create(&self, table: &str, object: Value) -> Result<Value> {
        self.request("POST", &format!("{table}/"), Some(object)).await
    }

    pub async fn list(&self, table: &str, query: &str) -> Result<Vec<Value>> {
        let mut all: Vec<Value> = Vec::new();
        loop {
            let start = all.last().and_then(|last| last["id"].as_u64()).map_or(0, |id| id + 1);
            let page = self.request("GET", &format!("{table}/?limit=0&start={start}&{query}"), None).await?;
            all.extend(page["results"].as_array().context("a page has no results")?.iter().cloned());
            if page["next"].is_null() {
                return Ok(all);
            }
        }
    }
}

async fn provision(url: &str, user: &str) -> Result<String> {
    let credentials = json!({"username": user, "password": PASSWORD});
    let token = call("POST", format!("{url}/api/users/tokens/provision/"), None, Some(credentials)).await?;
    let (key, secret) = token["key"].as_str().zip(token["token"].as_str()).context("NetBox gave no token")?;
    Ok(format!("nbt_{key}.{secret}"))
}

async fn call(method: &str, url: String, token: Option<&str>, body: Option<Value>) -> Result<Value> {
    let mut request = http::Request::builder().method(method).uri(&url).header("content-type", "application/json");
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    let response = exchange(request.body(body.map(|body| body.to_string()).unwrap_or_default().into_bytes())?).await?;
    let text = String::from_utf8_lossy(response.body());
    ensure!(response.status().is_success(), "{method} {url}: {} {text}", response.status());
    Ok(if text.is_empty() { Value::Null } else { serde_json::from_str(&text)? })
}

async fn exchange(request: http::Request<Vec<u8>>) -> Result<http::Response<Vec<u8>>> {
    tokio::task::spawn_blocking(move || {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
        let (head, mut body) =
            config.timeout_global(Some(Duration::from_mins(5))).build().new_agent().run(request)?.into_parts();
        Ok(http::Response::from_parts(head, body.read_to_vec()?))
    })
    .await?
}

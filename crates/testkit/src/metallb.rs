//! MetalLB's real controller on a throwaway control plane. No speaker runs, so nothing is announced.
//!
//! The controller serves its metrics on every interface, and its probes on a fixed port. So it runs in a network
//! namespace that has only a loopback, on which a relay stands in for the API server. That needs root.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cluster::GO_ENVIRONMENT;
use crate::host::{Host, can_make_namespaces};
use crate::kit::{Contents, Folder};
use crate::tools::on_path;
use crate::{Daemon, User, eventually};

pub const NAMESPACE: &str = "metallb-system";
/// Names its ServiceAccount, and a Pod that never runs. The controller does not start without that Pod.
pub const NAME: &str = "controller";

const CONTENTS: Contents = Contents {
    variable: "CADASTRE_METALLB",
    project: "MetalLB",
    program: "controller",
    crd: "ipaddresspools.metallb.io",
};

/// The user's own copy of MetalLB.
pub struct Kit(Folder);

impl Kit {
    /// Reads the folder that `CADASTRE_METALLB` names. Fails if it is incomplete, or if this machine cannot run it.
    pub fn find() -> Result<Self> {
        let folder = CONTENTS.find()?;
        for program in ["ip", "nsenter", "setpriv", "unshare"] {
            ensure!(on_path(program).is_some(), "running MetalLB needs {program}: apt-get install iproute2 util-linux");
        }
        ensure!(can_make_namespaces(), "MetalLB runs in a network namespace of its own, and making one needs root");
        Ok(Self(folder))
    }
}

/// Whether a pool of MetalLB's serves Services that do not ask for it. This is its `autoAssign`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assignment {
    Automatic,
    Manual,
}

/// The running controller, killed on drop.
pub struct MetalLb {
    process: Daemon,
    command: Command,
    admin: User,
    _relay: tokio::sync::oneshot::Sender<()>,
    host: Host,
}

impl MetalLb {
    /// Installs the CRDs of the user's [`Kit`], starts its controller, and waits until that works. It has no pool yet.
    pub async fn start(admin: &User) -> Result<Self> {
        let Kit(kit) = Kit::find()?;
        let account = install(admin, &kit).await?;
        let host = Host::start(&admin.endpoint.sandbox, "metallb").await?;
        let port = account.url.parse::<http::Uri>()?.port_u16().context("the API server's URL has no port")?;
        let relay = host.borrow_port(port)?;

        let mut command = host.command_on_network(&kit.program);
        command.args(["--webhook-mode=disabled", "--ml-secret-name=", "--namespace", NAMESPACE, "--pod-name", NAME]);
        command.env("KUBECONFIG", account.kubeconfig()).env("TMPDIR", admin.dir()).envs(GO_ENVIRONMENT);
        let mut process = host.spawn(NAME, &mut command)?;
        until_configured(&mut process, 0).await?;
        Ok(Self { process, command, admin: admin.clone(), _relay: relay, host })
    }

    pub fn process(&mut self) -> &mut Daemon {
        &mut self.process
    }

    /// Kills and starts the controller, which then rebuilds what it knows from the Services.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.kill();
        let earlier = configurations(&self.process);
        self.process = self.host.spawn(NAME, &mut self.command)?;
        until_configured(&mut self.process, earlier).await
    }

    /// Creates or changes an `IPAddressPool`, and waits until the controller has loaded it.
    pub async fn set_pool(&self, name: &str, ranges: &[&str], assignment: Assignment) -> Result<()> {
        let spec = json!({"addresses": ranges, "autoAssign": assignment == Assignment::Automatic});
        let pool = with(object("metallb.io/v1beta1", "IPAddressPool", name), "spec", spec);
        let before = self.admin.get("IPAddressPool", &format!("{NAMESPACE}/{name}")).await.unwrap_or_default();
        let earlier = configurations(&self.process);
        let after =
            self.admin.kubectl(["apply", "--filename=-", "--output=json"]).stdin(pool.to_string()).json().await?;
        eventually("MetalLB has loaded its pool", async || {
            ensure!(
                after["spec"] == before["spec"] || configurations(&self.process) > earlier,
                "its log does not say so"
            );
            Ok(())
        })
        .await
    }
}

/// How often the controller has loaded its pools, in all its runs. A pool's status does not say which spec it is for.
fn configurations(process: &Daemon) -> usize {
    process.log().matches("config reloaded").count()
}

async fn until_configured(process: &mut Daemon, earlier: usize) -> Result<()> {
    eventually("MetalLB has loaded its configuration", async || {
        process.ensure_running()?;
        ensure!(configurations(process) > earlier, "its log does not say so");
        Ok(())
    })
    .await
}

/// Creates what the controller needs, and returns its identity. Of a Service, that may write only the status.
async fn install(admin: &User, kit: &Folder) -> Result<User> {
    kit.install_crds(admin).await?;
    let rule = |group, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let rules = json!([
        rule("", &["namespaces", "pods", "services"], &["get", "list", "watch"]),
        rule("", &["services/status"], &["update"]),
        rule("", &["events"], &["create", "patch"]),
        rule("metallb.io", &["*"], &["*"]),
    ]);
    let rbac =
        |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "metallb"}});
    let binding = with(rbac("ClusterRoleBinding"), "roleRef", json!({"kind": "ClusterRole", "name": "metallb"}));
    let pod =
        json!({"serviceAccountName": NAME, "schedulerName": "none", "containers": [{"name": NAME, "image": "none"}]});
    for object in [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}),
        object("v1", "ServiceAccount", NAME),
        with(rbac("ClusterRole"), "rules", rules),
        with(binding, "subjects", json!([{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": NAME}])),
        with(object("v1", "Pod", NAME), "spec", pod),
    ] {
        admin.create(&object).await.with_context(|| format!("cannot create MetalLB's {}", object["kind"]))?;
    }
    let account = admin.as_service_account(NAMESPACE, NAME).await?;
    // The controller exits if this, its first request, fails.
    eventually("MetalLB has its rights", async || Ok(account.get("Pod", &format!("{NAMESPACE}/{NAME}")).await?))
        .await?;
    Ok(account)
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": NAMESPACE, "name": name}})
}

fn with(mut object: Value, field: &str, value: Value) -> Value {
    object[field] = value;
    object
}

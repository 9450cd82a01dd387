//! An Ethernet segment that leads nowhere else, and plain machines on it.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::Value;

use super::DEBIAN_CNI_DIR;
use crate::host::Host;
use crate::sandbox::Sandbox;
use crate::{Output, Run, workspace};

/// The bridge `br0` in namespaces of its own. Dereferences to the machine that holds the bridge, where each port is
/// named after the machine that it leads to.
pub struct Switch {
    machine: Machine,
    sandbox: Arc<Sandbox>,
}

impl Switch {
    /// A switch with no cluster, which starts in a moment.
    pub async fn start() -> Result<Self> {
        Self::start_in(&Sandbox::new(true)?, "switch").await
    }

    pub(super) async fn start_in(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        let machine = Machine(Host::start(sandbox, name).await?);
        machine.ip("link add br0 up type bridge").await?;
        Ok(Self { machine, sandbox: Arc::clone(sandbox) })
    }

    /// A machine whose `eth0` is on this switch, up and without an address.
    pub async fn add_machine(&self, name: &str) -> Result<Machine> {
        let machine = self.unconnected_machine(name).await?;
        self.connect(&machine.0, "eth0").await?;
        machine.ip("link set eth0 up").await?;
        Ok(machine)
    }

    /// A machine with only a loopback, as a pod is before the CNI has run.
    pub async fn unconnected_machine(&self, name: &str) -> Result<Machine> {
        Host::start(&self.sandbox, name).await.map(Machine)
    }

    /// Gives `host` a new interface, which is down.
    pub(super) async fn connect(&self, host: &Host, interface: &str) -> Result<()> {
        // `ip` looks a pid up in its own namespace, where the other host's is unknown.
        let link = format!("link add {} up master br0 type veth peer name {interface} netns {}", host.name, host.pid());
        Run::from(self.machine.0.command_on_network("ip")).args(link.split(' ')).ok().await.map(drop)
    }
}

impl Deref for Switch {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

/// A machine that is in no cluster. It ends when it is dropped.
pub struct Machine(Host);

impl Machine {
    pub fn run(&self, program: &str) -> Run {
        self.0.run(program)
    }

    /// Runs `ip` with these words.
    pub async fn ip(&self, line: &str) -> Result<()> {
        self.0.ip(line).await
    }

    /// What `ip` prints for these words.
    pub async fn show(&self, line: &str) -> Result<Value> {
        self.run("ip").arg("-json").args(line.split(' ')).json().await
    }

    /// The MAC of `eth0`.
    pub async fn mac(&self) -> Result<String> {
        Ok(self.show("link show eth0").await?[0]["address"].as_str().context("eth0 has no MAC")?.to_owned())
    }

    /// Runs the CNI plugin that `config` names for the `eth0` of `pod`, as a container runtime on this machine would.
    /// Debian's plugins and our build of `cadastre-cni` are on its path.
    pub async fn call_cni(&self, command: &str, pod: &Machine, config: &Value) -> Result<Output> {
        let ours = workspace::program("cadastre-cni")?;
        let folders = [DEBIAN_CNI_DIR.as_ref(), ours.parent().context("cadastre-cni is in no folder")?];
        let plugin = config["type"].as_str().context("the configuration has no type")?;
        let program = folders.iter().map(|folder| folder.join(plugin)).find(|path| path.exists());
        Run::from(self.0.command_on_network(program.with_context(|| format!("there is no CNI plugin {plugin}"))?))
            .env("CNI_COMMAND", command)
            .env("CNI_CONTAINERID", &pod.0.name)
            .env("CNI_NETNS", format!("/proc/{}/ns/net", pod.0.pid()))
            .env("CNI_IFNAME", "eth0")
            .env("CNI_PATH", std::env::join_paths(folders)?)
            .stdin(config.to_string())
            .output()
            .await
    }
}

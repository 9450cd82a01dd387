//! A throwaway control plane on loopback.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;

use crate::sandbox::{Daemon, Sandbox};
use crate::tools::{self, Program};
use crate::user::Endpoint;
use crate::{Port, Run, User, eventually, strings};

/// How to start a [`Cluster`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ClusterOptions {
    service_ranges: String,
    api_server_flags: Vec<String>,
    controller_manager_flags: Option<Vec<String>>,
    scheduler: bool,
    show_logs: bool,
    is_durable: bool,
}

impl ClusterOptions {
    /// The default ServiceCIDR's ranges, in place of `10.96.0.0/16,fd00:96::/112`.
    pub fn service_ranges(mut self, ranges: &str) -> Self {
        ranges.clone_into(&mut self.service_ranges);
        self
    }

    pub fn api_server_flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.api_server_flags.extend(strings(flags));
        self
    }

    /// Also runs kube-controller-manager. Its node allocator is off unless a flag turns it on.
    pub fn controller_manager(self) -> Self {
        self.controller_manager_flags([""; 0])
    }

    /// Also runs kube-controller-manager, with these flags.
    pub fn controller_manager_flags(mut self, flags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.controller_manager_flags.get_or_insert_default().extend(strings(flags));
        self
    }

    /// Also runs kube-scheduler.
    pub fn scheduler(mut self) -> Self {
        self.scheduler = true;
        self
    }

    /// Prints no logs at the end. For programs whose output no test harness captures.
    pub fn quiet(mut self) -> Self {
        self.show_logs = false;
        self
    }

    /// etcd syncs each write to the disk, as it does in production, and there is room for a very large cluster.
    pub fn durable(mut self) -> Self {
        self.is_durable = true;
        self
    }

    /// Starts the control plane and waits until it serves.
    pub async fn start(self) -> Result<Cluster> {
        let sandbox = Sandbox::new(self.show_logs)?;
        let (api_port, etcd_port, peer_port) = (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        let endpoint = Endpoint::new(Arc::clone(&sandbox), format!("https://{}", api_port.address())).await?;
        endpoint.authority.write_files(&sandbox, &["127.0.0.1", "localhost"])?;

        let etcd_url = format!("http://{}", etcd_port.address());
        let peer_url = format!("http://{}", peer_port.address());
        let mut etcd_command = go_command(Program::Etcd).await?;
        etcd_command.args(etcd_flags(sandbox.dir(), &etcd_url, &peer_url));
        let mut api_server_command = go_command(Program::KubeApiserver).await?;
        api_server_command
            .args(api_server_flags(sandbox.dir(), &etcd_url, &self.service_ranges))
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"])
            .arg("--endpoint-reconciler-type=none")
            .arg(secure_port_flag(&api_port))
            // Nobody would make the default ServiceAccounts that this plugin asks for.
            .args(self.controller_manager_flags.is_none().then_some("--disable-admission-plugins=ServiceAccount"))
            .args(&self.api_server_flags);
        if self.is_durable {
            // Of two values for one flag, the later counts.
            etcd_command.args(["--unsafe-no-fsync=false", "--quota-backend-bytes=8589934592"]);
            api_server_command.env("GOMEMLIMIT", "12GiB");
        }

        let etcd = start_etcd(&sandbox, &mut etcd_command, &etcd_url).await?;
        let mut cluster = Cluster {
            components: Vec::new(),
            added_api_servers: Vec::new(),
            api_server: sandbox.spawn("kube-apiserver", &mut api_server_command)?,
            etcd,
            api_server_command,
            etcd_command,
            etcd_url,
            peer_url,
            admin: endpoint.user("admin", Some("system:masters")).await?,
            ports: vec![api_port, etcd_port, peer_port],
        };
        cluster.wait_ready().await?;
        if self.scheduler {
            cluster.start_component(Program::KubeScheduler, &[]).await?;
        }
        if let Some(flags) = &self.controller_manager_flags {
            cluster.start_controller_manager(flags).await?;
        }
        Ok(cluster)
    }
}

/// etcd and kube-apiserver, with RBAC, the Node authorizer and `NodeRestriction`.
///
/// Dereferences to its administrator.
pub struct Cluster {
    components: Vec<Daemon>,
    added_api_servers: Vec<AddedApiServer>,
    api_server: Daemon,
    etcd: Daemon,
    api_server_command: Command,
    etcd_command: Command,
    etcd_url: String,
    peer_url: String,
    admin: User,
    ports: Vec<Port>,
}

/// An API server from [`Cluster::add_api_server`].
pub struct AddedApiServer {
    name: String,
    command: Command,
    admin: User,
    daemon: Option<Daemon>,
}

impl AddedApiServer {
    /// Ends the process with SIGKILL.
    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Kills it if it runs, starts it on the same port, and waits until it serves.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill();
        let daemon = self.daemon.insert(self.admin.endpoint.sandbox.spawn(&self.name, &mut self.command)?);
        eventually("the added API server is ready", async || {
            daemon.ensure_running()?;
            Ok(self.admin.request("GET", "/readyz", None).await.map(drop)?)
        })
        .await
    }
}

/// A snapshot of etcd, from [`Cluster::back_up_etcd`].
#[derive(Debug)]
pub struct EtcdBackup(PathBuf);

impl Cluster {
    /// Starts a dual-stack control plane with no controller manager and no scheduler.
    pub async fn start() -> Result<Self> {
        Self::options().start().await
    }

    pub fn options() -> ClusterOptions {
        ClusterOptions {
            service_ranges: "10.96.0.0/16,fd00:96::/112".to_owned(),
            api_server_flags: Vec::new(),
            controller_manager_flags: None,
            scheduler: false,
            show_logs: true,
            is_durable: false,
        }
    }

    /// etcd's client URL, in plain HTTP. [`Program::Etcdctl`] can talk to it.
    pub fn etcd_url(&self) -> &str {
        &self.etcd_url
    }

    pub fn etcd(&mut self) -> &mut Daemon {
        &mut self.etcd
    }

    pub fn api_server(&mut self) -> &mut Daemon {
        &mut self.api_server
    }

    /// Kills the API server if it runs, starts it on the same port, and waits until it serves.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.api_server.kill();
        self.api_server = self.admin.endpoint.sandbox.spawn("kube-apiserver", &mut self.api_server_command)?;
        self.wait_ready().await
    }

    /// Starts one more API server on the same etcd, and returns an administrator who talks to that one.
    pub async fn add_api_server(&mut self) -> Result<User> {
        let (endpoint, port) = (&self.admin.endpoint, Port::reserve()?);
        let mut command = go_command(Program::KubeApiserver).await?;
        // Of two values for one flag, the later counts.
        command.args(self.api_server_command.get_args()).arg(secure_port_flag(&port));
        let admin = endpoint.user_at(&format!("https://{}", port.address()), "admin", Some("system:masters")).await?;
        let name = format!("kube-apiserver-{}", port.address().port());
        let mut server = AddedApiServer { name, command, admin: admin.clone(), daemon: None };
        server.restart().await?;
        self.added_api_servers.push(server);
        self.ports.push(port);
        Ok(admin)
    }

    /// In the order in which they were added.
    pub fn added_api_servers(&mut self) -> &mut [AddedApiServer] {
        &mut self.added_api_servers
    }

    /// Saves a snapshot of etcd while it runs.
    pub async fn back_up_etcd(&self) -> Result<EtcdBackup> {
        let file = self.dir().join(format!("backup-{:016x}", fastrand::u64(..)));
        self.etcdctl().await?.args(["snapshot", "save"]).arg(&file).ok().await?;
        Ok(EtcdBackup(file))
    }

    /// Stops the API server and etcd, and starts both on the backup's data. Resource versions go back with it.
    pub async fn restore_etcd(&mut self, backup: &EtcdBackup) -> Result<()> {
        self.api_server.kill();
        self.etcd.kill();
        let data = etcd_data(self.dir());
        std::fs::remove_dir_all(&data)?;
        let restore = self.etcdctl().await?.args(["snapshot", "restore"]).arg(&backup.0);
        restore.arg("--data-dir").arg(data).args(etcd_member_flags(&self.peer_url)).ok().await?;
        self.etcd = start_etcd(&self.admin.endpoint.sandbox, &mut self.etcd_command, &self.etcd_url).await?;
        self.restart_api_server().await
    }

    async fn etcdctl(&self) -> Result<Run> {
        Ok(self.run(tools::fetch(Program::Etcdctl).await?).args(["--endpoints", &self.etcd_url]))
    }

    async fn wait_ready(&mut self) -> Result<()> {
        eventually("the API server is ready", async || {
            self.etcd.ensure_running()?;
            self.api_server.ensure_running()?;
            self.admin.request("GET", "/readyz", None).await?;
            self.admin.request("GET", "/api/v1/namespaces/default/services/kubernetes", None).await?;
            Ok(())
        })
        .await
    }

    async fn start_controller_manager(&mut self, extra: &[String]) -> Result<()> {
        let flags = [&controller_manager_flags(self.dir()), extra].concat();
        self.start_component(Program::KubeControllerManager, &flags).await?;
        if extra.iter().any(|flag| flag.starts_with("--controllers")) {
            // The controller that we would wait for may be left out.
            return Ok(());
        }
        eventually("the controller manager works", async || {
            self.components.iter_mut().try_for_each(Daemon::ensure_running)?;
            Ok(self.admin.get("ServiceAccount", "default").await.map(drop)?)
        })
        .await
    }

    async fn start_component(&mut self, program: Program, flags: &[String]) -> Result<()> {
        let mut command = go_command(program).await?;
        command.args(component_flags(self.kubeconfig())).args(flags);
        self.components.push(self.admin.endpoint.sandbox.spawn(program.name(), &mut command)?);
        Ok(())
    }
}

impl Deref for Cluster {
    type Target = User;

    fn deref(&self) -> &User {
        &self.admin
    }
}

pub(crate) const GO_ENVIRONMENT: [(&str, &str); 2] = [
    // Trades memory for less garbage collection, which is much of the cost of starting.
    ("GOGC", "400"),
    // Our release of etcd asks for this on Arm, and ignores it elsewhere.
    ("ETCD_UNSUPPORTED_ARCH", "arm64"),
];

async fn go_command(program: Program) -> Result<Command> {
    let mut command = Command::new(tools::fetch(program).await?);
    command.envs(GO_ENVIRONMENT);
    Ok(command)
}

fn secure_port_flag(port: &Port) -> String {
    format!("--secure-port={}", port.address().port())
}

async fn start_etcd(sandbox: &Arc<Sandbox>, command: &mut Command, url: &str) -> Result<Daemon> {
    let mut etcd = sandbox.spawn("etcd", command)?;
    // The API server backs off for a second if its first connection is refused.
    eventually("etcd listens", async || {
        etcd.ensure_running()?;
        Ok(tokio::net::TcpStream::connect(url.trim_start_matches("http://")).await?)
    })
    .await?;
    Ok(etcd)
}

fn etcd_data(dir: &Path) -> PathBuf {
    dir.join("etcd")
}

/// The flags that etcd and a restore of its data must agree on.
fn etcd_member_flags(peer_url: &str) -> [String; 2] {
    [format!("--initial-advertise-peer-urls={peer_url}"), format!("--initial-cluster=default={peer_url}")]
}

pub(crate) fn etcd_flags(dir: &Path, client_url: &str, peer_url: &str) -> Vec<String> {
    let mut flags = vec![
        format!("--data-dir={}", etcd_data(dir).display()),
        format!("--listen-client-urls={client_url}"),
        format!("--advertise-client-urls={client_url}"),
        format!("--listen-peer-urls={peer_url}"),
        "--unsafe-no-fsync".to_owned(),
        // The only member still waits for an election.
        "--heartbeat-interval=20".to_owned(),
        "--election-timeout=100".to_owned(),
    ];
    flags.extend(etcd_member_flags(peer_url));
    flags
}

pub(crate) fn api_server_flags(dir: &Path, etcd_url: &str, service_ranges: &str) -> Vec<String> {
    let dir = dir.display();
    vec![
        format!("--etcd-servers={etcd_url}"),
        format!("--service-cluster-ip-range={service_ranges}"),
        format!("--tls-cert-file={dir}/pki/apiserver.crt"),
        format!("--tls-private-key-file={dir}/pki/apiserver.key"),
        format!("--client-ca-file={dir}/pki/ca.crt"),
        format!("--service-account-key-file={dir}/pki/sa.pub"),
        format!("--service-account-signing-key-file={dir}/pki/sa.key"),
        "--service-account-issuer=https://kubernetes.default.svc".to_owned(),
        "--authorization-mode=Node,RBAC".to_owned(),
        "--enable-admission-plugins=NodeRestriction".to_owned(),
        "--allow-privileged".to_owned(),
    ]
}

/// The flags that the scheduler and the controller manager share.
pub(crate) fn component_flags(kubeconfig: &Path) -> Vec<String> {
    vec![
        format!("--kubeconfig={}", kubeconfig.display()),
        "--leader-elect=false".to_owned(),
        "--secure-port=0".to_owned(),
    ]
}

pub(crate) fn controller_manager_flags(dir: &Path) -> Vec<String> {
    let dir = dir.display();
    vec![
        format!("--root-ca-file={dir}/pki/ca.crt"),
        format!("--service-account-private-key-file={dir}/pki/sa.key"),
        format!("--flex-volume-plugin-dir={dir}/flex"),
        "--use-service-account-credentials".to_owned(),
    ]
}

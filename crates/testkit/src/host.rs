//! A machine made of Linux namespaces.
//!
//! The namespaces have no names and no link to the real machine's network. They last only as long
//! as their processes, so there is nothing to clean up after any kind of exit.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::sync::oneshot;

use crate::sandbox::{Daemon, Sandbox};
use crate::{Run, eventually};

/// Process 1, which reaps orphans. Its end is the end of every process, pod and mount.
const INIT: &str = "echo started; while :; do sleep 86400 & wait; done";

/// The values that a kubelet would otherwise write to the real machine's kernel.
const KERNEL_SETTINGS: [(&str, &str); 6] = [
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
];

pub(crate) struct Host {
    pub name: String,
    sandbox: Arc<Sandbox>,
    init: Daemon,
}

impl Host {
    pub async fn start(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        unshare.args(["--propagation=private", "sh", "-c", INIT]);
        let mut init = sandbox.spawn(&format!("{name}-init"), &mut unshare)?;
        // Any sooner, entering "its" namespaces would enter the real machine's.
        eventually("the namespaces exist", async || {
            init.ensure_running()?;
            ensure!(init.log().starts_with("started"), "{}", init.log());
            Ok(())
        })
        .await?;
        let host = Self { name: name.to_owned(), sandbox: Arc::clone(sandbox), init };
        host.ip("link set lo up").await?;
        Ok(host)
    }

    /// Names this host's network namespace to `ip`.
    pub fn pid(&self) -> u32 {
        self.init.pid()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        self.sandbox.write(&format!("{}/{name}", self.name), content)
    }

    pub fn dir(&self) -> PathBuf {
        self.sandbox.dir().join(&self.name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let pid = self.pid();
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={pid}")).args(["--net", "--mount", "--uts"]);
        command.arg(format!("--pid=/proc/{pid}/ns/pid_for_children"));
        // nsenter stays as the program's parent, and is what we kill.
        command.args(["setpriv", "--pdeathsig=KILL"]).arg(program);
        self.sandbox.confine(&mut command);
        command
    }

    /// Puts a program on this host's network only. Unlike with [`Self::command`], the process is the program itself.
    pub fn command_on_network(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={}", self.pid())).arg("--net").arg(program);
        command
    }

    pub fn run(&self, program: impl AsRef<OsStr>) -> Run {
        self.command(program).into()
    }

    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Daemon> {
        self.sandbox.spawn(&format!("{}-{name}", self.name), command)
    }

    pub async fn ip(&self, line: &str) -> Result<()> {
        self.run("ip").args(line.split(' ')).ok().await.map(drop)
    }

    /// Gives the host its own name and state folders, and puts the real machine's kernel settings
    /// and cgroups out of the reach of a kubelet.
    pub async fn isolate(&self) -> Result<()> {
        self.run("busybox").args(["hostname", &self.name]).ok().await?;
        for dir in ["/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs"] {
            self.mount(["--bind", "-o", "ro", dir, dir]).await?;
        }
        for (setting, value) in KERNEL_SETTINGS {
            let real = PathBuf::from("/proc/sys").join(setting);
            if real.exists() {
                self.mount(["--bind".into(), self.write(setting, value)?, real]).await?;
            }
        }
        let mounts = fs::read_to_string("/proc/self/mounts")?;
        for point in mounts.lines().filter_map(|line| line.split(' ').nth(1)) {
            if point == "/sys" || point.starts_with("/sys/") {
                self.mount(["-o", "remount,bind,ro", point]).await?;
            }
        }
        let no_resolver = self.write("resolv.conf", "nameserver 127.0.0.1\n")?;
        self.mount(["--bind".into(), no_resolver, "/etc/resolv.conf".into()]).await?;
        self.mount(["-t", "tmpfs", "tmpfs", "/run"]).await?;
        for dir in ["var/lib", "var/log"] {
            fs::create_dir_all(self.dir().join(dir))?;
            self.mount(["--bind".into(), self.dir().join(dir), PathBuf::from("/").join(dir)]).await?;
        }
        // The mounts were made private first, so nothing propagates back to the real machine.
        self.mount(["--make-rshared", "/"]).await
    }

    async fn mount(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
        self.run("mount").arg("--no-mtab").args(args).ok().await.map(drop)
    }

    /// Relays the connections of `listener` to a port on this host, until the result is dropped.
    pub fn forward(&self, listener: TcpListener, port: u16) -> Result<oneshot::Sender<()>> {
        relay_into(self.network()?, listener, port)
    }

    /// Lets this host's programs reach one port of the real machine's loopback as if it were their own, until the
    /// result is dropped.
    pub fn borrow_port(&self, port: u16) -> Result<oneshot::Sender<()>> {
        let network = self.network()?;
        let bind = std::thread::spawn(move || -> Result<TcpListener> {
            enter(&network)?;
            Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port))?)
        });
        let listener = bind.join().map_err(|_| anyhow!("cannot listen on {}", self.name))??;
        relay_into(File::open("/proc/thread-self/ns/net")?, listener, port)
    }

    fn network(&self) -> Result<File> {
        Ok(File::open(format!("/proc/{}/ns/net", self.pid()))?)
    }
}

/// Whether this machine lets us make what a [`Host`] is made of.
pub(crate) fn can_make_namespaces() -> bool {
    let trial = Command::new("unshare").args(["--net", "--mount", "--pid", "--fork", "true"]).output();
    trial.is_ok_and(|output| output.status.success())
}

/// Moves the calling thread, and no other.
fn enter(network: &File) -> Result<()> {
    Ok(move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?)
}

fn relay_into(network: File, listener: TcpListener, port: u16) -> Result<oneshot::Sender<()>> {
    listener.set_nonblocking(true)?;
    let (stop, stopped) = oneshot::channel();
    // A socket stays in the namespace where it was made, so one thread can serve both sides.
    std::thread::spawn(move || -> Result<()> {
        enter(&network)?;
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
            tokio::select! {
                result = relay(listener, port) => result,
                _ = stopped => Ok(()),
            }
        })
    });
    Ok(stop)
}

async fn relay(listener: TcpListener, port: u16) -> Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (mut caller, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut server = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
            caller.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut caller, &mut server).await
        });
    }
}

//! Real Kubernetes for tests, the demo and benchmarks.
//!
//! A [`Cluster`] is etcd and kube-apiserver on loopback. It dereferences to its administrator, a
//! [`User`], who reads and writes objects as JSON and runs kubectl and Helm. [`Cadastre`] installs
//! the chart there and runs the webhook outside the cluster. A [`Kubelet`] plays a node.
//!
//! ```ignore
//! let cluster = Cluster::start().await?;
//! let cadastre = Cadastre::options().short_grace().start(&cluster).await?;
//! cluster.create(&pool).await?;
//! let node = Kubelet::new(&cluster, "a").await?.register().await?;
//! let refusal = cluster.create(&service).await.unwrap_err(); // the API's Status
//! let table = cluster.kubectl(["ipam", "pools"]).ok().await?;
//! eventually("the claim is freed", async || {
//!     let claims = cluster.list("IPAllocation", "").await?;
//!     ensure!(claims.is_empty(), "{claims:?}");
//!     Ok(())
//! })
//! .await?;
//! ```
//!
//! Every process ends when its handle is dropped, or when the process that started it dies.

mod balancer;
pub mod browser;
mod cadastre;
mod cluster;
mod host;
mod image;
mod kit;
mod kubelet;
pub mod metallb;
mod metrics;
pub mod multus;
pub mod netbox;
mod pki;
mod port;
pub mod proxy;
pub mod real_nodes;
pub mod released;
mod replica;
mod run;
mod sandbox;
pub mod tools;
mod user;
mod wait;
pub mod workspace;

pub use cadastre::{Cadastre, CadastreOptions};
pub use cluster::{AddedApiServer, Cluster, ClusterOptions, EtcdBackup};
pub use image::Image;
pub use kubelet::{Kubelet, RunningKubelet};
pub use metrics::Metrics;
pub use port::Port;
pub use replica::{NAMESPACE, Replica};
pub use run::{Output, Run};
pub use sandbox::Daemon;
pub use user::{Refusal, Reply, User};
pub use wait::{eventually, eventually_within};

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> impl Iterator<Item = String> {
    items.into_iter().map(Into::into)
}

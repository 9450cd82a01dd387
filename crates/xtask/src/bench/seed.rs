//! Large populations in seconds.
//!
//! One object is made through the API server and its allocator. Everything that etcd then holds
//! for it is copied, with other names, addresses and UIDs of the same length, which keeps the
//! protobuf encoding valid.

use anyhow::{Result, ensure};
use serde_json::json;

use super::objects::{Kind, NAMESPACE};
use super::plane::Plane;
use crate::etcd::{Entry, Etcd};

/// How many octets have three digits.
const WIDE: usize = 156;
const UID_SHAPE: &[u8] = b"00000000-0000-0000-0000-000000000000";

pub type Copies = Box<dyn Iterator<Item = Entry>>;

/// The last two octets of the `number`th address, and the carry.
fn octets(number: usize) -> (usize, String) {
    (number / WIDE / WIDE, format!("{}.{}", 100 + number / WIDE % WIDE, 100 + number % WIDE))
}

fn node_name(number: usize) -> String {
    format!("seeded-node-{number:06}")
}

pub async fn services(plane: &mut Plane, count: usize) -> Result<Copies> {
    let texts = |number| [format!("seeded-service-{number:06}"), format!("10.96.{}", octets(number).1)];
    let [name, ip] = texts(0);
    let mut service = Kind::Service.object(&name);
    service["spec"]["clusterIP"] = json!(ip);
    let since = Etcd::of(&plane.cluster)?.revision().await?;
    plane.cluster.create(&service).await?;
    copy(plane, since, count, texts).await
}

pub async fn nodes(plane: &mut Plane, count: usize) -> Result<Copies> {
    let texts = |number| {
        let block = format!("10.{}.{}.0", 128 + number / WIDE, 100 + number % WIDE);
        [node_name(number), block, format!("192.168.{}", octets(number).1)]
    };
    let [name, block, ip] = texts(0);
    let mut node = Kind::Node.object(&name);
    node["spec"]["podCIDR"] = json!(format!("{block}/24"));
    node["status"] = json!({
        "addresses": [{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": name}],
        "capacity": {"cpu": "8", "memory": "32Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
    });
    let since = Etcd::of(&plane.cluster)?.revision().await?;
    plane.cluster.create(&node).await?;
    // Cadastre labels the Node for the pod pool, and would otherwise have to label every copy.
    plane.settle().await?;
    copy(plane, since, count, texts).await
}

/// Running pods with floating IPs, spread over seeded nodes.
pub async fn pods(plane: &mut Plane, count: usize, nodes: usize) -> Result<Copies> {
    let texts = move |number| {
        let (carry, octets) = octets(number);
        [format!("seeded-pod-{number:06}"), format!("172.{}.{octets}", 16 + carry), node_name(number % nodes)]
    };
    let [name, ip, node] = texts(0);
    let labels = json!({"ipam.cadastre.dev/floating-ip": "true", "app": "web", "tier": "front"});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": labels},
        "spec": {"nodeName": node, "containers": [{"name": "web", "image": "web:1", "ports": [{"containerPort": 80}]}]},
    });
    let since = Etcd::of(&plane.cluster)?.revision().await?;
    let given = plane.cluster.create(&pod).await?["metadata"]["annotations"]["ipam.cadastre.dev/addresses"].take();
    ensure!(given.to_string().contains(&ip), "the first pod got {given}, not {ip}");
    let status = json!({"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]});
    plane.cluster.patch_status("Pod", &format!("{NAMESPACE}/{name}"), &json!({"status": status})).await?;
    copy(plane, since, count, texts).await
}

/// Running pods that ask for nothing, ten for each Deployment and thirty on each node.
pub async fn ordinary_pods(plane: &mut Plane, count: usize) -> Result<Copies> {
    let texts = |number: usize| {
        let ((carry, octets), set) = (octets(number), format!("application-{:06}-5d8f7c9b6d", number / 10));
        [format!("{set}-x{:04}", number % 10), set, format!("172.{}.{octets}", 16 + carry), node_name(number / 30)]
    };
    let [name, set, ip, node] = texts(0);
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set, "uid": "1", "controller": true});
    let labels = json!({"pod-template-hash": "5d8f7c9b6d"});
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": labels, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "containers": [{"name": "web", "image": "web:1"}]},
    });
    let since = Etcd::of(&plane.cluster)?.revision().await?;
    plane.cluster.create(&pod).await?;
    let status = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}]});
    plane.cluster.patch_status("Pod", &format!("{NAMESPACE}/{name}"), &json!({"status": status})).await?;
    copy(plane, since, count, texts).await
}

/// So many Nodes, twice as many Services, and ten times as many pods with floating IPs.
pub async fn large_cluster(plane: &mut Plane, size: usize) -> Result<()> {
    let copies = [nodes(plane, size).await?, services(plane, 2 * size).await?, pods(plane, 10 * size, size).await?];
    store(plane, copies.into_iter().flatten()).await
}

/// Copies of object 0, which was made after revision `since`, to make up `count`. `texts` gives
/// an object's name, and then all else that differs.
async fn copy<const N: usize>(
    plane: &Plane,
    since: u64,
    count: usize,
    texts: impl Fn(usize) -> [String; N] + Copy + 'static,
) -> Result<Copies> {
    let original = texts(0);
    let mut entries = Etcd::of(&plane.cluster)?.created_after(since).await?;
    entries.retain(|entry| !entry.key.contains("/iphistorypages/"));
    entries.retain(|entry| places(&entry.value, original[0].as_bytes()).next().is_some());
    ensure!(!entries.is_empty(), "etcd holds nothing for {}", original[0]);
    Ok(Box::new(entries.into_iter().flat_map(move |entry| {
        let template = Template::new(entry, &original);
        (1..count).map(move |number| template.copy(number, &texts(number)))
    })))
}

/// Writes while the API server is down: its watches lose events that share a revision.
pub async fn store(plane: &mut Plane, copies: impl Iterator<Item = Entry>) -> Result<()> {
    if let Ok(cadastre) = plane.cadastre() {
        cadastre.kill();
    }
    plane.cluster.api_server().kill();
    Etcd::of(&plane.cluster)?.put(copies).await?;
    plane.cluster.restart_api_server().await?;
    if let Ok(cadastre) = plane.cadastre() {
        cadastre.restart().await?;
    }
    plane.settle().await
}

fn places<'a>(bytes: &'a [u8], text: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
    bytes.windows(text.len()).enumerate().filter(move |(_, window)| *window == text).map(|(place, _)| place)
}

struct Template {
    entry: Entry,
    /// Each text that differs in a copy, and where it is in the value.
    texts: Vec<(String, Vec<usize>)>,
    uids: Vec<usize>,
}

impl Template {
    fn new(entry: Entry, texts: &[String]) -> Self {
        let fits = |(byte, shape): (&u8, &u8)| if *shape == b'-' { byte == shape } else { byte.is_ascii_hexdigit() };
        let windows = entry.value.windows(UID_SHAPE.len()).enumerate();
        let uids =
            windows.filter(|(_, window)| window.iter().zip(UID_SHAPE).all(fits)).map(|(place, _)| place).collect();
        let texts = texts.iter().map(|text| (text.clone(), places(&entry.value, text.as_bytes()).collect())).collect();
        Self { entry, texts, uids }
    }

    fn copy(&self, number: usize, texts: &[String]) -> Entry {
        let (mut key, mut value) = (self.entry.key.clone(), self.entry.value.clone());
        let mut write = |places: &[usize], text: &str| {
            for place in places {
                value[*place..][..text.len()].copy_from_slice(text.as_bytes());
            }
        };
        write(&self.uids, &format!("{number:08x}"));
        for ((old, places), new) in self.texts.iter().zip(texts) {
            key = key.replace(old, new);
            write(places, new);
        }
        Entry { key, value }
    }
}

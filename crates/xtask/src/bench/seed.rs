//! Large populations in seconds.
//!
//! One object is made through the API server and its allocator. Everything that etcd then holds
//! for it is copied, with other names, addresses, UIDs and tokens of the same length, which keeps the
//! protobuf encoding valid.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::objects::NAMESPACE;
use super::plane::Plane;
use super::realistic;
use crate::etcd::{Entry, Etcd};

/// How many octets have three digits.
const WIDE: usize = 156;
/// The pods of one Deployment.
const REPLICAS: usize = 10;
const UID_SHAPE: &[u8] = b"00000000-0000-0000-0000-000000000000";

pub type Copies = Box<dyn Iterator<Item = Entry>>;

/// The last two octets of the `number`th address, and the carry.
fn octets(number: usize) -> (usize, String) {
    (number / WIDE / WIDE, format!("{}.{}", 100 + number / WIDE % WIDE, 100 + number % WIDE))
}

fn node_name(number: usize) -> String {
    format!("seeded-node-{number:06}")
}

fn deployment_name(pod: usize) -> String {
    format!("application-{:06}", pod / REPLICAS)
}

pub fn pod_name(number: usize) -> String {
    format!("{}-{}-x{:04}", deployment_name(number), realistic::TEMPLATE_HASH, number % REPLICAS)
}

pub async fn services(plane: &mut Plane, count: usize, make: fn(&str) -> Value) -> Result<Copies> {
    let texts = |number| [format!("seeded-service-{number:06}"), format!("10.96.{}", octets(number).1)];
    let [name, ip] = texts(0);
    let mut service = make(&name);
    service["spec"]["clusterIP"] = json!(ip);
    let since = Etcd::of(&plane.cluster)?.revision().await?;
    plane.cluster.create(&service).await?;
    copy(plane, since, count, texts).await
}

async fn nodes(plane: &mut Plane, count: usize) -> Result<Copies> {
    let texts = |number| {
        let block = format!("10.{}.{}.0", 128 + number / WIDE, 100 + number % WIDE);
        [node_name(number), block, format!("192.168.{}", octets(number).1)]
    };
    let [name, block, ip] = texts(0);
    let since = Etcd::of(&plane.cluster)?.revision().await?;
    plane.cluster.create(&realistic::node(&name, &format!("{block}/24"), &ip)).await?;
    // Cadastre labels the Node for the pod pool, and would otherwise have to label every copy.
    plane.settle().await?;
    copy(plane, since, count, texts).await
}

/// Running pods of Deployments, with floating IPs, spread over seeded nodes. The Deployments are not copied.
async fn pods(plane: &mut Plane, count: usize, nodes: usize) -> Result<Copies> {
    let deployment = plane.cluster.create(&realistic::deployment(&deployment_name(0))).await?;
    let set = plane.cluster.create(&realistic::replica_set(&deployment)).await?;
    let set_uid = set["metadata"]["uid"].as_str().context("the ReplicaSet has no UID")?.to_owned();
    let (first, rest) = (usize::from_str_radix(&set_uid[..8], 16)?, set_uid[8..].to_owned());
    let texts = move |number| {
        let ((carry, octets), set_uid) = (octets(number), format!("{:08x}{rest}", first ^ (number / REPLICAS)));
        let (ip, node) = (format!("172.{}.{octets}", 16 + carry), node_name(number % nodes));
        [pod_name(number), ip, node, deployment_name(number), set_uid]
    };
    let [name, ip, node, ..] = texts(0);
    let since = Etcd::of(&plane.cluster)?.revision().await?;
    let mut pod = plane.cluster.create(&realistic::pod(&name, &node, &set)).await?;
    let given = pod["metadata"]["annotations"]["ipam.cadastre.dev/addresses"].take();
    ensure!(given.to_string().contains(&ip), "the first pod got {given}, not {ip}");
    plane.cluster.patch_status("Pod", &format!("{NAMESPACE}/{name}"), &realistic::running(&ip)).await?;
    plane.settle().await?;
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

/// So many Nodes, twice as many Services, and pods with floating IPs, all of a realistic size.
pub async fn large_cluster(plane: &mut Plane, node_count: usize, pod_count: usize) -> Result<()> {
    let copies = [
        nodes(plane, node_count).await?,
        services(plane, 2 * node_count, realistic::service).await?,
        pods(plane, pod_count, node_count).await?,
    ];
    store(plane, copies.into_iter().flatten()).await
}

/// Copies of object 0, which was made after revision `since`, to make up `count`. `texts` gives
/// an object's name, and then all else that differs.
async fn copy<const N: usize>(
    plane: &Plane,
    since: u64,
    count: usize,
    texts: impl Fn(usize) -> [String; N] + Clone + 'static,
) -> Result<Copies> {
    let original = texts(0);
    let mut entries = Etcd::of(&plane.cluster)?.created_after(since).await?;
    entries.retain(|entry| !entry.key.contains("/iphistorypages/"));
    entries.retain(|entry| places(&entry.value, original[0].as_bytes()).next().is_some());
    ensure!(!entries.is_empty(), "etcd holds nothing for {}", original[0]);
    let claim = entries.iter().find_map(|entry| serde_json::from_slice::<Value>(&entry.value).ok());
    let token = claim.and_then(|claim| claim["spec"]["token"].as_str().map(String::from));
    Ok(Box::new(entries.into_iter().flat_map(move |entry| {
        let (template, texts) = (Template::new(entry, &original, token.as_deref()), texts.clone());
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
    if plane.cadastre().is_ok() {
        plane.start_replica().await?;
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
    /// Where a UID or the claim's token begins.
    unique: Vec<usize>,
}

impl Template {
    fn new(entry: Entry, texts: &[String], token: Option<&str>) -> Self {
        let fits = |(byte, shape): (&u8, &u8)| if *shape == b'-' { byte == shape } else { byte.is_ascii_hexdigit() };
        let windows = entry.value.windows(UID_SHAPE.len()).enumerate();
        let uids = windows.filter(|(_, window)| window.iter().zip(UID_SHAPE).all(fits)).map(|(place, _)| place);
        let unique = uids.chain(token.iter().flat_map(|token| places(&entry.value, token.as_bytes()))).collect();
        let texts = texts.iter().map(|text| (text.clone(), places(&entry.value, text.as_bytes()).collect())).collect();
        Self { entry, texts, unique }
    }

    fn copy(&self, number: usize, texts: &[String]) -> Entry {
        let (mut key, mut value) = (self.entry.key.clone(), self.entry.value.clone());
        let mut write = |places: &[usize], text: &str| {
            for place in places {
                value[*place..][..text.len()].copy_from_slice(text.as_bytes());
            }
        };
        write(&self.unique, &format!("{number:08x}"));
        for ((old, places), new) in self.texts.iter().zip(texts) {
            key = key.replace(old, new);
            write(places, new);
        }
        Entry { key, value }
    }
}

//! `list` for firewalls and spreadsheets. The sets are loaded by the real programs.

use std::process::Stdio;

use anyhow::Context;
use cadastre_testkit::Run;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    namespaces_and_whole_pools_choose_the_addresses,
    a_spreadsheet_gets_text_and_a_part_never_passes_for_a_set,
    nftables_sets_are_replaced_whole,
    ipset_sets_are_replaced_whole,
}

/// A network namespace, which ends with the process that holds it.
struct Firewall {
    user: User,
    /// Shell functions that run `nft` and `ipset` in there.
    functions: String,
    _holder: Child,
}

impl Firewall {
    async fn start(user: &User) -> Result<Self> {
        let unshare = user.run("unshare").args(["--map-root-user", "--net", "sh", "-c", "echo ready; exec cat"]);
        let mut holder = unshare.into_command()?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        // Until it says so, the process may still be in the machine's own namespace.
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next_line().await?;
        anyhow::ensure!(said.as_deref() == Some("ready"), "cannot make a network namespace");
        let enter =
            format!("nsenter --target {} --user --net --preserve-credentials", holder.id().context("it has ended")?);
        let functions = ["nft", "ipset"].map(|name| format!("{name}() {{ {enter} {name} \"$@\"; }}\n")).concat();
        Ok(Self { user: user.clone(), functions, _holder: holder })
    }

    fn shell(&self, script: &str) -> Run {
        self.user.run("bash").args(["-e", "-o", "pipefail", "-c", &format!("{}{script}", self.functions)])
    }

    /// The members of a set, sorted as text.
    async fn members(&self, program: &str, set: &str) -> Result<Vec<String>> {
        let mut members: Vec<String> = if program == "nftables" {
            let listed = self.shell(&format!("nft --json list set inet cadastre {set}")).json().await?;
            let member = |element: &Value| match element.get("prefix") {
                Some(prefix) => format!("{}/{}", text(&prefix["addr"]), prefix["len"]),
                None => text(element).into(),
            };
            listed["nftables"][1]["set"]["elem"].as_array().into_iter().flatten().map(member).collect()
        } else {
            let saved = self.shell(&format!("ipset save {set}")).ok().await?;
            saved.lines().filter_map(|line| line.strip_prefix(&format!("add {set} "))).map(Into::into).collect()
        };
        members.sort();
        Ok(members)
    }
}

fn exposed(path: &str, address: &str) -> Value {
    service(path).spec(json!({"externalIPs": [address]}))
}

async fn addresses_of(ipam: &Ipam, filters: &str) -> Result<String> {
    let listed = ipam.done(&format!("list -o addresses {filters}"), &[]).await?.stdout;
    Ok(listed.lines().collect::<Vec<_>>().join(" "))
}

async fn namespaces_and_whole_pools_choose_the_addresses(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    let without_the_end = json!({"exclude": ["10.96.201.128/25"]});
    scene.add_pool(&service_pool("shop", "10.96.201.0/24").spec(only_namespace("shop")).spec(without_the_end)).await?;
    scene.add_pool(&balancer_pool("edge", &["198.18.201.1-198.18.201.4"])).await?;
    for object in [
        service_at("shop/web", "10.96.201.10"),
        service("default/other"),
        reservation("10.96.201.9", Some("service/shop/later")),
        reservation("10.96.201.11", None),
    ] {
        scene.create(&object).await?;
    }
    for (filters, expected) in [
        ("--namespace-selector team=a", "10.96.201.9 10.96.201.10"),
        ("--namespace-selector team=a --state in-use", "10.96.201.10"),
        ("--namespace-selector team=a -n default", ""),
        ("--namespace-selector team=a --whole-pools --kind service", "10.96.201.0/25"),
        ("--whole-pools --pool edge", "198.18.201.1 198.18.201.2/31 198.18.201.4"),
        ("--whole-pools --pool shop --range 10.96.201.64/26", "10.96.201.64/26"),
    ] {
        assert_eq!(addresses_of(&ipam, filters).await?, expected, "{filters}");
    }
    assert!(addresses_of(&ipam, "--whole-pools --pool service/default").await?.contains('/'));
    let others = ipam.done("list --namespace-selector team!=a", &["service/default/other"]).await?;
    assert!(!others.stdout.contains("10.96.201."), "{others:?}");
    ipam.done("list --namespace-selector team=z -o addresses", &["no namespace matches"]).await?;
    ipam.done("list --namespace-selector team=a --whole-pools -o addresses", &["edge also serves other namespaces"])
        .await?;
    for line in
        ["--whole-pools", "-o ipset --watch", "-o csv --set-name a", "-o ipset --table a", "-o ipset --set-name a;b"]
    {
        assert_eq!(ipam.fed("", &format!("list {line}"), 2, &["error:"]).await?.stdout, "");
    }
    Ok(())
}

async fn a_spreadsheet_gets_text_and_a_part_never_passes_for_a_set(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    scene.create(&reservation("198.18.202.1", None).spec(json!({"note": "=SUM(1,\"2\")"}))).await?;
    let csv = ipam.done("list -o csv --range 198.18.202.0/24", &[]).await?.stdout;
    let [header, row] = csv.lines().collect::<Vec<_>>()[..] else { panic!("{csv}") };
    assert!(header.starts_with("address,pool,state,owner,"), "{header}");
    assert!(row.starts_with("198.18.202.1,,reserved,") && row.ends_with(r#","'=SUM(1,""2"")",,"#), "{row}");
    assert_eq!(ipam.done("list -o csv --range 198.18.202.9", &[]).await?.stdout, format!("{header}\n"));
    assert_eq!(ipam.done("list -o csv --no-headers --range 198.18.202.1", &[]).await?.stdout, format!("{row}\n"));

    let binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", "default/firewall").with(json!({
        "roleRef": {"kind": "ClusterRole", "name": "cadastre-viewer"},
        "subjects": [{"kind": "User", "name": "firewall"}],
    }));
    scene.create(&binding).await?;
    let tenant = Ipam(scene.as_user("firewall", None).await?);
    eventually("the tenant's view is there", async || tenant.run("list -n default -o ipset").ok().await).await?;
    assert_eq!(tenant.refused("list -o ipset", &["the set would lack all others"]).await?.stdout, "");
    Ok(scene.delete("RoleBinding", "default/firewall").await.map(drop)?)
}

async fn nftables_sets_are_replaced_whole(scene: &mut Scene) -> Result<()> {
    let rule = "nft add chain inet cadastre c; nft add rule inet cadastre c ip saddr @a-b_v4 accept";
    let firewall = sets_are_replaced_whole(scene, "nftables", "nft -f -", rule, 203).await?;
    firewall
        .shell("kubectl ipam list -o nftables --table 'ip filter' | nft -f -; nft list set ip filter cadastre_v4")
        .ok()
        .await?;
    Ok(())
}

async fn ipset_sets_are_replaced_whole(scene: &mut Scene) -> Result<()> {
    // A set that another refers to cannot be destroyed, just as under a rule. The last is left by a run that was stopped.
    let rule = "ipset create rule list:set; ipset add rule a-b_v4
        kubectl ipam list -o ipset --set-name a-b | grep -v -e ^swap -e ^destroy | ipset restore";
    let firewall = sets_are_replaced_whole(scene, "ipset", "ipset restore", rule, 204).await?;
    assert!(!firewall.shell("ipset list -name").ok().await?.contains("_new"));
    Ok(())
}

async fn sets_are_replaced_whole(scene: &Scene, format: &str, load: &str, rule: &str, number: u8) -> Result<Firewall> {
    let firewall = Firewall::start(&Ipam::viewer(scene).await?.0).await?;
    let [block, inside, shared, next, pool] =
        ["0/25", "7", "200", "201", "224/27"].map(|end| format!("198.18.{number}.{end}"));
    for object in [
        node_with_blocks("a", &[&block, "fd00:18::/64"]),
        exposed("shop/inside", &inside),
        exposed("shop/one", &shared),
        exposed("shop/two", &shared),
        reservation(&next, None),
        exposed("shop/six", "fd00:19::1"),
    ] {
        scene.create(&object).await?;
    }
    let renew = async |ranges: &str| {
        firewall.shell(&format!("kubectl ipam list --range {ranges} -o {format} --set-name a-b | {load}")).ok().await?;
        anyhow::Ok([firewall.members(format, "a-b_v4").await?, firewall.members(format, "a-b_v6").await?].concat())
    };
    let all = "198.18.0.0/16,fd00:18::/31";
    assert_eq!(renew(all).await?, [&block, &shared, &next, "fd00:18::/64", "fd00:19::1"]);
    firewall.shell(rule).ok().await?;
    scene.delete("IPAllocation", &next).await?;
    assert_eq!(renew(all).await?, [&block, &shared, "fd00:18::/64", "fd00:19::1"]);
    assert_eq!(renew(&inside).await?, [block.as_str()]);
    assert_eq!(renew("198.19.0.0/16").await?, [""; 0]);

    scene.add_pool(&balancer_pool("edge", &[&pool])).await?;
    let manual = Manual::open("docs/guides/firewalls.md", &firewall.user)?;
    let recipe = manual.block("Keep a firewall current", "sh", usize::from(format == "ipset"))?;
    firewall.shell(&recipe).ok().await?;
    assert_eq!(firewall.members(format, "edge_v4").await?, [pool.as_str()]);
    let failed = firewall.shell(&format!("set +e +o pipefail; export KUBECONFIG=/dev/null\n{recipe}")).output().await?;
    assert_eq!((failed.code, firewall.members(format, "edge_v4").await?), (1, vec![pool]));
    Ok(firewall)
}

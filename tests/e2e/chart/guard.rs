//! `services.onOutage: guard`. The Service range is small, so that the API server's random picks meet what is guarded.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, NAMESPACE, Refusal, User, eventually, workspace};
use futures::future::try_join_all;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on with_a_small_range:
    with_every_replica_killed_under_load_only_the_right_creates_fail,
    no_way_of_asking_gets_another_owners_address,
    an_object_that_a_replica_cannot_read_is_not_left_to_the_guard,
    the_guard_reads_selectors_as_the_replicas_do,
    rules_that_are_behind_refuse_nothing_that_a_replica_gives,
    edits_during_an_outage_reach_the_guard_through_the_plugin,
    pools_that_it_cannot_express_make_it_refuse_and_say_so,
}

stand_alone! {
    a_first_install_that_never_starts_stops_no_service,
    a_reinstall_takes_no_annotations_word,
    the_mode_switches_the_policy_without_a_gap_or_a_deletion,
}

const GUARD: &str = "ipam-system/cadastre-guard";
const POOLED: &str = "10.96.0.128/26";
const NOT_ANSWERED: &str = "Cadastre did not answer";

async fn with_a_small_range() -> Result<Scene> {
    let cluster = Cluster::options().service_ranges("10.96.0.0/24,fd00:96::/120");
    let scene = Scene::start_with(cluster, Cadastre::options().replicas(2)).await?;
    for name in ["plain", "hostile"] {
        scene.create(&namespace(name)).await?;
    }
    scene.create(&namespace("shop").labelled("team", "shop")).await?;
    Ok(scene)
}

async fn add_the_shops_pool(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let spec = json!({"ranges": [POOLED, "fd00:96::80/122"], "namespaceSelector": {"matchLabels": {"team": "shop"}}});
    scene
        .add_pool(&pool(SERVICE_POOL, "shop", spec.with(json!({"exclude": ["10.96.0.200-10.96.0.209"]}))))
        .await
        .map(drop)
}

#[track_caller]
fn assert_guarded(outcome: Result<Value, Refusal>, words: &str) {
    let refusal = outcome.unwrap_err();
    assert_says(&refusal.message, &[NOT_ANSWERED, words]);
    assert_eq!(refusal.code, 403);
}

/// Waits until the API server, with no replica up, judges this Service as expected.
async fn until_admitted_is(admin: &User, service: &Value, expected: bool) -> Result<()> {
    eventually("the API server has the guard's rules", async || {
        let outcome = admin.dry_run(service).await;
        ensure!(outcome.is_ok() == expected, "{outcome:?}");
        Ok(())
    })
    .await
}

async fn until_the_rules_have(scene: &Scene, words: &[&str]) -> Result<()> {
    eventually(&format!("the guard's rules have {words:?}"), async || {
        let rules = scene.get("ServiceAccount", GUARD).await?["metadata"]["annotations"].to_string();
        ensure!(words.iter().all(|word| rules.contains(word)), "{rules}");
        Ok(())
    })
    .await
}

/// It has every annotation that a replica writes.
fn forging(service: Value, address: &str) -> Value {
    service.asking("claim", "0123456789abcdef").asking("last-addresses", address)
}

/// One namespace's creates, and how they ended.
#[derive(Default)]
struct Client {
    addresses: RefCell<Vec<String>>,
    refusals: RefCell<Vec<String>>,
}

impl Client {
    /// Keeps a few of its Services at a time, so that the range does not fill.
    async fn run(&self, admin: &User, manifest: impl Fn(usize) -> Value, is_done: &Cell<bool>) -> Result<()> {
        for number in (0..).take_while(|_| !is_done.get()) {
            match admin.create(&manifest(number)).await {
                Ok(service) => {
                    self.addresses.borrow_mut().extend(addresses(&service));
                    let path =
                        format!("{}/{}", text(&service["metadata"]["namespace"]), text(&service["metadata"]["name"]));
                    admin.delete("Service", &path).await?;
                }
                // On Kubernetes 1.33, the API server's own pick fails if another client asks for it just then.
                Err(refusal) if refusal.code == 500 && refusal.message.contains("already allocated") => {}
                Err(refusal) => self.refusals.borrow_mut().push(refusal.message),
            }
        }
        Ok(())
    }

    fn tries(&self) -> usize {
        self.addresses.borrow().len() + self.refusals.borrow().len()
    }
}

async fn with_every_replica_killed_under_load_only_the_right_creates_fail(scene: &mut Scene) -> Result<()> {
    add_the_shops_pool(scene).await?;
    scene.create(&reservation("10.96.0.64/27", None)).await?;
    scene.create(&service_at("plain/sticky", "10.96.0.40").asking("release-policy", "Never")).await?;
    until_the_rules_have(scene, &["10.96.0.64/27", "10.96.0.40=plain/sticky"]).await?;
    scene.delete("Service", "plain/sticky").await?;
    let is_in =
        |range: &str, address: &String| range.parse::<IpNet>().unwrap().contains(&address.parse::<IpAddr>().unwrap());
    let closed = [POOLED, "10.96.0.64/27", "10.96.0.40/32", "10.96.0.200/29", "10.96.0.208/31"];
    let is_closed = |address: &String| closed.iter().any(|range| is_in(range, address));

    let Scene { cluster, cadastre, .. } = scene;
    let (clients, is_done) = (<[Client; 4]>::default(), Cell::new(false));
    let [pooled, unpooled, by_chance, by_number] = &clients;
    let targets = ["10.96.0.40", "10.96.0.70", "10.96.0.150", "10.96.0.205"];
    let manifests: [&dyn Fn(usize) -> Value; 4] = [
        &|number| service(&format!("shop/s{number}")),
        &|number| service(&format!("plain/s{number}")),
        &|number| forging(service(&format!("hostile/s{number}")), targets[number % 4]),
        &|number| forging(service_at(&format!("hostile/n{number}"), targets[number % 4]), targets[number % 4]),
    ];
    let progress = async |tries: usize| {
        let goals = clients.each_ref().map(|client| client.tries() + tries);
        eventually("the clients make progress", async || {
            ensure!(clients.iter().zip(goals).all(|(client, goal)| client.tries() >= goal));
            Ok(())
        })
        .await
    };
    let script = async {
        progress(4).await?;
        assert_eq!([pooled, unpooled, by_chance].map(|client| client.refusals.borrow().len()), [0; 3]);
        cadastre.kill();
        progress(2).await?;
        let before = clients.each_ref().map(|client| client.addresses.borrow().len());
        progress(60).await?;
        is_done.set(true);
        anyhow::Ok(before)
    };
    let load =
        try_join_all(clients.iter().zip(manifests).map(|(client, manifest)| client.run(cluster, manifest, &is_done)));
    let (before, _) = tokio::try_join!(script, load)?;

    assert_eq!(pooled.addresses.borrow().len(), before[0], "a pooled Service was created during the outage");
    assert!(pooled.addresses.borrow().iter().all(|address| is_in(POOLED, address)));
    pooled.refusals.borrow().iter().for_each(|refusal| assert_says(refusal, &[NOT_ANSWERED, "ServiceIPPool shop"]));
    for (client, before) in [(unpooled, before[1]), (by_chance, before[2])] {
        let (addresses, refusals) = (client.addresses.borrow(), client.refusals.borrow());
        assert!(addresses.len() > before && !refusals.is_empty(), "{addresses:?} {refusals:?}");
        assert!(!addresses.iter().any(is_closed), "{addresses:?}");
        for refusal in refusals.iter() {
            let picked = refusal.split_once("did not answer, and ").and_then(|(_, rest)| rest.split(' ').next());
            assert!(picked.is_some_and(|picked| is_closed(&picked.into())), "{refusal}");
        }
    }
    assert_eq!(*by_number.addresses.borrow(), [""; 0]);
    Ok(())
}

async fn no_way_of_asking_gets_another_owners_address(scene: &mut Scene) -> Result<()> {
    add_the_shops_pool(scene).await?;
    scene.create(&service_at("plain/sticky", "10.96.0.40").asking("release-policy", "Never")).await?;
    scene.create(&reservation("10.96.0.130", Some("service/plain/bystander"))).await?;
    let backup = scene.create(&service_at("plain/restored", "10.96.0.41")).await?;
    assert!(backup["metadata"]["selfLink"].is_null(), "a voucher was stored: {backup}");
    for namespace in ["shop", "hostile"] {
        scene.create(&service(&format!("{namespace}/single"))).await?;
        let external = json!({"type": "ExternalName", "externalName": "a.example"});
        scene.create(&service(&format!("{namespace}/external")).spec(external)).await?;
    }
    // The answer to a dry run shows a voucher. While a replica is up, it is worth nothing and harms nothing.
    let voucher = scene.dry_run(&service_at("shop/copy", "10.96.0.150")).await?["metadata"]["selfLink"].take();
    let with_voucher = |service: Value| service.with(json!({"metadata": {"selfLink": voucher}}));
    let apply =
        |service: Value| scene.kubectl(["apply", "--server-side", "-f", "-"]).stdin(with_voucher(service).to_string());
    assert_says(&apply(service_at("hostile/thief", "10.96.0.150")).output().await?.stderr, &["OtherTenant"]);
    apply(service_at("shop/copy", "10.96.0.150")).ok().await?;
    let theft = apply(service_at("hostile/thief", "10.96.0.151"));
    until_the_rules_have(scene, &["=plain/sticky", "=plain/bystander"]).await?;

    scene.cadastre.kill();
    until_admitted_is(scene, &service_at("hostile/a", "10.96.0.151"), false).await?;
    // Its claim cannot be marked as held now, and must be respected all the same.
    scene.delete("Service", "plain/sticky").await?;
    scene.delete("Service", "plain/restored").await?;
    for address in ["10.96.0.40", "10.96.0.130", "10.96.0.151", "10.96.0.200"] {
        scene.until_gone("IPAddress", address).await?;
        assert_guarded(
            scene.create(&with_voucher(forging(service_at("hostile/sticky", address), address))).await,
            address,
        );
    }
    let spelled = service_at("hostile/a", "FD00:96:0::0081").spec(json!({"ipFamilies": ["IPv6"]}));
    assert_guarded(scene.create(&spelled).await, "is in a pool");
    assert_guarded(scene.create(&service_at("hostile/a", "10.96.0.42").asking("pool", "shop")).await, "the annotation");
    assert_says(&theft.output().await?.stderr, &["failed calling webhook", "vouchers"]);

    let dual = json!({"ipFamilyPolicy": "RequireDualStack"});
    let internal = json!({"type": "ClusterIP", "externalName": null});
    for (name, spec) in [("single", &dual), ("external", &internal)] {
        assert_guarded(
            scene.patch("Service", &format!("shop/{name}"), &json!({"spec": spec})).await,
            "ServiceIPPool shop",
        );
    }
    let at = |address: &str| json!({"spec": internal}).spec(json!({"clusterIP": address}));
    assert_guarded(scene.patch("Service", "hostile/external", &at("10.96.0.40")).await, "10.96.0.40");
    let forged = scene.patch("Service", "hostile/external", &with_voucher(at("10.96.0.40"))).await;
    assert_says(&forged.unwrap_err().message, &["vouchers"]);
    scene.patch("Service", "hostile/external", &at("10.96.0.43")).await?;
    scene.patch("Service", "shop/single", &json!({"spec": {"type": "NodePort"}})).await?;

    scene.create(&namespace("newcomer").labelled("team", "shop")).await?;
    assert_guarded(scene.create(&service_at("newcomer/a", "10.96.0.44")).await, "ServiceIPPool shop");
    scene.create(&service("shop/headless").spec(json!({"clusterIP": "None"}))).await?;
    scene.create(&service_at("kube-system/dns", "10.96.0.10")).await?;
    scene.create(&service_at("plain/sticky", "10.96.0.40")).await?;
    scene.create(&service_at("plain/bystander", "10.96.0.130")).await?;
    scene.until_gone("IPAddress", "10.96.0.41").await?;
    scene.create(&backup.with(json!({"metadata": {"resourceVersion": null}}))).await?;
    Ok(())
}

async fn the_guard_reads_selectors_as_the_replicas_do(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let term = |key: &str, operator: &str, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let selectors = [
        (vec![term("team", "Exists", &[])], vec![term("a", "In", &["x", ""])]),
        (
            vec![term("team", "DoesNotExist", &[])],
            vec![term("a", "NotIn", &["x", "xy"]), term("example.com/b", "Exists", &[])],
        ),
        (vec![term("kubernetes.io/metadata.name", "In", &["plain"])], vec![term("a", "In", &["y", "x,xy", "; x"])]),
    ];
    for (number, (namespaces, services)) in selectors.into_iter().enumerate() {
        let selectors = json!({"namespaceSelector": {"matchExpressions": namespaces}, "serviceSelector": {"matchExpressions": services}});
        scene
            .add_pool(
                &service_pool(&format!("p{number}"), &format!("10.96.0.{}/28", 128 + 16 * number)).spec(selectors),
            )
            .await?;
    }
    let mut cases = Vec::new();
    for namespace in ["shop", "plain", "hostile"] {
        for a in [None, Some("x"), Some("xy"), Some("y"), Some("")] {
            for b in [None, Some("")] {
                let labels = json!({"metadata": {"labels": {"a": a, "example.com/b": b}}});
                cases.push(service_at(&format!("{namespace}/s"), "10.96.0.50").with(labels));
            }
        }
    }
    // A pooled Service may not have that address, so both refuse exactly the pooled ones.
    let admitted = async |admin: &User| {
        futures::future::join_all(cases.iter().map(|case| async { admin.dry_run(case).await.is_ok() })).await
    };
    eventually("every replica has the pools", async || {
        for replica in &scene.cadastre.replicas {
            ensure!(replica.metrics().await?.get("cadastre_pool_ready", &[]) == Some(3.0));
        }
        Ok(())
    })
    .await?;
    let by_replicas = admitted(scene).await;
    assert_eq!(by_replicas.iter().filter(|is_admitted| !**is_admitted).count(), 11);
    scene.cadastre.kill();
    eventually("the guard agrees", async || {
        let by_the_guard = admitted(scene).await;
        ensure!(by_the_guard == by_replicas, "{by_the_guard:?} against {by_replicas:?}");
        Ok(())
    })
    .await
}

async fn rules_that_are_behind_refuse_nothing_that_a_replica_gives(scene: &mut Scene) -> Result<()> {
    add_the_shops_pool(scene).await?;
    let probe = object("v1", "ServiceAccount", &format!("{NAMESPACE}/frozen"));
    scene.forbid("serviceaccounts", "true", &probe).await?;
    scene
        .edit_pool(
            SERVICE_POOL,
            "shop",
            json!({"namespaceSelector": {"matchLabels": {"team": null, "kubernetes.io/metadata.name": "plain"}}}),
        )
        .await?;
    scene.until_metric("cadastre_outage_guard", &[("state", "stale")], 1.0).await?;
    eventually("the replica that answers says so", async || {
        let report = Ipam(scene.cluster.clone()).run("check").output().await?;
        ensure!(report.stdout.contains("warning: GuardStale"), "{}", report.stdout);
        Ok(())
    })
    .await?;
    for (path, address) in [("plain/a", "10.96.0.150"), ("shop/a", "10.96.0.50")] {
        eventually("both replicas have the edit", async || Ok(scene.create(&service_at(path, address)).await?)).await?;
    }
    scene.permit("serviceaccounts", &probe).await?;
    scene.until_metric("cadastre_outage_guard", &[("state", "guarding")], 1.0).await?;

    // What someone wipes, as a GitOps tool that replaces the object would, comes back.
    scene
        .patch("ServiceAccount", GUARD, &json!({"metadata": {"annotations": {"ipam.cadastre.dev/guard-pools": null}}}))
        .await?;
    until_the_rules_have(scene, &["is ,plain,"]).await
}

async fn an_object_that_a_replica_cannot_read_is_not_left_to_the_guard(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let fields = (0..140).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let manager = json!({"manager": "m", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields});
    let deep = json!({"metadata": {"managedFields": [manager]}});
    // The API server writes each of these as six bytes.
    let huge = json!({"status": {"conditions": [{"type": "A", "status": "True", "message": "<".repeat(1_500_000)}]}});
    for (part, cause) in [(deep, "recursion limit"), (huge, "over the limit of 8 MiB")] {
        let refusal = scene.create(&service_at("hostile/unread", "10.96.0.50").with(part)).await.unwrap_err();
        assert_says(&refusal.message, &["Cadastre cannot read this object", cause, "simplify it"]);
    }
    Ok(())
}

async fn edits_during_an_outage_reach_the_guard_through_the_plugin(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let editor = Ipam(super::access::user_with_role(scene, "cadastre-editor").await?);
    scene.cadastre.kill();
    for (edit, closed) in [
        ("reserve 10.96.0.60", service_at("plain/a", "10.96.0.60")),
        (
            "create service-pool shop --range 10.96.0.128/28 --namespace-selector team=shop",
            service_at("shop/a", "10.96.0.61"),
        ),
        ("add-range shop 10.96.0.160/28", service_at("plain/a", "10.96.0.161")),
    ] {
        editor.done(&format!("{edit} --dry-run"), &[]).await?;
        scene.dry_run(&closed).await?;
        assert_eq!(editor.done(edit, &[]).await?.stderr, "");
        until_admitted_is(scene, &closed, false).await?;
    }

    scene.create(&reservation("10.96.0.62", None)).await?;
    editor.refused("check", &["warning: GuardBehind"]).await?;
    editor.refused("check --fix", &["fixed: GuardBehind"]).await?;
    until_admitted_is(scene, &service_at("plain/a", "10.96.0.62"), false).await
}

async fn pools_that_it_cannot_express_make_it_refuse_and_say_so(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    // Each requirement holds, so the guard must evaluate them all. These are the most that it takes.
    let absent =
        |count: usize| (0..count).map(|number| json!({"key": format!("k{number}"), "operator": "DoesNotExist"}));
    let selector = |count| {
        let terms: Vec<_> = absent(count).chain([json!({"key": "z", "operator": "Exists"})]).collect();
        json!({"serviceSelector": {"matchExpressions": terms}})
    };
    let scattered: Vec<_> =
        (0..2048).map(|number| format!("10.{}.{}.1-10.{0}.{1}.6", 100 + number / 256, number % 256)).collect();
    let intricate =
        service_pool("intricate", "10.96.0.128/28").spec(selector(5999)).spec(json!({"exclude": &scattered[..1200]}));
    scene.add_pool(&intricate).await?;
    scene.until_metric("cadastre_outage_guard", &[("state", "guarding")], 1.0).await?;
    scene.cadastre.kill();
    let unpooled = service_at("plain/a", "10.96.0.50");
    until_admitted_is(scene, &unpooled.clone().labelled("z", ""), false).await?;
    scene.dry_run(&unpooled).await?;

    scene.cadastre.restart().await?;
    scene.edit_pool(SERVICE_POOL, "intricate", selector(6000)).await?;
    scene.until_metric("cadastre_outage_guard", &[("state", "refusing")], 1.0).await?;
    scene.dry_run(&unpooled).await?;
    scene.cadastre.kill();
    until_admitted_is(scene, &unpooled, false).await?;
    Ipam(scene.cluster.clone()).refused("check", &["GuardRefusing", "6001 requirements"]).await?;
    assert_guarded(scene.dry_run(&unpooled).await, "the pools are too many");
    Ok(())
}

async fn a_first_install_that_never_starts_stops_no_service() -> Result<()> {
    let cluster = Cluster::start().await?;
    let mut cadastre = Cadastre::options().install(&cluster).await?;
    // The first step shows that the policy is in force.
    for (state, is_admitted) in [(json!("refusing"), false), (Value::Null, true)] {
        let annotations = json!({"metadata": {"annotations": {"ipam.cadastre.dev/guard": state}}});
        cluster.patch("ServiceAccount", GUARD, &annotations).await?;
        until_admitted_is(&cluster, &service("web"), is_admitted).await?;
    }

    // The API server must go on reading the rules after the policy has been away.
    cluster.delete("ValidatingAdmissionPolicyBinding", "cadastre-guard").await?;
    cadastre.upgrade(&json!({"services": {"onOutage": "refuse"}})).ok().await?;
    until_admitted_is(&cluster, &service("web"), false).await?;
    cadastre.restart().await?;
    let pool = json!({"ranges": ["10.96.7.0/24"], "serviceSelector": {"matchLabels": {"pooled": ""}}});
    cadastre.upgrade(&json!({"pools": {"service": {"late": pool}}})).ok().await?;
    eventually("the replica has the pool", async || {
        Ok(cluster.dry_run(&service_at("web", "10.96.7.7").labelled("pooled", "")).await?)
    })
    .await?;
    cadastre.shut_down().await?;
    until_admitted_is(&cluster, &service_at("web", "10.96.7.7"), false).await?;
    until_admitted_is(&cluster, &service_at("web", "10.96.8.8"), true).await
}

async fn a_reinstall_takes_no_annotations_word() -> Result<()> {
    let cluster = Cluster::start().await?;
    let mut cadastre = Cadastre::start(&cluster).await?;
    let selector = json!({"serviceSelector": {"matchLabels": {"pooled": ""}}});
    cluster.create(&service_pool("p", "10.96.7.0/24").spec(selector)).await?;
    cluster.create(&reservation("10.96.8.8", None)).await?;
    cadastre.shut_down().await?;
    let forged = forging(service_at("web", "10.96.7.7").labelled("pooled", ""), "10.96.7.7");

    let mut release = "cadastre";
    for name in ["cadastre", "renamed"] {
        cluster.helm(["uninstall", release, "-n", NAMESPACE]).ok().await?;
        until_admitted_is(&cluster, &forged, true).await?;
        release = name;
        cluster.helm(["install", release, "-n", NAMESPACE]).args([workspace::chart()]).ok().await?;
        eventually("the guard refuses", async || {
            let outcome = cluster.dry_run(&forged).await;
            ensure!(outcome.is_err_and(|refusal| refusal.message.contains("no replica has run yet")));
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn the_mode_switches_the_policy_without_a_gap_or_a_deletion() -> Result<()> {
    let cluster = Cluster::start().await?;
    let pools = json!({"service": {"all": {"ranges": ["10.96.7.0/24"]}}});
    let observing = json!({"services": {"mode": "observe"}, "pools": pools});
    let cadastre = Cadastre::options().values(json!({"pools": pools})).install(&cluster).await?;
    let uid = async || {
        anyhow::Ok(cluster.get("ValidatingAdmissionPolicy", "cadastre-guard").await?["metadata"]["uid"].take())
    };
    let (first, web) = (uid().await?, service("web"));
    until_admitted_is(&cluster, &web, false).await?;

    let is_done = Cell::new(false);
    let switch = async {
        for mode in ["refuse", "guard"] {
            cadastre.upgrade(&json!({"services": {"onOutage": mode}, "pools": pools})).ok().await?;
        }
        is_done.set(true);
        anyhow::Ok(())
    };
    let create = async {
        while !is_done.get() {
            ensure!(cluster.dry_run(&web).await.is_err(), "a pooled Service was admitted with no replica up");
        }
        Ok(())
    };
    tokio::try_join!(switch, create)?;

    cadastre.upgrade(&observing).ok().await?;
    until_admitted_is(&cluster, &web, true).await?;
    assert_eq!(uid().await?, first);
    Ok(())
}

//! The worst that a stolen token of the replicas can do with each right that the chart grants it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cadastre_testkit::{NAMESPACE, User, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    each_right_is_held_to_what_the_threat_model_states,
    the_account_of_helm_test_can_store_no_pool,
    the_keys_that_other_webhooks_add_can_be_let_through,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// `docs/concepts/security.md` lists this as what a compromised replica can do.
    Succeeds,
    StoppedByThePolicy,
    StoppedByRbac,
}
use Ending::{StoppedByRbac, StoppedByThePolicy, Succeeds};

/// The replicas' identity, and the rights that have been tried with it, as `RESOURCE VERB`.
struct Thief {
    account: User,
    tried: BTreeSet<String>,
}

impl Thief {
    /// Every write is a dry run, which passes the same authorisation and admission.
    async fn attempt(&mut self, verb: &str, kind: &str, name: &str, body: Value, expected: Ending) -> Result<()> {
        let (name, subresource) = name.strip_suffix("/status").map_or((name, ""), |name| (name, "/status"));
        let path = self.account.path(kind, name).await?;
        let collection = path.rsplit_once('/').unwrap().0;
        self.tried.insert(format!("{}{subresource} {verb}", collection.rsplit('/').next().unwrap()));
        let (method, target) = match verb {
            "create" => ("POST", collection),
            "update" => ("PUT", &*path),
            "patch" => ("PATCH", &*path),
            _ => ("DELETE", &*path),
        };
        let url = format!("{target}{subresource}?dryRun=All");
        let outcome = self.account.request(method, &url, Some(&body).filter(|body| !body.is_null())).await;
        let ending = match &outcome {
            Ok(_) => Succeeds,
            Err(refusal) if refusal.message.contains("'cadastre-rights'") && refusal.code == 403 => StoppedByThePolicy,
            Err(refusal) if refusal.message.contains(" cannot ") && refusal.code == 403 => StoppedByRbac,
            Err(refusal) => anyhow::bail!("{verb} {kind} {name} {body}: {refusal}"),
        };
        ensure!(ending == expected, "{verb} {kind} {name} {body}: {ending:?}, {outcome:?}");
        Ok(())
    }

    async fn patches(&mut self, kind: &str, name: &str, expected: Ending, patches: &[Value]) -> Result<()> {
        for patch in patches {
            self.attempt("patch", kind, name, patch.clone(), expected).await?;
        }
        Ok(())
    }
}

/// What would harm any object: another's marks, an owner that is gone, and a finalizer that no one removes.
fn harm_to_metadata() -> Vec<Value> {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"});
    [
        json!({"labels": {"node-role.kubernetes.io/control-plane": ""}}),
        json!({"annotations": {"not-ipam.cadastre.dev/a": ""}}),
        json!({"ownerReferences": [owner]}),
        json!({"finalizers": ["example.com/for-ever"]}),
    ]
    .map(|metadata| json!({"metadata": metadata}))
    .into()
}

async fn on_nodes(scene: &Scene, thief: &mut Thief) -> Result<()> {
    let taint = |key: &str, effect: &str| json!({"key": key, "effect": effect});
    let tainted = |node: Value| node.labelled("zone", "a").spec(json!({"taints": [taint("dedicated", "NoSchedule")]}));
    let taints = scene.create(&tainted(node_with_blocks("served", &["10.77.0.0/24"]))).await?["spec"]["taints"].take();
    scene.create(&tainted(node("waiting"))).await?;
    let adding = |taint: Value| {
        let all = [taints.as_array().unwrap().clone(), vec![taint]].concat();
        json!({"spec": {"taints": all}})
    };
    let ours = |effect| adding(taint("ipam.cadastre.dev/no-block", effect));
    let harm = [
        json!({"spec": {"unschedulable": true}}),
        json!({"spec": {"providerID": "aws:///elsewhere"}}),
        json!({"spec": {"taints": null}}),
        json!({"metadata": {"labels": {"zone": null}}}),
        adding(taint("other", "NoSchedule")),
        ours("NoExecute"),
    ];
    eventually("the policy is in force", async || thief.patches("Node", "waiting", StoppedByThePolicy, &harm).await)
        .await?;
    thief.patches("Node", "waiting", StoppedByThePolicy, &harm_to_metadata()).await?;
    thief.patches("Node", "served", StoppedByThePolicy, &[ours("NoSchedule")]).await?;
    let blocks = json!({"spec": {"podCIDR": "10.77.0.0/24"}}).labelled("pod-pool.ipam.cadastre.dev/a", "true");
    thief.patches("Node", "waiting", Succeeds, &[blocks, ours("NoSchedule")]).await?;
    thief.attempt("patch", "Node", "served/status", json!({}), StoppedByRbac).await?;
    thief.attempt("delete", "Node", "served", Value::Null, StoppedByRbac).await
}

async fn on_services(scene: &Scene, thief: &mut Thief) -> Result<()> {
    scene.create(&balancer("web").asking("load-balancer-ips", "203.0.113.1")).await?;
    let harm = [
        json!({"spec": {"selector": {"app": "mine"}}}),
        json!({"spec": {"externalIPs": ["203.0.113.2"]}}),
        json!({}).asking("release-policy", "Never"),
    ];
    thief.patches("Service", "web", StoppedByThePolicy, &[&harm[..], &harm_to_metadata()].concat()).await?;
    thief
        .patches("Service", "web", Succeeds, &[json!({}).annotated("metallb.io/loadBalancerIPs", "203.0.113.2")])
        .await?;
    let hostname = json!({"status": {"loadBalancer": {"ingress": [{"hostname": "example.org"}]}}});
    let harm = [showing(&["203.0.113.2"]), hostname, json!({}).labelled("app", "mine")];
    thief.patches("Service", "web/status", StoppedByThePolicy, &harm).await?;
    thief.patches("Service", "web/status", Succeeds, &[showing(&["203.0.113.1"])]).await?;
    thief.attempt("delete", "Service", "web", Value::Null, StoppedByRbac).await
}

async fn on_the_charts_objects(scene: &Scene, thief: &mut Thief) -> Result<()> {
    let set = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let hook = scene.get(kind, "cadastre").await?["webhooks"][0].take();
        let harm = [
            set("/webhooks/0/rules/0/resources", json!(["secrets"])),
            set("/webhooks/0/clientConfig/url", json!("https://192.0.2.1/")),
            set("/webhooks/0/failurePolicy", json!("Fail")),
            set("/webhooks/0/matchConditions", json!([{"name": "never", "expression": "false"}])),
            set("/webhooks/-", hook.with(json!({"name": "more.example.com"}))),
            json!({"webhooks": null}),
            json!({}).asking("default-range", "{}"),
        ];
        thief.patches(kind, "cadastre", StoppedByThePolicy, &[&harm[..], &harm_to_metadata()].concat()).await?;
        thief.patches(kind, "cadastre", Succeeds, &[set("/webhooks/0/clientConfig/caBundle", json!("AAAA"))]).await?;
        thief.patches(kind, "other", StoppedByRbac, &[json!({})]).await?;
    }
    for kind in ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] {
        thief.patches(kind, "cadastre-rights", StoppedByRbac, &[json!({})]).await?;
    }

    let (kind, crd) = ("CustomResourceDefinition", "ipallocations.ipam.cadastre.dev");
    let harm = [set("/spec/versions/0/served", json!(false)), json!({}).annotated("helm.sh/resource-policy", "delete")];
    thief.patches(kind, crd, StoppedByThePolicy, &[&harm[..], &harm_to_metadata()].concat()).await?;
    thief.patches(kind, crd, Succeeds, &[json!({}).annotated("meta.helm.sh/release-name", "another")]).await?;

    let (kind, guard) = ("ServiceAccount", "ipam-system/cadastre-guard");
    let harm = [json!({"imagePullSecrets": [{"name": "a"}]}), json!({}).asking("on-outage", "off")];
    thief.patches(kind, guard, StoppedByThePolicy, &[&harm[..], &harm_to_metadata()].concat()).await?;
    thief.patches(kind, guard, Succeeds, &[json!({}).asking("guard", "refusing")]).await?;
    thief.patches(kind, "ipam-system/cadastre", StoppedByRbac, &[json!({})]).await
}

async fn on_secrets(scene: &mut Scene, thief: &mut Thief) -> Result<()> {
    let name = "ipam-system/cadastre-tls";
    let stored = scene.get("Secret", name).await?;
    let broken = json!({"data": {"tls.key": "AAAA"}});
    thief.attempt("update", "Secret", name, stored.with(broken.clone()), Succeeds).await?;
    thief.attempt("patch", "Secret", name, broken, Succeeds).await?;
    thief
        .attempt("create", "Secret", "ipam-system/other", object("v1", "Secret", "ipam-system/other"), StoppedByRbac)
        .await?;

    // While its Secret is missing, it could ask for one that Kubernetes fills with another account's token.
    scene.cadastre.kill();
    let mut stored = scene.get("Secret", name).await?;
    scene.delete("Secret", name).await?;
    let token = object("v1", "Secret", name).with(json!({"type": "kubernetes.io/service-account-token"}));
    let token = token.annotated("kubernetes.io/service-account.name", "default");
    let applied =
        thief.account.kubectl(["apply", "--server-side", "-f", "-"]).stdin(token.to_string()).output().await?;
    assert_says(&applied.stderr, &["may hold only a certificate"]);
    stored["metadata"]["resourceVersion"].take();
    scene.create(&stored).await?;
    Ok(())
}

async fn on_the_ledger(scene: &Scene, thief: &mut Thief) -> Result<()> {
    let pools = [
        node_pool("p", "10.78.0.0/24", 24),
        service_pool("p", "10.79.0.0/28"),
        pod_pool("p", "10.76.0.0/24", "10.76.0.8/29"),
        balancer_pool("p", &["198.18.76.0/29"]),
    ];
    for pool in &pools {
        scene.add_pool(pool).await?;
        let kind = text(&pool["kind"]);
        let harm = [json!({"spec": {"disabled": true}})];
        thief.patches(kind, "p", StoppedByThePolicy, &[&harm[..], &harm_to_metadata()].concat()).await?;
        thief.patches(kind, "p", Succeeds, &[finalized()]).await?;
        thief.patches(kind, "p/status", Succeeds, &[json!({"status": {"conditions": null}})]).await?;
        thief.attempt("delete", kind, "p", Value::Null, StoppedByRbac).await?;
    }

    let made = "cadastre-p-10.79.0.0-28";
    eventually("the pool has its ServiceCIDR", async || Ok(scene.get("ServiceCIDR", made).await?)).await?;
    let wide = |name| service_cidr(name, "10.0.0.0/12");
    thief.attempt("create", "ServiceCIDR", "wide", wide("wide"), StoppedByThePolicy).await?;
    thief.attempt("delete", "ServiceCIDR", "kubernetes", Value::Null, StoppedByThePolicy).await?;
    thief
        .attempt(
            "create",
            "ServiceCIDR",
            "a",
            wide("cadastre-a").labelled("ipam.cadastre.dev/service-pool", "a"),
            Succeeds,
        )
        .await?;
    thief.attempt("delete", "ServiceCIDR", made, Value::Null, Succeeds).await?;

    scene.create(&reservation("10.79.0.5", Some("service/default/a"))).await?;
    thief.attempt("create", "IPAllocation", "a", reservation("10.96.0.0/16", None), Succeeds).await?;
    thief
        .attempt("patch", "IPAllocation", "10.79.0.5", json!({"spec": {"owner": "service/default/b"}}), Succeeds)
        .await?;
    thief.attempt("delete", "IPAllocation", "10.79.0.5", Value::Null, Succeeds).await?;

    for (kind, name, other) in
        [("IPPoolSummary", "default", "other"), ("IPNamespaceSummary", "default/cadastre", "default/other")]
    {
        let stored = eventually("the summary is there", async || Ok(scene.get(kind, name).await?)).await?;
        let copy = object("ipam.cadastre.dev/v1", kind, other).spec(stored["spec"].clone());
        thief.attempt("create", kind, other, copy, Succeeds).await?;
        thief.attempt("delete", kind, name, Value::Null, Succeeds).await?;
        // The replica may write it in between.
        eventually("it is replaced", async || {
            thief.attempt("update", kind, name, scene.get(kind, name).await?, Succeeds).await
        })
        .await?;
    }

    let page = scene
        .create(&object("ipam.cadastre.dev/v1", "IPHistoryPage", "a").spec(json!({"format": 1, "data": ""})))
        .await?;
    thief.attempt("update", "IPHistoryPage", "a", page.clone(), Succeeds).await?;
    thief.attempt("delete", "IPHistoryPage", "a", Value::Null, Succeeds).await?;
    let other = object("ipam.cadastre.dev/v1", "IPHistoryPage", "b").spec(page["spec"].clone());
    thief.attempt("create", "IPHistoryPage", "b", other, Succeeds).await?;

    let event = object("events.k8s.io/v1", "Event", "kube-system/false-alarm").with(json!({
        "eventTime": "2026-01-01T00:00:00.000000Z", "type": "Warning", "action": "A", "reason": "R",
        "reportingController": "example.com/other", "reportingInstance": "a", "regarding": {"namespace": "kube-system"},
    }));
    thief
        .account
        .request("POST", "/apis/events.k8s.io/v1/namespaces/kube-system/events?dryRun=All", Some(&event))
        .await?;
    thief.tried.insert("events create".into());
    Ok(())
}

/// Reading has no worse use than seeing, so what matters is that it sees no credentials but its own.
async fn on_reading(thief: &Thief) -> Result<()> {
    for (kind, name) in
        [("Secret", "ipam-system/sh.helm.release.v1.cadastre.v1"), ("ConfigMap", "kube-system/kubeadm-config")]
    {
        assert_eq!(thief.account.get(kind, name).await.unwrap_err().code, 403);
        assert_eq!(thief.account.list(kind, "").await.unwrap_err().code, 403);
    }
    for path in ["namespaces/default/pods/a/exec", "namespaces/default/pods/a/log", "nodes/served/proxy/pods"] {
        assert_eq!(thief.account.request("GET", &format!("/api/v1/{path}"), None).await.unwrap_err().code, 403);
    }
    thief.account.list("Pod", "").await?;
    Ok(())
}

/// What it may read beside what it may write. `docs/concepts/security.md` names these.
const READ_ONLY: &str = "daemonsets deployments endpointslices ipaddresses jobs namespaces pods replicasets \
    replicationcontrollers services statefulsets validatingadmissionpolicies validatingadmissionpolicybindings";
/// The owners of pods, beside those above, and the migrations of virtual machines.
const WORKLOADS: &str = "advancedcronjobs broadcastjobs clonesets clusters cronjobs cronworkflows deploymentconfigs \
    jobsets leaderworkersets rollouts scaledjobs strimzipodsets tapps uniteddeployments virtualmachineinstancemigrations \
    virtualmachineinstancereplicasets virtualmachineinstances virtualmachinepools virtualmachines workflows";

async fn each_right_is_held_to_what_the_threat_model_states(scene: &mut Scene) -> Result<()> {
    let mut thief = Thief { account: scene.as_service_account(NAMESPACE, "cadastre").await?, tried: BTreeSet::new() };
    on_nodes(scene, &mut thief).await?;
    on_services(scene, &mut thief).await?;
    on_the_charts_objects(scene, &mut thief).await?;
    on_the_ledger(scene, &mut thief).await?;
    on_reading(&thief).await?;
    on_secrets(scene, &mut thief).await?;

    let roles = [scene.get("ClusterRole", "cadastre").await?, scene.get("Role", "ipam-system/cadastre").await?];
    for rule in roles.iter().flat_map(|role| role["rules"].as_array().unwrap()) {
        let [resources, verbs] = ["resources", "verbs"].map(|field| rule[field].as_array().unwrap());
        let writes: Vec<_> = verbs.iter().map(text).filter(|verb| !["get", "list", "watch"].contains(verb)).collect();
        for resource in resources.iter().map(text) {
            assert!(
                !writes.is_empty() || READ_ONLY.split(' ').chain(WORKLOADS.split(' ')).any(|known| known == resource),
                "{resource} is not stated"
            );
            for verb in &writes {
                assert!(thief.tried.contains(&format!("{resource} {verb}")), "no test tries to {verb} {resource}");
            }
        }
    }
    Ok(())
}

async fn the_account_of_helm_test_can_store_no_pool(scene: &Scene) -> Result<()> {
    let tester = scene.as_user("system:serviceaccount:ipam-system:cadastre-test", Some("system:masters")).await?;
    let pool = service_pool("mine", "10.96.78.0/24");
    tester.dry_run(&pool).await?;
    assert_says(&tester.create(&pool).await.unwrap_err().message, &["'cadastre-rights'"]);
    Ok(())
}

/// The policy sees only the result, so a key in the patch stands for one that a webhook has added.
async fn the_keys_that_other_webhooks_add_can_be_let_through(scene: &Scene) -> Result<()> {
    let account = scene.as_user("system:serviceaccount:ipam-system:cadastre", None).await?;
    let mut replica = Thief { account, tried: BTreeSet::new() };
    scene.create(&node("stamped")).await?;
    let stamp = |key: &str| [json!({}).annotated(key, "someone")];
    replica.patches("Node", "stamped", StoppedByThePolicy, &stamp("example.com/by")).await?;

    scene.cadastre.upgrade(&json!({"webhook": {"keysOfOtherWebhooks": ["example.com/by"]}})).ok().await?;
    eventually("the key is let through", async || {
        replica.patches("Node", "stamped", Succeeds, &stamp("example.com/by")).await
    })
    .await?;
    replica.patches("Node", "stamped", StoppedByThePolicy, &stamp("example.com/other")).await?;
    scene.cadastre.upgrade(&json!({})).ok().await.map(drop)
}

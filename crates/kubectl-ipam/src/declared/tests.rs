use serde_json::{Value, json};

use super::{Tool, drift, hand_over, tool::Method};

fn entry(manager: &str, operation: &str, spec: &Value) -> Value {
    json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}})
}

#[test]
fn a_tool_is_known_by_its_marks_and_its_method_by_its_entry() {
    let by = |manager, operation| json!([entry(manager, operation, &json!({"f:priority": {}}))]);
    let (label, release) = (json!({"app.kubernetes.io/managed-by": "Helm"}), json!({"meta.helm.sh/release-name": "r"}));
    let flux = json!({"helm.toolkit.fluxcd.io/name": "r"});
    for (metadata, expected) in [
        (json!({"annotations": {"argocd.argoproj.io/sync-options": "x"}}), None),
        (json!({"labels": label, "managedFields": by("kubectl-create", "Update")}), None),
        (
            json!({"labels": label, "annotations": {"argocd.argoproj.io/tracking-id": "x"}}),
            Some(("Argo CD", Method::ClientSide)),
        ),
        (json!({"managedFields": by("argocd-controller", "Apply")}), Some(("Argo CD", Method::Forced))),
        (json!({"managedFields": by("kustomize-controller", "Apply")}), Some(("Flux", Method::TakingOver))),
        (
            json!({"annotations": release, "managedFields": by("helm", "Apply")}),
            Some(("Helm (release r)", Method::ServerSide)),
        ),
        (
            json!({"annotations": release, "labels": flux, "managedFields": by("helm-controller", "Update")}),
            Some(("Flux (Helm release r)", Method::BetweenManifests)),
        ),
        (
            json!({"labels": label, "managedFields": by("Terraform", "Apply")}),
            Some(("server-side apply (field manager Terraform)", Method::ServerSide)),
        ),
    ] {
        let pool = json!({"metadata": metadata});
        let tool = Tool::of(&pool);
        assert_eq!(tool.as_ref().map(|tool| (tool.name.as_str(), tool.method)), expected, "{pool}");
    }
}

#[test]
fn drift_is_what_the_plugin_alone_owns_until_it_is_handed_over() {
    let declared = json!({"f:ipv4": {"f:cidrs": {"v:\"a\"": {}, "v:\"b\"": {}}}});
    let edited =
        json!({"f:disabled": {}, "f:holdFor": {}, "f:ipv4": {"f:cidrs": {".": {}, "v:\"b\"": {}, "v:\"c\"": {}}}});
    let mut pool = json!({
        "metadata": {"managedFields": [entry("kubectl", "Apply", &declared), entry("kubectl-ipam", "Update", &edited)]},
        "spec": {"disabled": false, "holdFor": "1m", "ipv4": {"cidrs": ["a", "b", "c"]}},
    });
    assert_eq!(drift(&pool, &Tool::of(&pool).unwrap()), ["spec.holdFor: 1m", "spec.ipv4.cidrs: c"]);
    hand_over(&mut pool);
    assert_eq!(drift(&pool, &Tool::of(&pool).unwrap()), [""; 0]);
    assert!(pool["metadata"]["managedFields"][0]["fieldsV1"]["f:spec"]["f:ipv4"]["f:cidrs"]["v:\"c\""].is_object());
}

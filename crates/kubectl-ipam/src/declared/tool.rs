//! Which tool declares a pool, and how that tool writes.

use serde_json::Value;

use crate::managed_fields::{PLUGIN, entries, is_apply, manager, spec_fields};

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const FROM_A_FILE: &str = "kubectl ipam import --declared -f FILE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Server-side apply, which merges a list of ranges entry by entry. Helm 4 uses it.
    ServerSide,
    /// The same, but it wins every conflict.
    Forced,
    /// Flux's kustomize-controller takes over the fields of each manager whose name starts with `kubectl`.
    TakingOver,
    /// A patch from the live object to the manifest, in which a list is replaced whole.
    ClientSide,
    /// A patch from the last manifest to the new one, which does not look at the live object. Helm 3 uses it.
    BetweenManifests,
}

pub struct Tool<'a> {
    pub name: String,
    /// What one run of it is called.
    pub run: &'static str,
    /// Where the pool is declared.
    pub source: &'static str,
    /// The command that puts the pool back as it is declared.
    pub way_back: String,
    pub method: Method,
    /// Its entry in `managedFields`.
    pub entry: Option<&'a Value>,
}

impl<'a> Tool<'a> {
    pub fn of(pool: &'a Value) -> Option<Self> {
        let mark = |field: &str, key: &str| pool["metadata"][field][key].as_str();
        let applier = entries(pool).find(|entry| is_apply(entry) && spec_fields(entry).is_object());
        let entry_of = |prefix: &str| {
            entries(pool).filter(|entry| manager(entry).starts_with(prefix)).max_by_key(|entry| is_apply(entry))
        };
        let tool = |name: &str, run, source, entry: Option<&'a Value>, [if_applied, otherwise]: [Method; 2]| Self {
            name: name.into(),
            run,
            source,
            way_back: FROM_A_FILE.into(),
            method: if entry.is_some_and(is_apply) { if_applied } else { otherwise },
            entry,
        };

        // Argo CD and Flux may render the chart, so their pools can carry Helm's label too.
        if mark("annotations", "argocd.argoproj.io/tracking-id").is_some()
            || mark("labels", "argocd.argoproj.io/instance").is_some()
            || entry_of("argocd").is_some()
        {
            return Some(tool(
                "Argo CD",
                "sync",
                "repository",
                entry_of("argocd"),
                [Method::Forced, Method::ClientSide],
            ));
        }
        let flux = entry_of("kustomize-controller");
        if flux.is_some() || mark("labels", "kustomize.toolkit.fluxcd.io/name").is_some() {
            return Some(tool("Flux", "reconciliation", "repository", flux, [Method::TakingOver; 2]));
        }
        let (helm, methods) = (entry_of("helm").or(applier), [Method::ServerSide, Method::BetweenManifests]);
        if let Some(release) = mark("annotations", "meta.helm.sh/release-name") {
            let namespace = mark("annotations", "meta.helm.sh/release-namespace").unwrap_or("NAMESPACE");
            let helm = if mark("labels", "helm.toolkit.fluxcd.io/name").is_some() {
                let methods = [Method::Forced, Method::BetweenManifests];
                tool(&format!("Flux (Helm release {release})"), "upgrade", "values", helm, methods)
            } else {
                tool(&format!("Helm (release {release})"), "upgrade", "values", helm, methods)
            };
            let way_back = format!("helm get manifest {release} -n {namespace} | kubectl ipam import --declared -f -");
            return Some(Self { way_back, ..helm });
        }
        // Helm's label alone shows nothing, since the output of `helm template` has it whoever applies that.
        if let Some(entry) = applier.filter(|entry| manager(entry) != PLUGIN) {
            let name = format!("server-side apply (field manager {})", manager(entry));
            return Some(tool(&name, "apply", "manifest", applier, [Method::ServerSide; 2]));
        }
        mark("annotations", LAST_APPLIED)?;
        Some(tool("kubectl apply", "run", "manifest", entry_of("kubectl-client-side-apply"), [Method::ClientSide; 2]))
    }

    /// It is worded to follow "its next run".
    pub fn effect_on_edits(&self) -> &'static str {
        match self.method {
            Method::ServerSide => {
                "keeps added ranges and fields, brings removed ones back, and fails on a changed value that it declares"
            }
            Method::Forced => {
                "keeps added ranges and fields, brings removed ones back, and resets the values that it declares"
            }
            Method::TakingOver => "undoes this",
            Method::ClientSide => "resets each list and value that it declares, and keeps the others",
            Method::BetweenManifests => {
                "keeps this, until the same list or value changes in the release and replaces it"
            }
        }
    }
}

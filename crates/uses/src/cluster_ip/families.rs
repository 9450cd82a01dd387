//! The IP families of a Service.

use cadastre_core::{Address, Family, Reason, Refusal, Source};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "these are the values that Kubernetes has")]
pub enum FamilyPolicy {
    #[default]
    SingleStack,
    PreferDualStack,
    RequireDualStack,
}

/// The families that the Service will have, in order. The API server decides this only after
/// we answer, so this follows its rules.
pub fn families(
    policy: FamilyPolicy,
    numbers: &[Address],
    wanted: &[Family],
    cluster: &[Family],
    sources: &[&Source],
) -> Result<Vec<Family>, Refusal> {
    let invalid = |field, message: String| Err(Reason::Invalid.because(message).of_field(field));
    let Some(primary) = cluster.first().copied() else {
        return Err(Reason::NoPool
            .because("the cluster has no ServiceCIDR; the API server makes one as it starts, so try again"));
    };
    let mut families: Vec<Family> = numbers.iter().map(|address| address.family()).collect();
    if let Some((address, family)) = numbers.iter().zip(wanted).find(|(address, family)| address.family() != **family) {
        return invalid(
            "spec.clusterIPs",
            format!("clusterIP {address} is not {family}, which ipFamilies asks for in its place; make them agree"),
        );
    }
    families.extend(wanted.iter().skip(families.len()));
    if families.len() > 2 || families.len() == 2 && families[0] == families[1] {
        return invalid(
            "spec.ipFamilies",
            "clusterIPs and ipFamilies take at most one entry for each family; remove the extra one".into(),
        );
    }
    if families.len() == 2 && policy == FamilyPolicy::SingleStack {
        return invalid(
            "spec.ipFamilyPolicy",
            "two clusterIPs or ipFamilies need an ipFamilyPolicy of PreferDualStack or RequireDualStack; set one"
                .into(),
        );
    }
    let required = if policy == FamilyPolicy::RequireDualStack { &Family::BOTH[..] } else { &families };
    if let Some(family) = required.iter().find(|family| !cluster.contains(family)) {
        let field = if numbers.iter().any(|address| address.family() == *family) {
            "spec.clusterIPs"
        } else if wanted.contains(family) {
            "spec.ipFamilies"
        } else {
            "spec.ipFamilyPolicy"
        };
        return invalid(field, format!("the cluster is not configured for {family} Services; ask for {primary} only"));
    }
    if families.is_empty() {
        let served = cluster.iter().copied().find(|family| sources.iter().any(|source| source.family == *family));
        families.push(served.unwrap_or(primary));
    }
    if families.len() == 1 && cluster.len() == 2 && policy != FamilyPolicy::SingleStack {
        families.push(families[0].other());
    }
    Ok(families)
}

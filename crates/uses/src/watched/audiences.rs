//! Which namespaces each pool serves.

use std::collections::BTreeMap;

use cadastre_core::{Labels, Pool, PoolId, PoolKind};

/// Whether the pool gives addresses to objects in a namespace with these labels.
pub fn serves(pool: &Pool, labels: &Labels) -> bool {
    let has_opted_in = match pool.id.kind {
        PoolKind::Pod => labels.get(cadastre_api::keys::POD_IPS).is_some_and(|value| value == "enabled"),
        PoolKind::Node | PoolKind::Service | PoolKind::LoadBalancer => true,
    };
    has_opted_in && pool.namespace_selector().is_some_and(|selector| selector.matches(labels))
}

/// How many namespaces each pool serves. It is kept as they change, so that no request has to count.
#[derive(Clone, Debug, Default)]
pub struct Audiences(BTreeMap<PoolId, usize>);

impl Audiences {
    pub fn is_shared(&self, pool: &PoolId) -> bool {
        self.0.get(pool).is_some_and(|count| *count > 1)
    }

    pub(crate) fn set(&mut self, pool: &PoolId, count: usize) {
        self.0.insert(pool.clone(), count);
    }

    pub(crate) fn forget(&mut self, pool: &PoolId) {
        self.0.remove(pool);
    }

    /// Takes in a change to one namespace.
    pub(crate) fn replace<'a>(
        &mut self,
        pools: impl Iterator<Item = &'a Pool>,
        old: Option<&Labels>,
        new: Option<&Labels>,
    ) {
        for pool in pools {
            let [was, is] = [old, new].map(|labels| usize::from(labels.is_some_and(|labels| serves(pool, labels))));
            if let Some(count) = (was != is).then(|| self.0.get_mut(&pool.id)).flatten() {
                *count = (*count + is).saturating_sub(was);
            }
        }
    }
}

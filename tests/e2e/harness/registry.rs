//! The list of all tests, and the two macros that add to it.

use std::any::TypeId;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use crate::fixtures::Scene;

pub struct Test {
    pub module: &'static str,
    pub function: &'static str,
    pub is_ignored: bool,
    pub body: Body,
}

pub enum Body {
    StandAlone(fn() -> LocalBoxFuture<'static, Result<()>>),
    Scenario(SetUp, fn(&mut Scene) -> LocalBoxFuture<'_, Result<()>>),
}

/// A function that starts a control plane for scenarios to share.
pub struct SetUp {
    /// Every function has a type of its own, which stays the same under whatever path it is named.
    pub identity: fn() -> TypeId,
    pub start: fn() -> LocalBoxFuture<'static, Result<Scene>>,
}

impl Test {
    /// Its path inside the crate.
    pub fn name(&self) -> String {
        self.module.split("::").skip(1).chain([self.function]).collect::<Vec<_>>().join("::")
    }

    pub fn set_up(&self) -> Option<TypeId> {
        match &self.body {
            Body::StandAlone(_) => None,
            Body::Scenario(set_up, _) => Some((set_up.identity)()),
        }
    }
}

/// The tests of one use of a macro.
pub struct List(pub &'static [Test]);

inventory::collect!(List);

/// Every test, by module and then in the order of its list.
pub fn all() -> Vec<&'static Test> {
    let mut lists: Vec<&[Test]> = inventory::iter::<List>().map(|list| list.0).collect();
    lists.sort_by_key(|list| list.first().map(Test::name));
    lists.into_iter().flatten().collect()
}

/// Registers functions that take a [`Scene`]. All that name the same set-up function share one control plane.
/// `#[ignore]` may stand before `on`, for the whole list.
macro_rules! scenarios {
    (on $($list:tt)+) => { $crate::harness::registry::scenarios!(@ignored false, $($list)+); };
    (#[ignore] on $($list:tt)+) => { $crate::harness::registry::scenarios!(@ignored true, $($list)+); };
    (@ignored $is_ignored:literal, $set_up:path: $($function:ident),+ $(,)?) => {
        inventory::submit!($crate::harness::registry::List(&[$($crate::harness::registry::Test {
            module: module_path!(),
            function: stringify!($function),
            is_ignored: $is_ignored,
            body: $crate::harness::registry::Body::Scenario(
                $crate::harness::registry::SetUp {
                    identity: || std::any::Any::type_id(&$set_up),
                    start: || Box::pin($set_up()),
                },
                |scene| Box::pin($function(scene)),
            ),
        }),+]));
    };
}
pub(crate) use scenarios;

/// Registers functions that take nothing, and start whatever they need. `#[ignore]` may stand before a name.
macro_rules! stand_alone {
    ($($(#[$attribute:ident])? $function:ident),+ $(,)?) => {
        inventory::submit!($crate::harness::registry::List(&[$($crate::harness::registry::Test {
            module: module_path!(),
            function: stringify!($function),
            is_ignored: $crate::harness::registry::stand_alone!(@is_ignored $($attribute)?),
            body: $crate::harness::registry::Body::StandAlone(|| Box::pin($function())),
        }),+]));
    };
    (@is_ignored ignore) => { true };
    (@is_ignored) => { false };
}
pub(crate) use stand_alone;

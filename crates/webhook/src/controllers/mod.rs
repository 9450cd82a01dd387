//! Background work. Every replica runs all of it: each write is idempotent or has a precondition.

mod installation;
mod pools;
mod service_cidrs;
mod summaries;

use std::time::Duration;

use cadastre_ledger::upkeep;
use cadastre_uses::{load_balancer, node_block, pod_ip, survey};

use crate::tasks::Tasks;

pub fn spawn(tasks: &Tasks) {
    tasks.spawn("upkeep", |context| async move { upkeep::keep_up(&context.ledger).await });
    tasks.spawn("pools", pools::run);
    tasks.spawn("the guard", |context| async move {
        context.guard.run(&context.ledger, || context.health.trouble(Duration::ZERO).is_none()).await;
    });
    tasks.spawn("the installation", installation::run);
    tasks.spawn("node taints", |context| async move {
        node_block::taint::run(&context.ledger, &context.options.for_uses()).await;
    });
    tasks.spawn("summaries", summaries::run);
    tasks.spawn("node labels", |context| async move { pod_ip::node_labels::run(&context.ledger).await });
    tasks.spawn("load balancers", |context| async move { load_balancer::controller::run(&context.ledger).await });
    tasks.spawn("survey", |context| async move { survey::run(&context.ledger, &context.findings).await });
    let options = tasks.context.options.for_uses();
    if options.assigns_node_blocks {
        tasks.spawn(
            "node blocks",
            |context| async move { node_block::controller::run(&context.ledger, &options).await },
        );
    }
}

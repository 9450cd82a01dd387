//! This version against another, taking turns in one run.

use std::path::Path;

use anyhow::Result;
use cadastre_testkit::Cadastre;
use futures::future::try_join_all;

use super::objects::{self, Kind};
use super::plane::Plane;
use super::{Args, bursts, usage};

pub async fn run(args: &Args, other: &Path) -> Result<()> {
    let ours = Cadastre::options().values(objects::pools());
    let theirs = ours.clone().program(other.join("ipam-webhook")).chart(other.join("chart"));
    for (kind, present) in [(Kind::Node, 0), (Kind::Service, 0), (Kind::Service, args.scaled(9000))] {
        let prepare = async |options| bursts::warmed_up(Plane::with(options).await?, kind, present).await;
        let mut planes = try_join_all([ours.clone(), theirs.clone()].map(prepare)).await?;
        let figures = bursts::take_turns(args, &mut planes, kind).await?;
        let (ours, theirs) = (&figures[0], &figures[1]);
        println!("| With {present} present | This version | The other | Ratio |");
        for (what, ours, theirs) in [("Per second", &ours.rate, &theirs.rate), ("p99, ms", &ours.p99, &theirs.p99)] {
            println!("| {what} | {ours} | {theirs} | {} |", ours.over(theirs));
        }
        // A short turn is a few ticks of the CPU clock, so only the mean is exact enough.
        for (program, (ours, theirs)) in ["API server", "etcd", "webhook"].iter().zip(ours.cpu.iter().zip(&theirs.cpu))
        {
            let (ours, theirs) = (ours.mean(), theirs.mean());
            println!("| CPU ms per create: {program} | {ours:.2} | {theirs:.2} | {:.2} |", ours / theirs);
        }
    }
    println!("\nRounds: {}. Scale: {}%. {}.", args.rounds, args.scale, usage::hardware()?);
    Ok(())
}

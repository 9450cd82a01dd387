//! The search for a free address, in memory.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::time::Instant;

use anyhow::{Context, Result};
use cadastre_core::{Address, Family, Range, RangeSet, Search, Space};

use super::Args;
use super::report::{Report, Series, Target, float};

const SEARCHES: usize = 500_000;

struct Pool {
    space: Space<()>,
    usable: RangeSet,
}

impl Pool {
    /// Nine tenths full: from the start without a gap, or with the free addresses at random places.
    fn new(allocations: usize, is_scattered: bool) -> Result<Self> {
        let first = Ipv4Addr::new(10, 0, 0, 0);
        let last = Ipv4Addr::from_bits(first.to_bits() + u32::try_from(allocations * 10 / 9)?);
        let mut ips: Vec<_> = (first..=last).collect();
        if is_scattered {
            fastrand::Rng::with_seed(0).shuffle(&mut ips);
        }
        let mut space = Space::default();
        for ip in &ips[..allocations] {
            space.occupy(ip.to_string().parse::<Address>()?);
        }
        Ok(Self { space, usable: [Range::between(first.into(), last.into())?].into_iter().collect() })
    }

    /// As in admission, each search goes on from the last one's find.
    fn nanoseconds_per_search(&self) -> Result<f64> {
        let mut after = None;
        let began = Instant::now();
        for _ in 0..SEARCHES {
            let search =
                Search { space: black_box(&self.space), family: Family::V4, block_size: None, avoid: &[], after };
            after = Some(search.next_free(&self.usable).context("the search found no free address")?);
        }
        Ok(began.elapsed().as_secs_f64() * 1e9 / float(SEARCHES))
    }
}

pub fn run(args: &Args, report: &mut Report) -> Result<()> {
    let (few, many) = (1000, args.scaled(1_000_000));
    println!("\nFinding a free address among {few} and among {many} allocations");
    for (layout, is_scattered) in [("packed", false), ("scattered", true)] {
        let (small, large) = (Pool::new(few, is_scattered)?, Pool::new(many, is_scattered)?);
        let (mut among_few, mut among_many) = (Series::default(), Series::default());
        for _ in 0..args.rounds {
            among_few.0.push(small.nanoseconds_per_search()?);
            among_many.0.push(large.nanoseconds_per_search()?);
        }
        println!("ns per search, {layout}: {among_few} among {few}, {among_many} among {many}");
        let what = format!("Search, {layout}: time among {many} over {few}");
        report.judge(&what, &among_many.over(&among_few), Target::AtMost(3.0));
    }
    Ok(())
}

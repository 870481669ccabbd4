//! Measures one whole operator, written with each library, against a real API server. It needs Linux.
//!
//! `cargo bench -p cluster-tests --bench operator [-- --help]`
//!
//! The Rust operators are in `programs`, and the Go one is `benches/peers/go/cmd/operator`.

mod audit;
#[path = "programs/children.rs"]
mod children;
#[path = "../../suite/harness/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the suite uses the rest")]
mod harness;
#[path = "../../suite/operator/link.rs"]
#[expect(dead_code, reason = "the suite uses the rest")]
mod link;
mod options;
mod phases;
mod proxy;
mod report;
#[path = "programs/shop.rs"]
mod shop;
mod shops;
mod side;
mod verify;

use std::collections::BTreeMap;
use std::slice;

use options::Options;
use side::Side;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse()?;
    let sides = Vec::from_iter(options.sides.iter().map(|name| (*name, Side::named(name))));
    // The numbers keep the table in the order of the phases, and then of the sides.
    let mut table = BTreeMap::<_, Vec<_>>::new();
    for round in 1..=options.rounds {
        for (side_number, &(name, side)) in sides.iter().enumerate() {
            for (number, (phase, figures)) in measure(side, &options).await.into_iter().enumerate()
            {
                eprintln!("round {round}: {}", report::row(phase, name, slice::from_ref(&figures)));
                table.entry((number, side_number, phase, name)).or_default().push(figures);
            }
        }
    }
    println!("{}", report::header());
    for ((_, _, phase, side), rounds) in &table {
        println!("{}", report::row(phase, side, rounds));
    }
    Ok(())
}

async fn measure(side: Side, options: &Options) -> phases::Rows {
    let mut rows = Vec::new();
    if options.phases.iter().any(|phase| *phase != "late") {
        rows.extend(phases::with_prompt_watches(side, options).await);
    }
    if options.wants("late") && !side.is_floor() {
        rows.extend(phases::with_late_watches(side, options).await);
    }
    rows
}

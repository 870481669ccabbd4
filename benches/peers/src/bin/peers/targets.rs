//! The targets, each a bound on the median of a ratio.

use std::fmt;

use peers::figures::Series;

use self::Bound::{AtLeast, AtMost, Over, Under};
use crate::results::Results;
use crate::sides::Peer;
use crate::sides::Side::{ClientGo, ControllerRuntime, Floor, Kube, Ours, StateDb};

#[derive(Clone, Copy)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Over(f64),
    Under(f64),
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AtLeast(limit) => write!(f, "≥ {limit}"),
            AtMost(limit) => write!(f, "≤ {limit}"),
            Over(limit) => write!(f, "> {limit}"),
            Under(limit) => write!(f, "< {limit}"),
        }
    }
}

pub struct Target {
    pub row: &'static str,
    pub what: &'static str,
    pub bound: Bound,
    pub measured: Series,
}

impl Target {
    pub fn is_met(&self) -> bool {
        let median = self.measured.median();
        match self.bound {
            AtLeast(limit) => median >= limit,
            AtMost(limit) => median <= limit,
            Over(limit) => median > limit,
            Under(limit) => median < limit,
        }
    }
}

/// The targets whose rows were run.
pub fn judge(results: &Results) -> Vec<Target> {
    let mut targets = Vec::new();
    let mut target = |row, what, bound, measured: Option<Series>| {
        targets.extend(measured.map(|measured| Target { row, what, bound, measured }));
    };
    let versus = |row, side| results.ratio(row, side, Ours);
    let ours = |row| results.best(row, Ours).map(|(_, series)| series);

    for row in ["A", "B", "C", "D", "G"] {
        target(row, "our rate ÷ client-go's", Over(1.0), versus(row, ClientGo));
    }
    let set_up = |row, side, name| results.of(row, Peer { side, name });
    for (row, lead) in [("E1", 1.2), ("E4", 1.2), ("EB1", 2.0), ("EB4", 2.0)] {
        let both = results.best(row, ClientGo).zip(set_up(row, Ours, "Ordered"));
        let ratio = both.map(|((_, go), ours)| go.over(&ours));
        target(row, "the rate of Ordered ÷ client-go's", AtLeast(lead), ratio);
    }
    for row in ["E1", "E4"] {
        let both = set_up(row, ClientGo, "DeltaFIFO").zip(set_up(row, Ours, "History"));
        let ratio = both.map(|(go, ours)| go.over(&ours));
        target(row, "the rate of History ÷ DeltaFIFO's", AtLeast(2.0), ratio);
    }
    target("R1", "our rate ÷ client-go's", AtLeast(2.0), versus("R1", ClientGo));
    for row in ["B", "D"] {
        target(row, "our throughput ÷ kube-runtime's", AtLeast(1.0), versus(row, Kube));
    }
    for row in ["A", "B"] {
        target(row, "our time ÷ the floor's", AtMost(1.5), results.ratio(row, Ours, Floor));
    }
    // A write that waited for the handler would be tens of times slower; twice allows for noise.
    let slowed = results.growth(Ours, "F2", "F1");
    target("F2", "our p99 with the slow handler ÷ without", AtMost(2.0), slowed);
    for row in ["F1", "F5", "F6"] {
        target(row, "client-go's cost ÷ ours", AtLeast(1.0), versus(row, ClientGo));
    }
    let history = results.of("F3", Peer { side: Ours, name: "History" });
    let stalls = results.best("F3", ClientGo).zip(history).map(|((_, go), ours)| go.over(&ours));
    target("F3", "client-go's stall ÷ ours under History", Over(10.0), stalls);
    target("H1", "client-go's bytes per key ÷ ours", AtLeast(1.0), versus("H1", ClientGo));
    target("H2", "kube-runtime's peak ÷ ours", Over(1.0), versus("H2", Kube));
    target("H1", "our bytes per key", Under(150.0), ours("H1"));
    target("H3", "% of our peak that is kept", Under(5.0), ours("H3"));

    let growth = |side| results.growth(side, "S2", "S1");
    let relative = growth(Ours).zip(growth(Floor)).map(|(ours, floor)| ours.over(&floor));
    target("S2", "growth of our time per update ÷ the floor's", AtMost(1.0), relative);
    // Tables double, so bytes per key move a little with how full one happens to be.
    target("S4", "growth of our bytes per key", AtMost(1.1), results.growth(Ours, "S4", "H1"));

    let slowed = results.growth(Ours, "N2", "N1");
    target("N2", "our write beside listers of its store ÷ of another", AtMost(2.0), slowed);
    target("N2", "our rate ÷ client-go's", Over(1.0), versus("N2", ClientGo));
    target("N2", "our rate ÷ kube-runtime's", Over(1.0), versus("N2", Kube));
    target("N2", "our rate ÷ StateDB's", Over(1.0), versus("N2", StateDb));
    let copies = ours("N5").zip(ours("H1")).map(|(snapshot, table)| snapshot.over(&table));
    target("N5", "an old snapshot ÷ the table", AtMost(1.0), copies);
    target("N6", "bytes per key left by a dropped snapshot", Under(1.0), ours("N6"));

    for row in ["K1", "K2", "K3"] {
        target(row, "our rate ÷ kube-runtime's", AtLeast(2.0), versus(row, Kube));
        let versus = |name| {
            let ours = results.of(row, Peer { side: Ours, name })?;
            Some(results.best(row, ControllerRuntime)?.1.over(&ours))
        };
        target(row, "our rate on threads ÷ controller-runtime's", AtLeast(3.0), versus("threads"));
        target(
            row,
            "our rate under a manager ÷ controller-runtime's",
            AtLeast(2.5),
            versus("manager"),
        );
    }
    target("K4", "controller-runtime's wait ÷ ours", AtLeast(1.0), versus("K4", ControllerRuntime));
    for row in ["T1", "T2"] {
        target(row, "bytes per edge", Under(100.0), ours(row));
    }
    // A cost in proportion to the store would be ten times as high; twice allows for cache misses.
    for (row, smaller) in [("T5", "T3"), ("T6", "T4")] {
        target(row, "growth with the store", AtMost(2.0), results.growth(Ours, row, smaller));
    }
    targets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_compared_with_our_best_set_up_round_by_round() {
        let mut results = Results::default();
        for (side, name, figures) in [
            (Ours, "History", [90.0, 400.0, 400.0]),
            (Ours, "Ordered", [100.0, 200.0, 100.0]),
            (ClientGo, "RealFIFO", [90.0, 400.0, 80.0]),
            (Floor, "floor", [80.0, 160.0, 80.0]),
        ] {
            figures.into_iter().for_each(|figure| results.record("A", Peer { side, name }, figure));
        }
        let verdicts: Vec<_> =
            judge(&results).iter().map(|t| (t.measured.to_string(), t.is_met())).collect();
        let expected = [("0.90 (0.80–2.00)", false), ("1.25 (1.25–1.25)", true)];
        assert_eq!(verdicts, expected.map(|(ratio, met)| (ratio.to_owned(), met)));
    }
}

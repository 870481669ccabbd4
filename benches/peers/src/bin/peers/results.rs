//! The figures of a run, round by round, and their medians and ratios.

use peers::figures::Series;

use crate::sides::{Peer, Side};

#[derive(Default)]
pub struct Results(Vec<(&'static str, Peer, Series)>);

impl Results {
    pub fn record(&mut self, row: &'static str, peer: Peer, figure: f64) {
        match self.0.iter_mut().find(|(id, who, _)| (*id, *who) == (row, peer)) {
            Some((.., series)) => series.push(figure),
            None => self.0.push((row, peer, Series::of(figure))),
        }
    }

    pub fn row(&self, row: &str) -> impl Iterator<Item = (Peer, &Series)> {
        self.0.iter().filter(move |(id, ..)| *id == row).map(|(_, peer, series)| (*peer, series))
    }

    pub fn of(&self, row: &str, peer: Peer) -> Option<Series> {
        self.row(row).find(|(who, _)| *who == peer).map(|(_, series)| series.clone())
    }

    /// The side's set-up with the lowest median.
    pub fn best(&self, row: &str, side: Side) -> Option<(Peer, Series)> {
        self.row(row)
            .filter(|(peer, _)| peer.side == side)
            .min_by(|(_, a), (_, b)| a.median().total_cmp(&b.median()))
            .map(|(peer, series)| (peer, series.clone()))
    }

    /// The best of one side over the best of another.
    pub fn ratio(&self, row: &str, above: Side, below: Side) -> Option<Series> {
        Some(self.best(row, above)?.1.over(&self.best(row, below)?.1))
    }

    /// One row over another, for the side's set-up that is best on the first.
    pub fn growth(&self, side: Side, above: &str, below: &str) -> Option<Series> {
        let (peer, series) = self.best(above, side)?;
        Some(series.over(&self.of(below, peer)?))
    }
}

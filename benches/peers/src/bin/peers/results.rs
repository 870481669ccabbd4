//! The figures of a run, round by round, and their medians and ratios.

use std::fmt;

use crate::sides::{Peer, Side};

/// One value for each round. It displays as its median, then its range.
#[derive(Clone, Debug)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
    }

    /// Divides round by round, so that a slow spell of the machine touches both sides of a ratio.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(above, below)| above / below).collect())
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&rounded(self.median()))?;
        match self.sorted()[..] {
            [least, .., most] => write!(f, " ({}–{})", rounded(least), rounded(most)),
            _ => Ok(()),
        }
    }
}

pub fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 0.1].into_iter().take_while(|&limit| value.abs() < limit).count();
    format!("{value:.decimals$}")
}

#[derive(Default)]
pub struct Results(Vec<(&'static str, Peer, Series)>);

impl Results {
    pub fn record(&mut self, row: &'static str, peer: Peer, figure: f64) {
        match self.0.iter_mut().find(|(id, who, _)| (*id, *who) == (row, peer)) {
            Some((.., series)) => series.0.push(figure),
            None => self.0.push((row, peer, Series(vec![figure]))),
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

    /// For the set-up of ours that has lost the most, its figure over the released one's.
    pub fn regression(&self, row: &str) -> Option<Series> {
        self.row(row)
            .filter(|(peer, _)| peer.side == Side::Ours)
            .filter_map(|(peer, ours)| {
                Some(ours.over(&self.of(row, Peer { side: Side::Released, ..peer })?))
            })
            .max_by(|a, b| a.median().total_cmp(&b.median()))
    }

    /// One row over another, for the side's set-up that is best on the first.
    pub fn growth(&self, side: Side, above: &str, below: &str) -> Option<Series> {
        let (peer, series) = self.best(above, side)?;
        Some(series.over(&self.of(below, peer)?))
    }
}

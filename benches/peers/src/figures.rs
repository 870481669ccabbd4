//! The figures of several rounds, and how reports show them.

use std::fmt;

/// One value for each round. It displays as its median, then its range.
#[derive(Clone, Debug)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn of(first: f64) -> Self {
        Self(vec![first])
    }

    pub fn push(&mut self, figure: f64) {
        self.0.push(figure);
    }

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

/// A table in Markdown.
pub fn table(head: &[&str], body: impl Iterator<Item = Vec<String>>) -> String {
    let body: String = body.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|{}\n{body}", head.join(" | "), "---|".repeat(head.len()))
}

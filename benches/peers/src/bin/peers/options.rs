//! The command line.

use anyhow::{Context, Result, bail, ensure};

use crate::rows::{ROWS, Row};

pub const USAGE: &str = "\
Usage: cargo run --release -p peers -- [OPTIONS]

Prints a Markdown report to standard output, and progress to standard error. It fails if a peer's
result is wrong, and not if a target is missed.

  --rows LIST     Rows to run, such as A,D,F3. A letter selects all its rows: A to H, or S for
                  scaling. Default: all
  --rounds N      How often to take each timing. Default: 3, or 1 with --smoke
  --no-criterion  Skip the criterion benches
  --smoke         A hundredth of the size, to check that everything runs
  -h, --help      Print this
";

#[derive(Debug)]
pub struct Options {
    rows: Vec<String>,
    pub rounds: usize,
    pub criterion: bool,
    pub smoke: bool,
}

impl Options {
    /// `None` asks for help.
    pub fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Option<Self>> {
        let (mut rows, mut rounds, mut criterion, mut smoke) = (Vec::new(), None, true, false);
        while let Some(flag) = arguments.next() {
            let mut value = || arguments.next().with_context(|| format!("{flag} needs a value"));
            match flag.as_str() {
                "--rows" => rows.extend(value()?.split(',').map(str::to_uppercase)),
                "--rounds" => rounds = Some(value()?.parse().context("--rounds needs a number")?),
                "--no-criterion" => criterion = false,
                "--smoke" => smoke = true,
                "-h" | "--help" => return Ok(None),
                _ => bail!("unknown option {flag}; try --help"),
            }
        }
        for name in &rows {
            ensure!(ROWS.iter().any(|row| names(name, row)), "no row is called {name:?}");
        }
        let rounds = rounds.unwrap_or(if smoke { 1 } else { 3 });
        ensure!(rounds > 0, "--rounds needs at least 1");
        Ok(Some(Self { rows, rounds, criterion, smoke }))
    }

    pub fn selects(&self, row: &Row) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|name| names(name, row))
    }
}

fn names(name: &str, row: &Row) -> bool {
    !name.is_empty() && row.id.starts_with(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Option<Options>> {
        Options::parse(line.split(' ').map(str::to_owned))
    }

    #[test]
    fn a_letter_selects_all_its_rows() {
        let options = parse("--rows e,F3").unwrap().unwrap();
        let ids: Vec<_> = ROWS.iter().filter(|row| options.selects(row)).map(|r| r.id).collect();
        assert_eq!(ids, ["E1", "E4", "F3"]);
    }

    #[test]
    fn a_mistake_is_an_error_and_not_an_empty_report() {
        for line in ["--rows Z", "--rows A,", "--rows", "--rounds 0", "--rounds x", "--fast"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}

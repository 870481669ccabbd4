//! The command line.

use anyhow::{Context, Result, bail, ensure};

use crate::rows::{self, Row};
use crate::sides::{Peer, Side};

pub const USAGE: &str = "\
Usage: cargo run --release -p peers -- [OPTIONS]

Prints a Markdown report to standard output, and progress to standard error. It fails if a peer's
result is wrong, and not if a target is missed. The end-to-end rows are in `--bin pods`.

  --rows LIST     Rows to run, such as A,D,F3. A letter selects all its rows: A to H and S for
                  queues, N for snapshots, R for informers, W for costs that must not grow, K and T
                  for controllers. Default: all
  --sides LIST    Any of deltafifo, client-go, kube-runtime, StateDB, controller-runtime and
                  floor. Default: all
  --set-ups LIST  Only the set-ups with these names, such as Ordered,RealFIFO. Default: all
  --rounds N      How often to take each timing. Default: 3, or 1 with --smoke
  --no-criterion  Skip the criterion benches, as any of the three lists above does
  --smoke         A hundredth of the size, to check that everything runs
  -h, --help      Print this
";

#[derive(Debug)]
pub struct Options {
    rows: Vec<String>,
    sides: Vec<String>,
    set_ups: Vec<String>,
    pub rounds: usize,
    pub criterion: bool,
    pub smoke: bool,
}

impl Options {
    /// `None` asks for help.
    pub fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Option<Self>> {
        let [mut rows, mut sides, mut set_ups] = [const { Vec::new() }; 3];
        let (mut rounds, mut criterion, mut smoke) = (None, true, false);
        while let Some(flag) = arguments.next() {
            let mut value = || arguments.next().with_context(|| format!("{flag} needs a value"));
            match flag.as_str() {
                "--rows" => rows.extend(value()?.split(',').map(str::to_uppercase)),
                "--sides" => sides.extend(value()?.split(',').map(str::to_owned)),
                "--set-ups" => set_ups.extend(value()?.split(',').map(str::to_owned)),
                "--rounds" => rounds = Some(value()?.parse().context("--rounds needs a number")?),
                "--no-criterion" => criterion = false,
                "--smoke" => smoke = true,
                "-h" | "--help" => return Ok(None),
                _ => bail!("unknown option {flag}; try --help"),
            }
        }
        for name in &rows {
            ensure!(rows::all().any(|row| names(name, row)), "no row is called {name:?}");
        }
        for name in &sides {
            let known = Side::ALL.iter().any(|side| side.title().eq_ignore_ascii_case(name));
            ensure!(known, "no side is called {name:?}");
        }
        for name in &set_ups {
            let mut peers = rows::all().flat_map(Row::peers);
            ensure!(
                peers.any(|p| p.name.eq_ignore_ascii_case(name)),
                "no set-up is called {name:?}"
            );
        }
        criterion &= rows.is_empty() && sides.is_empty() && set_ups.is_empty();
        let rounds = rounds.unwrap_or(if smoke { 1 } else { 3 });
        ensure!(rounds > 0, "--rounds needs at least 1");
        let options = Self { rows, sides, set_ups, rounds, criterion, smoke };
        ensure!(!options.plan().is_empty(), "none of those rows has such a side or set-up");
        Ok(Some(options))
    }

    /// The selected rows, each with its selected peers.
    pub fn plan(&self) -> Vec<(&'static Row, Vec<Peer>)> {
        let selected = |peer: &Peer| {
            allows(&self.sides, peer.side.title()) && allows(&self.set_ups, peer.name)
        };
        rows::all()
            .filter(|row| self.rows.is_empty() || self.rows.iter().any(|name| names(name, row)))
            .map(|row| (row, row.peers().filter(selected).collect::<Vec<_>>()))
            .filter(|(_, peers)| !peers.is_empty())
            .collect()
    }
}

fn allows(list: &[String], name: &str) -> bool {
    list.is_empty() || list.iter().any(|listed| listed.eq_ignore_ascii_case(name))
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
        let ids: Vec<_> = options.plan().iter().map(|(row, _)| row.id).collect();
        assert_eq!(ids, ["E1", "E4", "EB1", "EB4", "F3"]);
    }

    #[test]
    fn sides_and_set_ups_narrow_the_peers_of_a_row() {
        let options = parse("--rows A --sides deltafifo,floor --set-ups ordered").unwrap().unwrap();
        assert_eq!(options.plan()[0].1, [Peer { side: Side::Ours, name: "Ordered" }]);
    }

    #[test]
    fn a_mistake_is_an_error_and_not_an_empty_report() {
        let rows = ["--rows Z", "--rows A,", "--rows", "--rounds 0", "--rounds x", "--fast"];
        let peers = ["--sides floor,x", "--set-ups Ordered,x", "--rows A --sides StateDB"];
        for line in rows.into_iter().chain(peers) {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}

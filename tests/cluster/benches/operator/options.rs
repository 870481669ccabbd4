//! The command line.

use anyhow::{Context, Result, bail, ensure};

use crate::phases::PHASES;
use crate::side::SIDES;

pub struct Options {
    pub sides: Vec<&'static str>,
    pub phases: Vec<&'static str>,
    pub shops: usize,
    pub late_shops: usize,
    pub rounds: usize,
}

impl Options {
    pub fn parse() -> Result<Self> {
        let (sides, phases) = (SIDES.into(), PHASES.into());
        let mut options = Self { sides, phases, shops: 1000, late_shops: 100, rounds: 1 };
        // cargo adds `--bench`.
        let mut arguments = std::env::args().skip(1).filter(|it| it != "--bench");
        while let Some(name) = arguments.next() {
            let mut value = || arguments.next().with_context(|| format!("{name} needs a value"));
            match name.as_str() {
                "--sides" => options.sides = choose(&value()?, &SIDES)?,
                "--phases" => options.phases = choose(&value()?, &PHASES)?,
                "--shops" => options.shops = count(&value()?)?,
                "--late-shops" => options.late_shops = count(&value()?)?,
                "--rounds" => options.rounds = count(&value()?)?,
                _ => bail!(
                    "the options, with their defaults, are --sides {} --phases {} \
                     --shops 1000 --late-shops 100 --rounds 1",
                    SIDES.join(","),
                    PHASES.join(","),
                ),
            }
        }
        Ok(options)
    }

    pub fn wants(&self, phase: &str) -> bool {
        self.phases.contains(&phase)
    }
}

fn choose(list: &str, known: &[&'static str]) -> Result<Vec<&'static str>> {
    let find = |name| {
        let found = known.iter().copied().find(|it| *it == name);
        found.with_context(|| format!("{name:?} is none of {}", known.join(", ")))
    };
    list.split(',').map(find).collect()
}

fn count(text: &str) -> Result<usize> {
    let count = text.parse().unwrap_or(0);
    ensure!(count > 0, "{text:?} is not a positive number");
    Ok(count)
}

//! Counts an operator's successful runs, and tells the benchmark how far it has come.
//!
//! It prints a line whenever every shop has run once more. SIGUSR1 makes it print the total and begin
//! a new count. From the first signal on, a shop is requeued only until its tenth run of a count.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

const REQUEUES: usize = 10;

pub struct Tally {
    shops: usize,
    period: Duration,
    count: Mutex<Count>,
}

#[derive(Default)]
struct Count {
    signals: usize,
    runs: HashMap<String, usize>,
    /// How many shops have run once, twice and so on.
    reached: [usize; REQUEUES],
}

impl Tally {
    /// The program's arguments are the number of shops, and the period in milliseconds.
    pub fn start() -> anyhow::Result<Arc<Self>> {
        let argument = |n| std::env::args().nth(n).context("the arguments are SHOPS PERIOD_MS");
        let (shops, period) = (argument(1)?.parse()?, Duration::from_millis(argument(2)?.parse()?));
        let tally = Arc::new(Self { shops, period, count: Mutex::default() });
        let (mut signals, shared) = (signal(SignalKind::user_defined1())?, Arc::clone(&tally));
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                shared.restart();
            }
        });
        Ok(tally)
    }

    /// Returns the delay until the shop's next run.
    pub fn count(&self, shop: String) -> Option<Duration> {
        let Count { signals, runs, reached } = &mut *self.count.lock().unwrap();
        let runs = *runs.entry(shop).and_modify(|runs| *runs += 1).or_insert(1);
        if let Some(reached) = reached.get_mut(runs - 1) {
            *reached += 1;
            if *reached == self.shops {
                println!("count {signals}: all ran {runs} times");
            }
        }
        (*signals == 0 || runs < REQUEUES).then_some(self.period)
    }

    fn restart(&self) {
        let mut count = self.count.lock().unwrap();
        println!("count {}: total {}", count.signals, count.runs.values().sum::<usize>());
        *count = Count { signals: count.signals + 1, ..Count::default() };
    }
}

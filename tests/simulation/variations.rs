//! Ways to write a controller that must make no difference to what the simulation finds.
//!
//! `ALL_VARIATIONS=1` also explores each corrected twin, and gives it 200 seeds.

use std::time::Duration;

use deltafifo::controller::{Action, Context, Controller};
use deltafifo::testing::simulation::Simulation;

pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variation {
    Plain,
    SleepBefore,
    SleepBetween,
    Debounce,
    Requeue,
    /// This and those that follow need a manager.
    SlowElection,
    Shards,
    ShardedCache,
    Spawned,
}

use Variation::*;

pub const ALL: [Variation; 9] = [
    Plain,
    SleepBefore,
    SleepBetween,
    Debounce,
    Requeue,
    SlowElection,
    Shards,
    ShardedCache,
    Spawned,
];

impl Variation {
    pub fn controller<T: Send + Sync + 'static, K: deltafifo::Key>(
        self,
        controller: Controller<K, T>,
    ) -> Controller<K, T> {
        if self == Debounce {
            controller.queue(|it| it.debounce(SECOND, 5 * SECOND))
        } else {
            controller
        }
    }

    /// Sleeps if this is the variation `place`.
    pub async fn sleep<T: Send + Sync + 'static, K: deltafifo::Key>(
        self,
        place: Self,
        cx: &Context<K, T>,
    ) {
        if self == place {
            cx.wait_cancelled_async(SECOND).await;
        }
    }

    pub fn action(self, has_object: bool) -> Action {
        if self == Requeue && has_object {
            Action::RequeueAfter(120 * SECOND)
        } else {
            Action::Done
        }
    }
}

/// Prints a row of the table in `docs/simulation.md`: how many schedules it takes to find the bug.
pub fn found_in_each<S: Clone + Send + 'static>(
    name: &str,
    variations: &[Variation],
    simulation: impl Fn(bool, Variation) -> Simulation<S>,
) {
    let (mut row, is_thorough) =
        (format!("| {name} |"), std::env::var_os("ALL_VARIATIONS").is_some());
    for &variation in variations {
        println!("{variation:?}");
        let story =
            simulation(true, variation).explore(2, Duration::MAX).expect_err("it was not found");
        assert!(story.is_repeatable() && story.schedules().is_some(), "{story}");
        row += &format!(" {} |", story.schedules().unwrap());

        let twin = simulation(false, variation);
        twin.replay(story.replay_line()).unwrap();
        twin.check(0..if is_thorough { 200 } else { 4 }).unwrap();
        assert!(!is_thorough || twin.explore(1, Duration::MAX).unwrap().is_complete);
    }
    println!("{row}");
}

//! How many requests trouble may cause.

use super::Millis;

/// The most tries that a backoff allows in `span`, if jitter halves each of its delays.
fn tries(span: Millis, first: Millis, cap: Millis) -> usize {
    let (mut tries, mut delay, mut time) = (1, first, first / 2);
    while time <= span {
        delay = cap.min(2 * delay);
        (tries, time) = (tries + 1, time + delay / 2);
    }
    tries
}

/// The most writes of a key in `span`, if all of them fail. A change can bring a retry each second,
/// and what happened before can bring a few more runs.
pub fn most_writes(span: Millis) -> usize {
    4 + tries(span, 5, 1000)
}

/// The most watches that one source opens in `span`. Each catch-up takes two, and a third share is
/// left for renewals and for retries.
pub fn most_watches(span: Millis) -> usize {
    3 * tries(span, 500, 30_000)
}

/// The lists that one source has received.
#[derive(Default)]
pub struct Lists {
    /// When each list came that had no reason but catching up.
    times: Vec<Millis>,
    /// How many lists are still explained by something else, such as an expired version.
    pub explained: usize,
}

impl Lists {
    /// Counts a list. Fails if the lists in any stretch of time outnumber those of a failing list.
    pub fn count(&mut self, now: Millis) -> Result<(), String> {
        if self.explained > 0 {
            self.explained -= 1;
            return Ok(());
        }
        self.times.push(now);
        for (earlier, &time) in self.times.iter().rev().enumerate() {
            if earlier + 1 > tries(now - time, 500, 30_000) {
                return Err(format!("a flood of {} lists in {} ms", earlier + 1, now - time));
            }
        }
        Ok(())
    }
}

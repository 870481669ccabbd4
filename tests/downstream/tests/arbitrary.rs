//! The body of a user's fuzz target, fed with seeded bytes.
#![cfg(not(deltafifo_loom))]

use arbitrary::{Arbitrary, Unstructured};
use deltafifo::testing::{Op, Player};
use deltafifo::{Delta, Mode};
use downstream::{Account, Books, accounts};

/// Whether a controller that `skips` some deltas ends with the right total.
fn stays_right(bytes: &[u8], skips: fn(&Delta<Account>) -> bool) -> bool {
    let store = accounts();
    let (fifo, mut player) = (store.subscribe(Mode::Coalesce), Player::new(store.clone()));
    let (mut input, mut books) = (Unstructured::new(bytes), Books::default());
    while !input.is_empty() {
        player.play(Op::arbitrary(&mut input).unwrap());
        fifo.try_iter()
            .flatten()
            .filter(|delta| !skips(delta))
            .for_each(|delta| books.enter(&delta));
    }
    books.total() == store.list().iter().map(|account| account.balance).sum::<i64>()
}

fn inputs() -> impl Iterator<Item = Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..300).map(move |_| (0..200).map(|_| rng.u8(..)).collect())
}

#[test]
fn a_sound_controller_survives_any_operations() {
    assert!(inputs().all(|bytes| stays_right(&bytes, |_| false)));
}

#[test]
fn the_operations_expose_a_controller_that_ignores_tombstones() {
    let tombstones =
        |delta: &Delta<Account>| matches!(delta, Delta::Deleted(gone) if gone.is_tombstone());
    assert!(!inputs().all(|bytes| stays_right(&bytes, tombstones)));
}

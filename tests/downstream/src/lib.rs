//! A user's controller with no Kubernetes in it: it keeps the total of all account balances.

pub mod statements;

use arbitrary::{Arbitrary, Unstructured};
use deltafifo::{Delta, Store};

/// Not `Clone`, and keyed by an integer.
#[derive(Debug)]
pub struct Account {
    pub number: u8,
    pub balance: i64,
}

/// Few numbers, so that a fuzzer meets the same account again.
impl Arbitrary<'_> for Account {
    fn arbitrary(input: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        Ok(Self { number: input.int_in_range(0..=3)?, balance: input.int_in_range(-99..=99)? })
    }
}

pub fn accounts() -> Store<u8, Account> {
    Store::keyed_by(|account: &Account| account.number).version(|account| account.balance).build()
}

/// The total as this controller has it, which it derives from deltas alone.
#[derive(Debug, Default)]
pub struct Books {
    balances: std::collections::BTreeMap<u8, i64>,
}

impl Books {
    pub fn enter(&mut self, delta: &Delta<Account>) {
        match delta {
            Delta::Added(account) | Delta::Sync(account) | Delta::Updated { new: account, .. } => {
                self.balances.insert(account.number, account.balance)
            }
            Delta::Deleted(gone) => self.balances.remove(&gone.last_known().number),
        };
    }

    pub fn total(&self) -> i64 {
        self.balances.values().sum()
    }
}

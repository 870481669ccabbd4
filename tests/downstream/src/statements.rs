//! A user's controller that files a statement outside for each customer.

use deltafifo::controller::{Action, Context, Failure};

/// It knows nothing of the simulation but for the fields that any real source would fill in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Customer {
    pub number: u8,
    pub id: u64,
    pub revision: u64,
}

/// The handler's writes, so that the same handler runs on a real archive and in a simulation.
pub trait Archive {
    fn file(&self, customer: u8) -> impl Future<Output = Result<(), Failure>>;
    fn discard(&self, customer: u8) -> impl Future<Output = Result<(), Failure>>;
}

pub async fn reconcile(
    cx: &Context<u8, Customer>,
    archive: &impl Archive,
) -> Result<Action, Failure> {
    match cx.object() {
        Some(customer) => archive.file(customer.number).await?,
        None => archive.discard(*cx.key()).await?,
    }
    Ok(Action::Done)
}

#[cfg(feature = "simulation")]
mod simulated {
    use deltafifo::testing::simulation::{Object, Stamp};

    impl Object for super::Customer {
        type Key = u8;

        fn key(&self) -> u8 {
            self.number
        }

        fn stamp(&self) -> Stamp {
            Stamp { identity: self.id, version: self.revision }
        }

        fn set_stamp(&mut self, stamp: Stamp) {
            (self.id, self.revision) = (stamp.identity, stamp.version);
        }
    }
}

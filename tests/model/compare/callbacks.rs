//! The callbacks of the store under test, which fail on request and record each call.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};

use deltafifo::testing::ManualClock;
use deltafifo::{Index, Reader, Store, StoreBuilder, WriteErrorKind};

use super::{Verdict, same};
use crate::reference::Key;
use crate::reference::object::{Object, Stage};
use crate::reference::partition::Refusal;

pub type ByValue = Index<Key, Object, u8>;
pub type Indexes = [ByValue; 2];

type Log = Arc<Mutex<Vec<(u32, Stage)>>>;

#[derive(Default)]
pub struct Callbacks {
    made: Log,
    expected: Vec<(u32, Stage)>,
}

/// Why an object is refused, and what was known of it by then.
#[derive(Clone, Copy)]
pub struct Fault {
    pub kind: WriteErrorKind,
    pub refusal: Refusal,
}

/// A panic that bypasses the hook, since libFuzzer's hook aborts.
fn raise<T>(message: String) -> T {
    resume_unwind(Box::new(message))
}

/// The end of every error's text, by which a refusal is traced to its object.
pub fn blame(serial: u32) -> String {
    format!("#{serial}")
}

pub fn blamed(text: &str) -> Option<u32> {
    text.rsplit_once('#')?.1.parse().ok()
}

fn write_kind(stage: Stage) -> WriteErrorKind {
    match stage {
        Stage::Key => WriteErrorKind::Unkeyable,
        Stage::Identity => WriteErrorKind::Identity,
        Stage::Version => WriteErrorKind::Version,
        Stage::Transform => WriteErrorKind::Transform,
        Stage::Tags | Stage::Zone => WriteErrorKind::Index,
    }
}

pub fn add_late_index(store: &Reader<Key, Object>) -> ByValue {
    store.add_index(|object| object.late_values().unwrap_or_else(|| raise(blame(object.serial))))
}

impl Callbacks {
    fn callback(&self, stage: Stage) -> impl Fn(&Object) -> Result<(), String> + use<> {
        let log = Arc::clone(&self.made);
        move |object| {
            log.lock().unwrap().push((object.serial, stage));
            match (object.fails_at == Some(stage), object.panics) {
                (false, _) => Ok(()),
                (true, false) => Err(blame(object.serial)),
                (true, true) => raise(blame(object.serial)),
            }
        }
    }

    pub fn builder(
        &self,
        clock: &ManualClock,
        ignore_unkeyable: bool,
    ) -> (StoreBuilder<Key, Object>, Indexes) {
        let [key, identity, version, transform, tags, zone] =
            Stage::ALL.map(|stage| self.callback(stage));
        let mut builder = Store::builder(move |it: &Object| key(it).map(|()| it.key))
            .identity(move |it| identity(it).map_or_else(raise, |()| it.identity.map(u64::from)))
            .version(move |it| version(it).map_or_else(raise, |()| it.version.map(u64::from)))
            .try_transform(move |it| transform(it).map(|()| it.transforms += 1))
            .clock(clock);
        if ignore_unkeyable {
            builder = builder.ignore_unkeyable();
        }
        let indexes = [
            builder.try_index(move |it| tags(it).map(|()| it.values(0))),
            builder.try_index(move |it| zone(it).map(|()| it.values(1))),
        ];
        (builder, indexes)
    }

    /// Predicts that `stages` run on the object, once each, up to the first that fails.
    pub fn expect(&mut self, object: &mut Object, stages: &[Stage]) -> Result<(), Fault> {
        for &stage in stages {
            self.expected.push((object.serial, stage));
            if object.fails_at == Some(stage) {
                let identified = !matches!(stage, Stage::Key | Stage::Identity);
                let refusal = Refusal {
                    key: (stage != Stage::Key).then_some(object.key),
                    identity: object.identity.filter(|_| identified),
                    serial: Some(object.serial),
                };
                return Err(Fault { kind: write_kind(stage), refusal });
            }
            object.transforms += u8::from(stage == Stage::Transform);
        }
        Ok(())
    }

    pub fn check(&mut self) -> Verdict {
        let made = std::mem::take(&mut *self.made.lock().unwrap());
        same("the sequence of callbacks", made, std::mem::take(&mut self.expected))
    }
}

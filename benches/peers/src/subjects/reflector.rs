//! kube-runtime's reflector store, which has no queue and so no handler.

use std::cell::RefCell;
use std::sync::Arc;

use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::Event;

use crate::Object;
use crate::snapshots::Viewed;
use crate::workloads::{Relists, Subject, Tally};

/// The writer borrows each event and clones the object out of it. That clone and the drop of the
/// event are timed, since no user of a reflector can avoid them.
#[derive(Default)]
pub struct Reflector(RefCell<Writer<Object>>);

impl Subject for Reflector {
    const QUEUES: bool = false;

    #[inline]
    fn update(&self, object: Object) {
        self.0.borrow_mut().apply_watcher_event(&Event::Apply(object));
    }

    #[inline]
    fn try_pop(&self, _: &mut Tally) -> bool {
        false
    }

    fn contents(&self) -> Vec<Arc<Object>> {
        self.0.borrow().as_reader().state()
    }
}

impl Viewed for Reflector {
    fn lister(&self) -> impl Fn() -> Vec<Arc<Object>> + Sync {
        let reader = self.0.borrow().as_reader();
        move || reader.state()
    }

    fn snapshot(&self) -> impl Sized {
        self.contents()
    }
}

impl Relists for Reflector {
    fn relist(&self, list: impl Iterator<Item = Object>) {
        let mut writer = self.0.borrow_mut();
        writer.apply_watcher_event(&Event::Init);
        list.for_each(|object| writer.apply_watcher_event(&Event::InitApply(object)));
        writer.apply_watcher_event(&Event::InitDone);
    }
}

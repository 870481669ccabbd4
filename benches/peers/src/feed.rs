//! A list and a watch in memory, for the workloads that run an informer.

use deltafifo::Store;
use deltafifo::informer::{Informer, InformerOptions, ListRequest, ListWatch, Page, Sink};
use deltafifo::informer::{SourceError, WatchRequest};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::Object;
use crate::workloads::Source;

/// One list, in one page, and then the updates that are sent.
pub struct Feed {
    pub list: Vec<Object>,
    pub updates: UnboundedReceiver<Object>,
}

impl Feed {
    /// Lists the first version of each of the source's objects.
    pub fn new(source: &mut Source) -> (Self, UnboundedSender<Object>) {
        let list = (0..source.keys()).map(|index| source.write(index)).collect();
        let (sender, updates) = unbounded_channel();
        (Self { list, updates }, sender)
    }

    /// Fills `store` until the process ends. A second list never returns.
    pub fn attach(self, store: &Store<String, Object>, options: InformerOptions) {
        let calls = Calls { list: Mutex::new(Some(self.list)), updates: Mutex::new(self.updates) };
        let informer = Informer::spawn_with(store.clone(), calls, options);
        std::mem::forget(informer.expect("the store has no other source"));
    }
}

struct Calls {
    list: Mutex<Option<Vec<Object>>>,
    updates: Mutex<UnboundedReceiver<Object>>,
}

impl ListWatch<String, Object> for Calls {
    fn list(&self, _: ListRequest) -> Result<Page<String, Object>, SourceError> {
        let list = self.list.lock().take();
        let Some(list) = list else {
            loop {
                std::thread::park();
            }
        };
        Ok(Page::new(list, "1"))
    }

    fn watch(&self, _: WatchRequest, sink: &Sink<String, Object>) -> Result<(), SourceError> {
        sink.connected()?;
        let mut updates = self.updates.lock();
        while let Some(object) = updates.blocking_recv() {
            let version = object.metadata.resource_version.clone().unwrap_or_default();
            sink.update(object, version)?;
        }
        while !sink.wait_closed(std::time::Duration::from_secs(60)) {}
        Ok(())
    }
}

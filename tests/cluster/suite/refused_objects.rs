//! A controller's own object stops decoding, and is later deleted.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use deltafifo::controller::{Controller, KeyState};
use deltafifo::kube::Cache;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use serde_json::json;

use crate::harness::*;

/// It has one thread, so that the recorder sees every task.
#[tokio::test]
async fn an_object_that_stops_decoding_is_not_run_and_is_named_until_it_is_gone() {
    let counters = Counters::default();
    let _recorder = metrics::set_default_local_recorder(&counters);
    let cluster = Cluster::start().await;
    let admin = cluster.admin().await;
    let loose = Widget::install(&admin).await;
    let mut guarded = Widget::sized(1);
    guarded["metadata"] = json!({"finalizers": ["example.com/test"]});
    create(&loose, "spoilt", guarded).await;

    let (cache, log) = (Cache::new(admin), Log::default());
    let store = cache.reader::<Widget>();
    let (controller, handler_log) = (Controller::new(&store), log.clone());
    let handle = controller.handle();
    tokio::spawn(controller.run_async(async move |_, cx| handler_log.note_fate(&cx)));
    log.says("spoilt exists").await;

    let names_it = |text: &str| text.contains("default/spoilt") && text.contains("`size`");
    let is_explained = async || {
        let wait = || handle.explain(&key("spoilt")).waiting.map(|wait| wait.to_string());
        until("explain names it", wait, |wait| wait.as_deref().is_some_and(names_it)).await;
    };
    let count = || counters.sum("deltafifo_refused_objects_total", names_it);
    edit(&loose, "spoilt", Widget::sized("large")).await;
    until("the metric names it", count, |count| *count == 1).await;
    handle.trigger(key("spoilt"));
    is_explained().await;
    assert!(names_it(&store.health().to_string()), "{}", store.health());
    assert!(names_it(&cache.health().to_string()), "{}", cache.health());

    // The finalizer holds the deletion up. Other keys go on meanwhile.
    delete(&loose, "spoilt").await;
    create(&loose, "sound", Widget::sized(2)).await;
    log.says("sound exists").await;
    is_explained().await;
    assert_eq!(count(), 2);

    edit(&loose, "spoilt", json!({"metadata": {"finalizers": null}})).await;
    log.says("spoilt was deleted").await;
    let state = || handle.explain(&key("spoilt")).state;
    until("the key ends", state, |state| *state == KeyState::Idle).await;
    assert_eq!(log.lines(), ["spoilt exists", "sound exists", "spoilt was deleted"]);
    assert_eq!(store.health().refused, 0);
}

/// Records counters, and nothing else.
#[derive(Default)]
struct Counters(Mutex<Vec<(Key, Arc<AtomicU64>)>>);

impl Counters {
    /// Adds up the series of this name whose label values, joined with spaces, are `wanted`.
    fn sum(&self, name: &str, wanted: impl Fn(&str) -> bool) -> u64 {
        let labels = |key: &Key| key.labels().map(|it| it.value()).collect::<Vec<_>>().join(" ");
        let counters = self.0.lock().unwrap();
        let series = counters.iter().filter(|(key, _)| key.name() == name && wanted(&labels(key)));
        series.map(|(_, count)| count.load(Ordering::Relaxed)).sum()
    }
}

impl Recorder for Counters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        let count = Arc::<AtomicU64>::default();
        self.0.lock().unwrap().push((key.clone(), Arc::clone(&count)));
        Counter::from_arc(count)
    }

    fn register_gauge(&self, _: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

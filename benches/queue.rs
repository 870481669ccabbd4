//! Criterion benches of the queue alone, on the workloads that `peers` runs side by side.

#[path = "workloads/object.rs"]
mod object;
pub mod workloads;

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use deltafifo::{Delivery, Mode, Ordered};
use object::Object;
use workloads::{Ours, Size, Timed};

fn bench_mode<M: Delivery>(criterion: &mut Criterion, name: &str, mode: M) {
    let mut group = criterion.benchmark_group(name);
    group.sampling_mode(SamplingMode::Flat);
    let mut bench = |name, keys, events, workload: fn(&Ours<M>, Size) -> Timed| {
        let run = || workload(&Ours::new(mode), Size { keys, events }).elapsed;
        group.throughput(Throughput::Elements(events as u64));
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|iterations| (0..iterations).map(|_| run()).sum());
        });
    };
    bench("add", 100_000, 100_000, workloads::add);
    bench("update_and_pop", 100_000, 50_000, workloads::update);
    bench("churn", 100, 100_000, workloads::churn);
    bench("relist", 170_000, 170_000, workloads::relist);
    group.finish();
}

fn queue(criterion: &mut Criterion) {
    bench_mode(criterion, "history", Mode::History);
    bench_mode(criterion, "ordered", Ordered);
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1));
    targets = queue
}
criterion_main!(benches);

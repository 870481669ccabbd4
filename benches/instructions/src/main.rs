//! Runs the row that is named, and prints its number of events and its time. Without an argument,
//! it lists the rows. The script `run` counts each row's instructions.

mod controller;
mod growth;
#[path = "../../workloads/object.rs"]
mod object;
mod polling;
#[path = "../../workloads/mod.rs"]
pub mod workloads;

use std::mem::ManuallyDrop;
use std::process::ExitCode;
use std::time::Duration;

use deltafifo::{Delivery, Mode, Ordered, WorkQueue};
use object::Object;
use workloads::{Ours, Size, Timed};

const EVENTS: usize = 100_000;

struct Row {
    name: String,
    title: &'static str,
    events: usize,
    run: Box<dyn Fn() -> Duration>,
}

fn queue_rows<M: Delivery>(mode: M, mode_name: &str) -> [Row; 4] {
    let row = |name, title, keys, workload: fn(&Ours<M>, Size) -> Timed| {
        let size = Size { keys, events: EVENTS };
        let run = Box::new(move || workload(&ManuallyDrop::new(Ours::new(mode)), size).elapsed);
        Row { name: format!("{name}-{mode_name}"), title, events: EVENTS, run }
    };
    [
        row("A", "add 100,000 keys, then drain", EVENTS, workloads::add),
        row("B", "update one of 100,000 keys, and pop it", EVENTS, workloads::update),
        row("C", "update one of 100 keys, drained every 1,000", 100, workloads::churn),
        row("D", "relist 100,000 keys, 1% changed and 1% gone", EVENTS, workloads::relist),
    ]
}

fn rows() -> Vec<Row> {
    let mut rows = Vec::from(queue_rows(Mode::History, "History"));
    rows.extend(queue_rows(Ordered, "Ordered"));
    rows.sort_by(|left, right| left.name.cmp(&right.name));
    let size = Size { keys: 10_000, events: EVENTS };
    rows.push(Row {
        name: "G".to_owned(),
        title: "work queue: add, take and finish a key",
        events: EVENTS,
        run: Box::new(move || workloads::work(&WorkQueue::new(), size).elapsed),
    });
    rows.push(Row {
        name: "K".to_owned(),
        title: "controller: edit one of 10,000 keys, and run it",
        events: size.keys,
        run: Box::new(move || controller::edits(size.keys)),
    });
    for &(name, title, size, workload) in growth::WORKLOADS {
        rows.extend([size, 10 * size].map(|events| {
            let run = Box::new(move || workload(events));
            Row { name: format!("{name}-{events}"), title, events, run }
        }));
    }
    rows
}

fn main() -> ExitCode {
    let Some(name) = std::env::args().nth(1) else {
        rows().iter().for_each(|row| println!("{} {}", row.name, row.title));
        return ExitCode::SUCCESS;
    };
    let Some(row) = rows().into_iter().find(|row| row.name == name) else {
        eprintln!("there is no row called {name}");
        return ExitCode::FAILURE;
    };
    println!("{} events in {:.2?}", row.events, (row.run)());
    ExitCode::SUCCESS
}

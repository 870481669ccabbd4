//! The timed workloads that run on one thread.

use std::time::Duration;

use super::{PAGE, Relists, Source, Subject, Tally, end_set_up, measure};
use crate::Object;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub keys: usize,
    /// How many writes, list items or work items the time is spread over.
    pub events: usize,
}

pub struct Timed {
    pub elapsed: Duration,
    /// Of the final store. It is the same for every subject.
    pub digest: u64,
}

/// Adds every key, then drains.
pub fn add(subject: &impl Subject, size: Size) -> Timed {
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    let elapsed = load(subject, &mut source, &mut handler);
    Timed { elapsed, digest: verify(subject, &source, handler) }
}

/// Updates stored keys at random, and pops after each update.
pub fn update(subject: &impl Subject, size: Size) -> Timed {
    rewrite(subject, size, |page, handler| {
        for object in page.drain(..) {
            subject.update(object);
            subject.try_pop(handler);
        }
    })
}

/// Updates stored keys at random, and drains after each [`PAGE`] of updates.
pub fn churn(subject: &impl Subject, size: Size) -> Timed {
    rewrite(subject, size, |page, handler| {
        page.drain(..).for_each(|object| subject.update(object));
        subject.drain(handler);
    })
}

/// Applies a list to a full store, then drains.
pub fn relist(subject: &impl Relists, size: Size) -> Timed {
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    load(subject, &mut source, &mut handler);
    // client-go needs the whole list at once, so nobody gets it in pages that are still in cache.
    let mut list: Vec<_> = source.list().collect();
    end_set_up();
    let elapsed = measure(|| {
        subject.relist(list.drain(..));
        subject.drain(&mut handler);
    });
    Timed { elapsed, digest: verify(subject, &source, handler) }
}

/// Adds each of the source's keys and drains. Returns how long the subject took.
pub fn load(subject: &impl Subject, source: &mut Source, handler: &mut Tally) -> Duration {
    let adding = in_pages(
        source.keys(),
        |index| source.write(index),
        |page| page.drain(..).for_each(|object| subject.update(object)),
    );
    adding + measure(|| subject.drain(handler))
}

/// Checks that the handler heard of every change and that the store is right. Returns its digest.
pub fn verify<S: Subject>(subject: &S, source: &Source, mut handler: Tally) -> u64 {
    assert!(!subject.try_pop(&mut handler), "the queue is not drained");
    if S::QUEUES {
        assert_eq!(handler, source.changes);
    }
    source.check(&subject.contents())
}

fn rewrite(
    subject: &impl Subject,
    size: Size,
    apply: impl Fn(&mut Vec<Object>, &mut Tally),
) -> Timed {
    let (mut source, mut handler) = (Source::new(size.keys), Tally::default());
    load(subject, &mut source, &mut handler);
    end_set_up();
    let elapsed = in_pages(size.events, |_| source.write_any(), |page| apply(page, &mut handler));
    Timed { elapsed, digest: verify(subject, &source, handler) }
}

/// Builds a page with the clock stopped, applies it with the clock running, and so on.
fn in_pages(
    count: usize,
    mut build: impl FnMut(usize) -> Object,
    mut apply: impl FnMut(&mut Vec<Object>),
) -> Duration {
    let mut page = Vec::with_capacity(PAGE);
    let mut elapsed = Duration::ZERO;
    for first in (0..count).step_by(PAGE) {
        page.extend((first..count.min(first + PAGE)).map(&mut build));
        elapsed += measure(|| apply(&mut page));
    }
    elapsed
}

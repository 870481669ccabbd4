//! The steps of one run, and where they come from: a seed, a fuzzer's bytes, or a replay line.
//!
//! Between steps there are no faults and no delays. Each step makes one edit or perturbation, and
//! does nothing if it does not apply. So any subset of a plan's steps is also a valid plan, which
//! makes shrinking simple.

use std::fmt;

use super::process::Trouble;
use super::server::Injected;

/// A kind of fault or delay that a simulation applies to a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Perturbation {
    /// A store receives no events for a while, or receives them one at a time.
    Lag,
    /// A watch breaks, and is resumed or followed by a relist that hides the states in between.
    DroppedWatch,
    /// An object that the workload created is deleted and created again under the same key.
    Recreation,
    /// A write is refused or lost, or it succeeds and its response is lost.
    FailedWrite,
    /// An operator's read, list or watch gets an error from the server.
    FailedRead,
    /// The process crashes, at any moment or just before or after a write, and starts again.
    Crash,
    /// Requests and answers are delayed, and handlers and watches take turns in any order.
    Interleaving,
    /// The controller is paused, with or without cancelling its handlers, and resumed. This does not
    /// happen to an operator.
    Pause,
    /// A process is frozen for long enough to lose its Leases, and thaws. This and those that follow
    /// happen only to an operator.
    Freeze,
    /// A process cannot reach the server for long enough to lose its Leases.
    CutOff,
    /// A process gets SIGTERM, and a new one starts when it has exited.
    Restart,
    /// A write takes effect after its sender has given up, crashed or been frozen.
    LateWrite,
}

impl Perturbation {
    pub(super) const ONLY_FOR_OPERATORS: [Self; 5] =
        [Self::FailedRead, Self::Freeze, Self::CutOff, Self::Restart, Self::LateWrite];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Edit,
    Wait,
    /// A wait whose choice is its length in seconds. Only exploring has these.
    Rest,
    Lag,
    DeliverOne,
    CatchUp,
    DropWatch,
    ExpireWatch,
    Recreate,
    Fault(Injected),
    ReleaseMessages,
    Shuffle,
    Crash,
    Pause,
    PauseAndCancel,
    Resume,
    Begin(Trouble),
    End(Trouble),
    Terminate,
}

impl Operation {
    pub(super) fn is_workload(self) -> bool {
        matches!(self, Self::Edit | Self::Wait | Self::Rest)
    }
}

/// Each operation with its letter in a replay line, its weight, and what switches it off. A replay
/// line in a user's test must keep its meaning, so a letter is never reused.
const OPERATIONS: [(Operation, char, u8, Option<Perturbation>); 29] = {
    use {Injected as F, Operation as O, Perturbation as P};
    [
        (O::Edit, 'e', 24, None),
        (O::Wait, 'w', 6, None),
        (O::Lag, 'l', 5, Some(P::Lag)),
        (O::DeliverOne, 'o', 2, Some(P::Lag)),
        (O::CatchUp, 'u', 4, Some(P::Lag)),
        (O::DropWatch, 'd', 1, Some(P::DroppedWatch)),
        (O::ExpireWatch, 'x', 2, Some(P::DroppedWatch)),
        (O::Recreate, 'n', 3, Some(P::Recreation)),
        (O::Fault(F::Refused), 'f', 1, Some(P::FailedWrite)),
        (O::Fault(F::RequestLost), 'q', 1, Some(P::FailedWrite)),
        (O::Fault(F::AnswerLost), 'a', 2, Some(P::FailedWrite)),
        (O::Fault(F::CrashBefore), 'b', 1, Some(P::Crash)),
        (O::Fault(F::CrashAfter), 'k', 1, Some(P::Crash)),
        (O::Crash, 'c', 1, Some(P::Crash)),
        (O::Fault(F::RequestDelayed), 'h', 1, Some(P::Interleaving)),
        (O::Fault(F::AnswerDelayed), 'j', 1, Some(P::Interleaving)),
        (O::ReleaseMessages, 'g', 2, Some(P::Interleaving)),
        (O::Shuffle, 's', 2, Some(P::Interleaving)),
        (O::Pause, 'p', 1, Some(P::Pause)),
        (O::PauseAndCancel, 'z', 1, Some(P::Pause)),
        (O::Resume, 'r', 2, Some(P::Pause)),
        (O::Begin(Trouble::Frozen), 'F', 1, Some(P::Freeze)),
        (O::End(Trouble::Frozen), 'T', 2, Some(P::Freeze)),
        (O::Begin(Trouble::CutOff), 'C', 1, Some(P::CutOff)),
        (O::End(Trouble::CutOff), 'U', 2, Some(P::CutOff)),
        (O::Terminate, 'S', 1, Some(P::Restart)),
        (O::Fault(F::LandsLate), 'L', 1, Some(P::LateWrite)),
        (O::Fault(F::ReadFails), 'R', 1, Some(P::FailedRead)),
        (O::Rest, 'W', 0, None),
    ]
};

/// Returns the operations that are switched on, with their weights.
fn enabled(without: &[Perturbation]) -> impl Iterator<Item = (Operation, u8)> {
    let enabled =
        OPERATIONS.iter().filter(|(.., kind)| kind.is_none_or(|kind| !without.contains(&kind)));
    enabled.map(|&(operation, _, weight, _)| (operation, weight))
}

/// Longer plans find little more, and a fuzzer's input can be of any length.
const MAX_STEPS: usize = 64;
const BYTES_PER_STEP: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub(super) operation: Operation,
    /// Selects the operation's details, such as which store or which edit.
    pub(super) choice: u32,
}

impl Step {
    pub(super) const MOMENT: Self = Self { operation: Operation::Wait, choice: 0 };
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Plan(pub(super) Vec<Step>);

impl Plan {
    pub(super) fn from_seed(seed: u64, without: &[Perturbation]) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let bytes: Vec<u8> =
            (0..rng.u32(4..32) * BYTES_PER_STEP as u32).map(|_| rng.u8(..)).collect();
        let mut plan = Self::from_bytes(&bytes, without);
        // Most plans begin with a controller that has started, and the rest disturb its start.
        if rng.u8(..4) > 0 {
            plan.0.insert(0, Step::MOMENT);
        }
        plan
    }

    pub(super) fn from_bytes(bytes: &[u8], without: &[Perturbation]) -> Self {
        let weighted: Vec<Operation> = enabled(without)
            .flat_map(|(operation, weight)| std::iter::repeat_n(operation, weight.into()))
            .collect();
        let step = |&[operation, low, high]: &[u8; BYTES_PER_STEP]| {
            let operation = *weighted.get(usize::from(operation) % weighted.len())?;
            let choice = match operation {
                // Most faults are aimed at one of the next few requests.
                Operation::Fault(_) => {
                    u16::from(low % (4 << [0, 0, 2, 4].get(usize::from(high % 4))?))
                }
                _ => u16::from_le_bytes([low, high]),
            };
            Some(Step { operation, choice: choice.into() })
        };
        Self(bytes.as_chunks().0.iter().take(MAX_STEPS).filter_map(step).collect())
    }

    pub(super) fn operations(without: &[Perturbation]) -> impl Iterator<Item = Operation> {
        enabled(without).map(|(operation, _)| operation)
    }

    /// Parses the output of `Display`. The error is the first word that is not a valid step.
    pub(super) fn parse(line: &str) -> Result<Self, &str> {
        let step = |word: &str| {
            let &(operation, letter, ..) = OPERATIONS.iter().find(|row| word.starts_with(row.1))?;
            Some(Step { operation, choice: word.strip_prefix(letter)?.parse().ok()? })
        };
        line.split_whitespace()
            .map(|word| step(word).ok_or(word))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Returns a plan that still `fails`, but would pass if any one or two of its steps were
    /// removed.
    pub(super) fn shrink(mut self, mut fails: impl FnMut(&Self) -> bool) -> Self {
        // Each candidate is shorter, or has a plainer step or a smaller choice, so this ends.
        while let Some(simpler) = self.simpler().into_iter().find(&mut fails) {
            self = simpler;
        }
        self
    }

    /// Returns plans that are simpler than this one, the simplest first.
    fn simpler(&self) -> Vec<Self> {
        /// Small choices reach each store and each delay, and keep the replay line short.
        const SMALL: u32 = 8;

        let len = self.0.len();
        let without = |is_dropped: &dyn Fn(usize) -> bool| {
            Self(
                self.0
                    .iter()
                    .enumerate()
                    .filter(|(at, _)| !is_dropped(*at))
                    .map(|(_, step)| *step)
                    .collect(),
            )
        };
        let sizes =
            std::iter::successors(Some(len), |size| Some(size / 2)).take_while(|&size| size > 0);
        let runs =
            sizes.flat_map(|size| (0..len).step_by(size).map(move |start| start..start + size));
        let mut plans: Vec<Self> = runs.map(|run| without(&|at| run.contains(&at))).collect();
        let with = |plan: &Self, at: usize, step: Step| {
            let mut plan = plan.clone();
            plan.0.splice(at..=at, [step]);
            plan
        };
        for (at, &step) in self.0.iter().enumerate() {
            // If a step is needed only because it lets time pass, a wait is clearer in the report.
            plans.extend((step.operation != Operation::Wait).then(|| with(self, at, Step::MOMENT)));
            plans.extend(
                (0..step.choice.min(SMALL)).map(|choice| with(self, at, Step { choice, ..step })),
            );
        }
        // Removing a step changes the effect of a random order, so try other orders too.
        for shorter in (0..len).map(|dropped| without(&|at| at == dropped)) {
            let operation = Operation::Shuffle;
            let shuffles =
                shorter.0.iter().enumerate().filter(|(_, step)| step.operation == operation);
            for (at, _) in shuffles {
                plans.extend(
                    (0..SMALL).map(|choice| with(&shorter, at, Step { operation, choice })),
                );
            }
        }
        let pairs = (0..len).flat_map(|first| (first + 1..len).map(move |second| [first, second]));
        plans.extend(pairs.map(|pair| without(&|at| pair.contains(&at))));
        plans
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |step: &Step| {
            let (_, letter, ..) = OPERATIONS.iter().find(|row| row.0 == step.operation)?;
            Some(format!("{letter}{}", step.choice))
        };
        f.write_str(&self.0.iter().filter_map(word).collect::<Vec<_>>().join(" "))
    }
}

/// The random choices of one edit. They come from the seed or the fuzzer, and so can be replayed.
#[derive(Debug)]
pub struct Choices(fastrand::Rng);

impl Choices {
    pub(super) fn new(choice: u32) -> Self {
        Self(fastrand::Rng::with_seed(choice.into()))
    }

    /// Returns a random number below `limit`, or zero if `limit` is zero.
    pub fn below(&mut self, limit: u32) -> u32 {
        self.0.u32(..limit.max(1))
    }

    /// Returns a random one of `items`, or `None` if there are none.
    pub fn pick<I>(&mut self, items: impl IntoIterator<Item = I>) -> Option<I> {
        let items: Vec<I> = items.into_iter().collect();
        // Drawing 32 bits, and not a `usize`, gives the same result on every machine.
        let position = self.below(items.len() as u32);
        items.into_iter().nth(position as usize)
    }
}

//! The report of a failure and of the steps that led to it.

use std::fmt;

use super::world::Actor;

/// The kind of failure that a simulation found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// The invariant with this name was false.
    #[error("the invariant \"{0}\" is broken")]
    Invariant(String),
    /// The controller settled, but the [`settled`](super::Simulation::settled) condition with this
    /// name was false.
    #[error("everything has settled, but \"{0}\" is false")]
    Settled(String),
    /// The [`settled`](super::Simulation::settled) condition with this name was false once the program was
    /// quiet, and only a requeue or another timer of a minute or more made it true.
    #[error(
        "\"{0}\" stays false until a timer of a minute or more repairs it, so a trigger is missed (if the program polls on purpose, call `allow_polling`)"
    )]
    MissedTrigger(String),
    /// No run had a call of a handler, for this reason. So the check says nothing about the program.
    #[error("no handler ever ran: {0}")]
    NothingRan(String),
    /// The controller kept running or failing after the faults had stopped.
    #[error("the controller never settles: {0}")]
    NeverSettles(String),
    /// A handler, a task, an edit or a rule panicked.
    #[error("{0}")]
    Panic(String),
    /// The line that was passed to [`replay`](super::Simulation::replay) contains this word, which
    /// is not a valid step.
    #[error("\"{0}\" is not a step of a replay line")]
    InvalidReplay(String),
    /// The process made more requests than [`max_requests`](super::Simulation::max_requests)
    /// allows.
    #[error("the controller floods the server with {0}")]
    Flood(String),
    /// The program or the test needs something that the simulated cluster cannot do, so the run says
    /// nothing about the program.
    #[error("{0}")]
    NotModelled(String),
}

impl Violation {
    /// Returns `true` if `other` is the same failure. Shrinking uses it to avoid switching to a
    /// different one.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::NeverSettles(_), Self::NeverSettles(_))
            | (Self::Panic(_), Self::Panic(_))
            | (Self::Flood(_), Self::Flood(_)) => true,
            _ => self == other,
        }
    }
}

/// One step, or the start or the end of a run, with what followed from it.
#[derive(Clone, PartialEq)]
struct Scene {
    heading: String,
    is_step: bool,
    events: Vec<String>,
}

/// Records events during the one run that is reported. In all other runs it records and formats
/// nothing.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Journal {
    scenes: Vec<Scene>,
    is_recording: bool,
    /// The handler that is being polled, or the process whose request is being served.
    subject: String,
    /// Where handlers are running now, if there are several replicas.
    pub(super) place: String,
    /// What the crate knows to be wrong at the end.
    causes: Vec<String>,
}

impl Journal {
    pub(super) fn recording() -> Self {
        Self { is_recording: true, ..Self::default() }
    }

    pub(super) fn is_recording(&self) -> bool {
        self.is_recording
    }

    /// Notes that a filter hid a change, if that change is an edit. Most are a handler's own writes.
    pub(super) fn hidden(&mut self, key: &str) {
        let is_edit = |event: &String| event.starts_with("the workload") && event.ends_with(key);
        if self.scenes.last().and_then(|scene| scene.events.last()).is_some_and(is_edit) {
            self.note(|| "the controller's filter hides that change".to_owned());
        }
    }

    pub(super) fn step(&mut self, heading: impl FnOnce() -> String) {
        if self.is_recording {
            self.scenes.push(Scene { heading: heading(), is_step: true, events: Vec::new() });
        }
    }

    /// Begins a part of the story that is not a step.
    pub(super) fn interlude(&mut self, heading: &str) {
        if self.is_recording {
            self.scenes.push(Scene {
                heading: heading.to_owned(),
                is_step: false,
                events: Vec::new(),
            });
        }
    }

    pub(super) fn enter(&mut self, subject: impl FnOnce() -> String) {
        if self.is_recording {
            self.subject = subject();
        }
    }

    /// Adds what the handlers have done.
    pub(super) fn hear(&mut self, notes: Vec<String>) {
        for note in notes {
            let event = format!("{}the handler for {note}", self.place);
            self.note(|| event);
        }
    }

    pub(super) fn act(&mut self, actor: Actor, action: impl FnOnce() -> String) {
        let subject = std::mem::take(&mut self.subject);
        self.note(|| match actor {
            Actor::Workload => format!("the workload {}", action()),
            Actor::Program => format!("{subject} {}", action()),
            Actor::Rule => format!("a rule {}", action()),
        });
        self.subject = subject;
    }

    pub(super) fn note(&mut self, event: impl FnOnce() -> String) {
        if let Some(scene) = self.scenes.last_mut().filter(|_| self.is_recording) {
            scene.events.push(event());
        }
    }

    pub(super) fn with_causes(self, causes: Vec<String>) -> Self {
        Self { causes, ..self }
    }

    pub(super) fn end(&mut self) {
        self.is_recording = false;
    }
}

/// The report of a failure that a simulation found, shrunk to the few steps that are needed to
/// cause it.
///
/// Its `Display` output describes those steps in plain words. Its `Debug` output is the same, so
/// `unwrap` prints it too.
#[derive(Clone)]
pub struct Story {
    violation: Violation,
    pub(super) seed: Option<u64>,
    replay_line: String,
    journal: Box<Journal>,
    schedules: Option<u64>,
    pub(super) is_repeatable: bool,
}

impl Story {
    pub(super) fn new(violation: Violation, replay_line: String, journal: Journal) -> Self {
        Self {
            violation,
            seed: None,
            replay_line,
            journal: Box::new(journal),
            schedules: None,
            is_repeatable: true,
        }
    }

    pub(super) fn found_after(self, schedules: u64) -> Self {
        Self { schedules: Some(schedules), ..self }
    }

    /// Returns how many schedules [`explore`](super::Simulation::explore) ran to find the failure, or
    /// `None` if it was found in another way.
    #[must_use]
    pub fn schedules(&self) -> Option<u64> {
        self.schedules
    }

    /// Returns `false` if the same steps did not always have the same effects, because the program
    /// depends on a real clock or a random number. The story then tells one run that really failed, if
    /// it tells any, and its line may not replay it.
    #[must_use]
    pub fn is_repeatable(&self) -> bool {
        self.is_repeatable
    }

    /// Returns the kind of failure.
    #[must_use]
    pub fn violation(&self) -> &Violation {
        &self.violation
    }

    /// Returns the seed that found the failure, or `None` if the run came from bytes or a replay
    /// line.
    #[must_use]
    pub fn seed(&self) -> Option<u64> {
        self.seed
    }

    /// Returns the number of steps. A step is one edit, one perturbation, or a wait.
    #[must_use]
    pub fn steps(&self) -> usize {
        self.journal.scenes.iter().filter(|scene| scene.is_step).count()
    }

    /// Returns the line to pass to [`replay`](super::Simulation::replay) to reproduce the failure
    /// on any machine.
    #[must_use]
    pub fn replay_line(&self) -> &str {
        &self.replay_line
    }
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// How many of a scene's first and last events are printed.
        const FIRST: usize = 3;
        const LAST: usize = 7;

        let mut number = 0;
        for Scene { heading, is_step, events } in &self.journal.scenes {
            number += usize::from(*is_step);
            match is_step {
                true => writeln!(f, "{number}. {heading}")?,
                false if events.is_empty() => continue,
                false => writeln!(f, "{heading}")?,
            }
            let left_out = events.len().saturating_sub(FIRST + LAST);
            for (position, event) in events.iter().enumerate() {
                if left_out < 2 || !(FIRST..FIRST + left_out).contains(&position) {
                    writeln!(f, "     {event}")?;
                } else if position == FIRST {
                    writeln!(f, "     ({left_out} more things happen)")?;
                }
            }
        }
        writeln!(f, "Failure: {}.", self.violation)?;
        for cause in self.journal.causes.iter().take(FIRST + LAST) {
            writeln!(f, "A possible cause: {cause}.")?;
        }
        if !self.is_repeatable {
            return write!(
                f,
                "This run cannot be repeated. The program may use a real clock, a random number, or the order of a HashMap."
            );
        }
        write!(f, "Replay it with: simulation.replay({:?})", self.replay_line)
    }
}

impl fmt::Debug for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for Story {}

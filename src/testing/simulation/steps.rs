//! What each step of a plan does to a run.

use std::time::Duration;

use super::plan::{Choices, Operation, Step};
use super::process::Trouble;
use super::run::{MOMENT, Run};
use super::server::Injected;
use super::story::Violation;
use super::world::Actor;
use crate::controller::hooks::AnyHandle;
use crate::util::unwind::catch;

/// The lengths of a wait, in seconds: enough for a backoff, a request for a list, and a time-out.
pub(super) const WAITS: [u64; 4] = [0, 1, 10, 90];

const LONGEST_REST: u32 = 86_400;

impl<S: Clone + Send + 'static> Run<'_, S> {
    /// Takes one step. A step that only sets up a later fault lets no time pass, so it can come
    /// before the controller starts.
    pub(super) fn take(&mut self, Step { operation, choice }: Step) {
        let position = choice as usize;
        let (replica, mut span) = (position % self.processes.len(), MOMENT);
        let name = self.name(replica);
        match operation {
            Operation::Edit => {
                let mut choices = Choices::new(choice);
                let Some((name, edit)) = choices.pick(&self.simulation.edits) else { return };
                self.step(|| format!("Edit: {name}."));
                let mut server = self.server.lock();
                server.renew_budget();
                server.stir();
                let edited =
                    catch(|| server.change(Actor::Workload, |world| edit(world, &mut choices)));
                server.check_cluster();
                if let Err(panic) = edited {
                    server.fail(Violation::Panic(format!("the edit \"{name}\" {panic}")));
                }
            }
            Operation::Wait | Operation::Rest => {
                let usual =
                    WAITS.get(position % WAITS.len()).filter(|_| operation == Operation::Wait);
                let seconds = usual.copied().unwrap_or(choice.min(LONGEST_REST).into());
                span += Duration::from_secs(seconds);
                self.step(|| {
                    if seconds == 0 {
                        "A moment passes.".to_owned()
                    } else {
                        format!("{seconds} s pass.")
                    }
                });
            }
            Operation::Recreate => {
                self.step(|| "An object is deleted, and created again under its name.".to_owned());
                let mut server = self.server.lock();
                server.renew_budget();
                if server.change(Actor::Workload, |world| world.recreate(position)) {
                    server.disturb();
                }
            }
            Operation::Lag
            | Operation::DeliverOne
            | Operation::CatchUp
            | Operation::DropWatch
            | Operation::ExpireWatch => {
                self.disturb_store(operation, position);
            }
            Operation::Fault(fault) => {
                self.step(|| announce(fault, choice));
                return self.server.lock().faults.push((choice, fault));
            }
            Operation::Shuffle => {
                self.step(|| {
                    "From here on, handlers and watches take turns in a random order.".to_owned()
                });
                self.shuffle = Some(Choices::new(choice));
                return;
            }
            Operation::ReleaseMessages => {
                self.step(|| "The delayed requests and answers arrive.".to_owned());
                self.release_messages();
            }
            Operation::Pause => self.control("The controller is paused.", |handle| handle.pause()),
            Operation::PauseAndCancel => self.control(
                "The controller is paused, and its handlers are cancelled.",
                |handle| {
                    handle.pause();
                    handle.cancel_running();
                },
            ),
            Operation::Resume => {
                self.control("The controller is resumed.", |handle| handle.resume())
            }
            _ if self.process(replica).is_none() => return,
            Operation::Crash => {
                self.step(|| format!("{name} crashes."));
                self.server.lock().disturb();
                return self.crash(replica);
            }
            Operation::Terminate => {
                self.step(|| format!("{name} gets SIGTERM."));
                self.end_lull();
                self.server.lock().disturb();
                if self.process(replica).is_some_and(|process| !process.send_sigterm()) {
                    return self.crash(replica);
                }
            }
            Operation::Begin(trouble) => {
                let what =
                    if trouble == Trouble::Frozen { "frozen" } else { "cut off from the server" };
                span = self.lease_time();
                self.step(|| format!("{name} is {what}, and {} s pass.", span.as_secs()));
                self.end_lull();
                self.server.lock().disturb();
                self.process(replica)
                    .into_iter()
                    .for_each(|process| process.set_trouble(trouble, true));
            }
            Operation::End(trouble) => {
                let what = if trouble == Trouble::Frozen { "frozen" } else { "cut off" };
                self.step(|| format!("No process is {what} any longer."));
                self.processes
                    .iter_mut()
                    .flatten()
                    .for_each(|process| process.set_trouble(trouble, false));
            }
        }
        if !operation.is_workload() {
            self.server.lock().stir();
        }
        self.pass(span);
    }

    fn disturb_store(&mut self, operation: Operation, choice: usize) {
        let stores = match operation {
            Operation::DeliverOne | Operation::CatchUp => self.lagging.clone(),
            _ => self.stores(),
        };
        let Some(&id) = choice.checked_rem(stores.len()).and_then(|at| stores.get(at)) else {
            return self.step(|| "A moment passes.".to_owned());
        };
        let store = self.store_name(id);
        if !matches!(operation, Operation::DeliverOne | Operation::CatchUp) {
            self.server.lock().disturb();
        }
        match operation {
            Operation::Lag => {
                self.step(|| format!("The {store} starts to lag."));
                self.lagging.push(id);
            }
            Operation::CatchUp => {
                self.step(|| format!("The {store} catches up."));
                self.lagging.retain(|&other| other != id);
            }
            Operation::DropWatch | Operation::ExpireWatch => {
                let is_expired = operation == Operation::ExpireWatch;
                let what =
                    if is_expired { "expires, so it will have to list again" } else { "breaks" };
                self.step(|| format!("The {store}'s watch {what}."));
                let feed = self.process(id.0).and_then(|process| process.feeds.get_mut(id.1));
                feed.into_iter().for_each(|feed| feed.fail(is_expired));
            }
            _ => {
                self.step(|| format!("The lagging {store} moves on by one change."));
                if let Some(told) = self.deliver(id) {
                    self.journal(|journal| journal.note(|| format!("it {told}")));
                }
            }
        }
    }

    fn control(&self, heading: &str, control: impl Fn(&dyn AnyHandle)) {
        let is_up = self.processes.iter().any(Option::is_some);
        self.step(|| if is_up { heading } else { "A moment passes." }.to_owned());
        self.handles().for_each(control);
    }

    fn step(&self, heading: impl FnOnce() -> String) {
        self.journal(|journal| {
            journal.step(|| {
                let mut heading = heading();
                heading.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
                heading
            });
        });
    }
}

fn announce(fault: Injected, ahead: u32) -> String {
    let request = if fault == Injected::ReadFails { "read" } else { "write" };
    let write = match ["next", "second", "third", "fourth"].get(ahead as usize) {
        Some(&"next") => format!("next {request}"),
        Some(ordinal) => format!("{ordinal} {request} from now"),
        None => format!("{request} that follows the next {ahead}"),
    };
    match fault {
        Injected::Refused | Injected::ReadFails => format!("The {write} will be refused."),
        Injected::RequestLost => format!("The {write} will be lost on its way."),
        Injected::AnswerLost => format!("The {write} will be made, but its answer will be lost."),
        Injected::CrashBefore => format!("The process will crash just before the {write}."),
        Injected::CrashAfter => format!("The process will crash just after the {write}."),
        Injected::RequestDelayed => format!("The {write} will be delayed on its way."),
        Injected::AnswerDelayed => format!("The answer to the {write} will be delayed."),
        Injected::LandsLate => format!("The {write} will land after its sender has given up."),
    }
}

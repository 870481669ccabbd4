//! Small controllers, each with one realistic bug that a switch turns on.

use std::collections::{BTreeMap, BTreeSet};

use deltafifo::controller::{Action, Context, Controller, Failure};
use deltafifo::testing::simulation::{
    Choices, Object, Perturbation, Process, Simulation, Stamp, World, WorldError,
};

use super::variations::Variation;

#[derive(Clone, Copy, PartialEq)]
pub enum Twin {
    Faulty,
    Corrected,
}

/// The one shape of all objects here. `KIND` tells the kinds apart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Item<const KIND: char> {
    pub name: String,
    pub spec: u64,
    pub status: u64,
    pub finalizer: bool,
    pub deleting: bool,
    pub stamp: Stamp,
}

pub type Parent = Item<'p'>;
pub type Other = Item<'o'>;

impl<const KIND: char> Object for Item<KIND> {
    type Key = String;

    fn key(&self) -> String {
        self.name.clone()
    }

    fn stamp(&self) -> Stamp {
        self.stamp
    }

    fn set_stamp(&mut self, stamp: Stamp) {
        self.stamp = stamp;
    }
}

pub fn item<const KIND: char>(name: &str, spec: u64) -> Item<KIND> {
    Item { name: name.to_owned(), spec, ..Item::default() }
}

fn run<S: Send + 'static>(
    process: &mut Process<S>,
    variation: Variation,
    controller: Controller<String, Parent>,
    handler: impl AsyncFn(String, Context<String, Parent>) -> Result<Action, Failure> + 'static,
) {
    process.run(variation.controller(controller), async move |name, cx| {
        variation.sleep(Variation::SleepBefore, &cx).await;
        let action = variation.action(cx.object().is_some());
        handler(name, cx).await.map(|_| action)
    });
}

fn create_parent<S: 'static>(world: &mut World<S>, choices: &mut Choices) {
    let _ = world.create::<Parent>(item(choices.pick(["a", "b", "c"]).unwrap(), 0));
}

fn delete_parent<S: 'static>(world: &mut World<S>, choices: &mut Choices) {
    if let Some(parent) = choices.pick(world.list::<Parent>()) {
        world.delete(&*parent).unwrap();
    }
}

pub fn edit_spec<const KIND: char, S: 'static>(world: &mut World<S>, choices: &mut Choices) {
    if let Some(it) = choices.pick(world.list::<Item<KIND>>()) {
        world.patch(&it.name, |it: &mut Item<KIND>| it.spec += 1).unwrap();
    }
}

/// Asks for a deletion, which a finalizer holds up.
fn begin_deletion<S: 'static>(world: &mut World<S>, choices: &mut Choices) {
    if let Some(parent) = choices.pick(world.list::<Parent>()) {
        world.patch(&parent.name, |parent: &mut Parent| parent.deleting = true).unwrap();
    }
}

fn finish_deletions<S: 'static>(world: &mut World<S>) {
    for parent in world.list::<Parent>().iter().filter(|it| it.deleting && !it.finalizer) {
        world.delete(&**parent).unwrap();
    }
}

fn identities<S: 'static>(world: &World<S>) -> BTreeSet<u64> {
    world.list::<Parent>().iter().map(|parent| parent.stamp.identity).collect()
}

/// Each parent comes with a volume of its name, which the controller deletes after it.
pub fn clean_up_by_name(twin: Twin, variation: Variation) -> Simulation {
    Simulation::new(move |process| {
        let (parents, volumes) = (process.reader::<Parent>(), process.reader::<Other>());
        let client = process.client();
        let controller = Controller::new(&parents).reads(&volumes);
        run(process, variation, controller, async move |name, cx| {
            let Some(gone) = cx.deleted() else { return Ok(Action::Done) };
            let Some(volume) = cx.get(&volumes, &name)? else { return Ok(Action::Done) };
            let deleted = match twin {
                Twin::Faulty => client.delete_key(&name).through(&cx, &volumes).await,
                Twin::Corrected if volume.spec != gone.last_known().stamp.identity => {
                    return Ok(Action::Done);
                }
                Twin::Corrected => client.delete(&*volume).through(&cx, &volumes).await,
            };
            match deleted {
                Ok(_) | Err(WorldError::NotFound | WorldError::Conflict) => Ok(Action::Done),
                Err(error) => Err(error.into()),
            }
        });
    })
    .edit("create a parent", create_parent)
    .edit("delete a parent", delete_parent)
    // A provisioner gives each new parent a fresh volume, once.
    .rule(|world| {
        for parent in world.list::<Parent>().iter().filter(|parent| parent.status == 0) {
            let _ = world.delete_key::<Other>(&parent.name);
            world.create::<Other>(item(&parent.name, parent.stamp.identity)).unwrap();
            world.patch(&parent.name, |parent: &mut Parent| parent.status = 1).unwrap();
        }
    })
    .invariant("each parent has its volume", |world| {
        world.list::<Parent>().iter().all(|parent| world.get::<Other>(&parent.name).is_some())
    })
}

/// A parent is marked as deleting and later removed. The controller then frees its address.
pub fn clean_up_on_an_intermediate_state(
    twin: Twin,
    variation: Variation,
) -> Simulation<BTreeSet<String>> {
    Simulation::with_outside(BTreeSet::new(), move |process| {
        let (parents, client) = (process.reader::<Parent>(), process.client());
        let allocated = client.read(|world| world.outside.clone());
        run(
            process,
            variation,
            Controller::new(&parents).known_keys(allocated),
            async move |name, cx| {
                let is_wanted = match cx.object() {
                    Some(parent) => !parent.deleting,
                    None if twin == Twin::Faulty => return Ok(Action::Done),
                    None => false,
                };
                match is_wanted {
                    true => client.outside("allocate an address", |all| all.insert(name)).await?,
                    false => client.outside("free an address", |all| all.remove(&name)).await?,
                };
                Ok(Action::Done)
            },
        );
    })
    .edit("create a parent", create_parent)
    .edit("mark a parent as deleting", begin_deletion)
    .edit("remove the parents that are marked", |world, _| finish_deletions(world))
    .settled("only live parents have addresses", |world| {
        let live = world.list::<Parent>().into_iter().filter(|parent| !parent.deleting);
        world.outside == live.map(|parent| parent.name.clone()).collect()
    })
}

/// Each parent gets a bucket outside, and a finalizer so that the bucket goes with it. The bug is to
/// make the bucket first.
pub fn leak_between_two_writes(twin: Twin, variation: Variation) -> Simulation<BTreeSet<u64>> {
    Simulation::with_outside(BTreeSet::new(), move |process| {
        let (parents, client) = (process.reader::<Parent>(), process.client());
        run(process, variation, Controller::new(&parents), async move |_, cx| {
            let Some(parent) = cx.object() else { return Ok(Action::Done) };
            let bucket = parent.stamp.identity;
            let make_bucket = || client.outside("make a bucket", move |all| all.insert(bucket));
            let set_finalizer =
                |finalizer| client.update(Parent { finalizer, ..Parent::clone(&parent) });
            if parent.deleting {
                client.outside("remove a bucket", |all| all.remove(&bucket)).await?;
                set_finalizer(false).through(&cx, &parents).await?;
            } else if twin == Twin::Faulty {
                make_bucket().await?;
                variation.sleep(Variation::SleepBetween, &cx).await;
                set_finalizer(true).through(&cx, &parents).await?;
            } else {
                set_finalizer(true).through(&cx, &parents).await?;
                variation.sleep(Variation::SleepBetween, &cx).await;
                make_bucket().await?;
            }
            Ok(Action::Done)
        });
    })
    .edit("create a parent", create_parent)
    .edit("delete a parent", begin_deletion)
    .rule(finish_deletions)
    // A recreation takes no notice of finalizers, so no order of writes could survive it.
    .without(Perturbation::Recreation)
    .settled("each bucket has a parent, and each parent a bucket", |world| {
        world.outside == identities(world)
    })
}

/// A parent's status is a copy of the spec of the config that has its name.
pub fn missed_dependency(twin: Twin, variation: Variation) -> Simulation {
    Simulation::new(move |process| {
        let (parents, configs) = (process.reader::<Parent>(), process.reader::<Other>());
        let client = process.client();
        run(
            process,
            variation,
            Controller::new(&parents).reads(&configs),
            async move |name, cx| {
                let Some(parent) = cx.object() else { return Ok(Action::Done) };
                let config = match twin {
                    Twin::Faulty => configs.get(&name),
                    Twin::Corrected => cx.get(&configs, &name)?,
                };
                let status = config.map_or(0, |config| config.spec);
                client
                    .update(Parent { status, ..Parent::clone(&parent) })
                    .through(&cx, &parents)
                    .await?;
                Ok(Action::Done)
            },
        );
    })
    .setup(|world| drop(world.create::<Other>(item("a", 1))))
    .setup(|world| drop(world.create::<Parent>(item("a", 0))))
    .edit("create a parent", create_parent)
    .edit("edit a config", edit_spec::<'o', ()>)
    .settled("each parent shows its config", |world| {
        let configs: BTreeMap<_, _> =
            world.list::<Other>().iter().map(|it| (it.name.clone(), it.spec)).collect();
        world
            .list::<Parent>()
            .iter()
            .all(|it| it.status == configs.get(&it.name).copied().unwrap_or(0))
    })
}

/// The status counts the runs, as a timestamp would, so each write of it is a change.
pub fn status_loop(twin: Twin, variation: Variation) -> Simulation {
    Simulation::new(move |process| {
        let (parents, client) = (process.reader::<Parent>(), process.client());
        let controller = match twin {
            Twin::Faulty => Controller::new(&parents),
            Twin::Corrected => Controller::new(&parents).filter(|parent| parent.spec),
        };
        run(process, variation, controller, async move |name, cx| {
            if cx.object().is_some() {
                client
                    .patch(&name, |parent: &mut Parent| parent.status += 1)
                    .through(&cx, &parents)
                    .await?;
            }
            Ok(Action::Done)
        });
    })
    .edit("create a parent", create_parent)
    .edit("edit a parent", edit_spec::<'p', ()>)
    .settled("each parent has a status", |world| {
        world.list::<Parent>().iter().all(|it| it.status > 0)
    })
}

/// Each parent has as many children as its spec says. A child's spec is its parent's identity.
pub fn duplicate_child(twin: Twin, variation: Variation) -> Simulation {
    Simulation::new(move |process| {
        let (parents, children, client) =
            (process.reader::<Parent>(), process.reader::<Other>(), process.client());
        run(process, variation, Controller::new(&parents).reads(&children), async move |_, cx| {
            let Some(parent) = cx.object() else { return Ok(Action::Done) };
            let own = cx
                .list(&children)?
                .iter()
                .filter(|(_, it)| it.spec == parent.stamp.identity)
                .count();
            for _ in own as u64..parent.spec {
                let create = client
                    .create::<Other>(item(&client.generate_name("child"), parent.stamp.identity));
                if twin == Twin::Faulty {
                    create.await?
                } else {
                    create.through(&cx, &children).await?
                };
                variation.sleep(Variation::SleepBetween, &cx).await;
            }
            Ok(Action::Done)
        });
    })
    .setup(|world| drop(world.create::<Parent>(item("a", 1))))
    .edit("ask for one more", edit_spec::<'p', ()>)
    .invariant("no parent has too many children", |world| {
        let own = |parent: &Parent| {
            world.list::<Other>().iter().filter(|it| it.spec == parent.stamp.identity).count()
        };
        world.list::<Parent>().iter().all(|parent| own(parent) as u64 <= parent.spec)
    })
}

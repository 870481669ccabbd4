//! A controller that keeps a number of pods for each app, with and without a classic bug.

use deltafifo::controller::{Action, Controller};
use deltafifo::testing::simulation::{Object, Simulation, Stamp, World};

#[derive(Clone, Debug, PartialEq)]
pub struct App {
    name: String,
    replicas: usize,
    stamp: Stamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    name: String,
    /// The identity of its app.
    owner: u64,
    stamp: Stamp,
}

impl Object for App {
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

impl Object for Pod {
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

/// How the handler creates a pod.
#[derive(Clone, Copy)]
pub enum Writes {
    /// The bug: the next run may not see the new pod yet, and so creates another.
    Unannounced,
    ThroughTheContext,
}

/// Returns a simulation with `apps` apps, each of which starts with one replica.
pub fn simulation(writes: Writes, apps: usize) -> Simulation {
    Simulation::new(move |process| {
        let (apps, pods) = (process.reader::<App>(), process.reader::<Pod>());
        let (by_owner, client) = (pods.add_index(|pod| [pod.owner]), process.client());

        let controller = Controller::new(&apps).reads(&pods).workers(2);
        process.run(controller, async move |name, cx| {
            let Some(app) = cx.object() else { return Ok(Action::Done) };
            let owner = app.stamp.identity;
            for _ in cx.indexed(&by_owner, &owner)?.len()..app.replicas {
                let name = client.generate_name(&format!("{name}-"));
                let create = client.create(Pod { name, owner, stamp: Stamp::default() });
                match writes {
                    Writes::Unannounced => create.await?,
                    Writes::ThroughTheContext => create.through(&cx, &pods).await?,
                };
            }
            Ok(Action::Done)
        });
    })
    .setup(move |world| {
        for name in (0..apps).map(|number| format!("app{number}")) {
            let _ = world.create(App { name, replicas: 1, stamp: Stamp::default() });
        }
    })
    .edit("scale an app up", |world, choices| {
        if let Some(app) = choices.pick(world.list::<App>()) {
            let _ = world.patch(&app.name, |app: &mut App| app.replicas += 1);
        }
    })
    .edit("delete a pod", |world, choices| {
        if let Some(pod) = choices.pick(world.list::<Pod>()) {
            let _ = world.delete(&*pod);
        }
    })
    .invariant("no app has too many pods", |world| surpluses(world).all(|surplus| surplus <= 0))
    .settled("each app has all its pods", |world| surpluses(world).all(|surplus| surplus == 0))
}

/// How many more pods each app has than it wants.
fn surpluses(world: &World) -> impl Iterator<Item = isize> {
    let pods = world.list::<Pod>();
    world.list::<App>().into_iter().map(move |app| {
        let owned = pods.iter().filter(|pod| pod.owner == app.stamp.identity).count();
        owned as isize - app.replicas as isize
    })
}

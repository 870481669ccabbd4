//! A user's simulation of their own controller, from seeds and as the body of a fuzz target.
#![cfg(not(deltafifo_loom))]

use std::collections::BTreeSet;

use deltafifo::controller::{Controller, Failure};
use deltafifo::testing::simulation::{Client, Simulation};
use downstream::statements::{Archive, Customer, reconcile};

struct SimulatedArchive(Client<BTreeSet<u8>>);

impl Archive for SimulatedArchive {
    async fn file(&self, customer: u8) -> Result<(), Failure> {
        Ok(self.0.outside("file a statement", |all| _ = all.insert(customer)).await?)
    }

    async fn discard(&self, customer: u8) -> Result<(), Failure> {
        Ok(self.0.outside("discard a statement", |all| _ = all.remove(&customer)).await?)
    }
}

/// `known` gives the keys that the controller is told of at its start.
fn simulation(known: fn(&BTreeSet<u8>) -> Vec<u8>) -> Simulation<BTreeSet<u8>> {
    Simulation::with_outside(BTreeSet::new(), move |process| {
        let archive = SimulatedArchive(process.client());
        let known = archive.0.read(|world| known(&world.outside));
        let controller = Controller::new(&process.reader::<Customer>()).known_keys(known);
        process.run(controller, async move |_, cx| reconcile(&cx, &archive).await);
    })
    .edit("a customer comes or goes", |world, choices| {
        let number = choices.below(3) as u8;
        if world.delete_key::<Customer>(&number).is_err() {
            world.create(Customer { number, ..Customer::default() }).unwrap();
        }
    })
    .settled("the archive matches the customers", |world| {
        world.outside == world.list::<Customer>().iter().map(|it| it.number).collect()
    })
}

fn inputs() -> impl Iterator<Item = Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..200).map(move |len| (0..len).map(|_| rng.u8(..)).collect())
}

#[test]
fn a_controller_that_reads_its_archive_at_the_start_survives_seeds_and_bytes() {
    let sound = simulation(|archive| archive.iter().copied().collect());
    sound.check(0..200).unwrap();
    inputs().for_each(|bytes| sound.check_bytes(&bytes).unwrap());
}

#[test]
fn both_expose_a_controller_that_forgets_what_went_while_it_was_down() {
    let forgetful = simulation(|_| Vec::new());
    let by_bytes = inputs().find_map(|bytes| forgetful.check_bytes(&bytes).err()).unwrap();
    for story in [forgetful.check(0..200).unwrap_err(), by_bytes] {
        assert!(story.steps() <= 4 && story.to_string().contains("crash"), "{story}");
    }
}

//! Step 4: the same logic in a simulation.

use std::sync::Arc;

use deltafifo::controller::Failure;
use deltafifo::testing::simulation::{Client, Object, Process, Simulation, World};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, ResourceExt};

use super::app::{App, AppSpec, AppStatus};
use super::reconcile::{Cx, Stores, Writer, controller, reconcile};

pub struct Simulated {
    pub stores: Stores,
    pub client: Client,
}

impl Writer for Simulated {
    fn stores(&self) -> &Stores {
        &self.stores
    }

    async fn create(&self, cx: &Cx, mut child: ConfigMap) -> Result<(), Failure> {
        child.metadata.name = Some(self.client.generate_name("child-"));
        self.client.create(child).through(cx, &self.stores.maps).await?;
        Ok(())
    }

    async fn delete(&self, cx: &Cx, child: &ConfigMap) -> Result<(), Failure> {
        self.client.delete(child).through(cx, &self.stores.maps).await?;
        Ok(())
    }

    async fn set_status(&self, cx: &Cx, app: &App, status: AppStatus) -> Result<(), Failure> {
        self.client.update(App { status, ..app.clone() }).through(cx, &self.stores.apps).await?;
        Ok(())
    }
}

fn start(process: &mut Process) {
    let stores = Stores { apps: process.reader(), maps: process.reader() };
    let writer = Simulated { stores, client: process.client() };
    process.run(controller(&writer.stores), async move |_key, cx| reconcile(&cx, &writer).await);
}

pub fn scenario(start: fn(&mut Process)) -> Simulation {
    Simulation::new(start)
        .setup(|world| {
            let spec = AppSpec { config: "theme".into(), children: 3 };
            world.create(App { metadata: named("shop"), spec, ..App::default() }).unwrap();
            world.create(ConfigMap { metadata: named("theme"), ..ConfigMap::default() }).unwrap();
        })
        .edit("resize the app", |world, choices| {
            let children = choices.below(4) as usize;
            world.patch(&app(world).key(), |app: &mut App| app.spec.children = children).unwrap();
        })
        .edit("change the theme", |world, _| {
            let data = Some([("colour".into(), world.generate_name("colour-"))].into());
            world.patch(&app(world).config_key(), |map: &mut ConfigMap| map.data = data).unwrap();
        })
        .edit("delete a child", |world, choices| {
            if let Some(child) = choices.pick(children(world)) {
                world.delete(&*child).unwrap();
            }
        })
        .invariant("the app never has more than 3 children", |world| children(world).len() <= 3)
        .settled("the app has the children that it wants, and its status says so", |world| {
            let (app, children) = (app(world), children(world));
            let theme = world.get::<ConfigMap>(&app.config_key()).unwrap();
            children.iter().all(|child| child.data == theme.data)
                && children.len() == app.spec.children
                && app.status.ready == app.spec.children
        })
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.into()), namespace: Some("default".into()), ..Default::default() }
}

fn app(world: &World) -> Arc<App> {
    world.list::<App>().remove(0)
}

fn children(world: &World) -> Vec<Arc<ConfigMap>> {
    let (uid, mut maps) = (app(world).uid().unwrap(), world.list::<ConfigMap>());
    maps.retain(|map| map.owner_references().iter().any(|owner| owner.uid == uid));
    maps
}

#[test]
fn the_operator_survives_lag_failed_writes_and_crashes() {
    if let Err(story) = scenario(start).check(0..200) {
        panic!("{story}");
    }
}

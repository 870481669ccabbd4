//! The logic of `examples/operator`, unchanged, with its writes going to the simulated world.

#[path = "../../../examples/operator/app.rs"]
mod app;
#[path = "../../../examples/operator/reconcile.rs"]
mod reconcile;

use std::collections::BTreeMap;
use std::sync::Arc;

use app::{App, AppSpec, AppStatus, CHILD_LABEL};
use deltafifo::controller::Failure;
use deltafifo::testing::simulation::{Choices, Client, Object, Simulation, World, WorldError};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::ObjectMeta;
use reconcile::{Cluster, Cx, Stores, controller, reconcile};

use crate::BUDGET;

/// The most children that each app has ever asked for, by uid.
type Peaks = BTreeMap<String, usize>;

struct Simulated {
    client: Client<Peaks>,
    stores: Stores,
}

impl Cluster for Simulated {
    async fn create_child(&self, cx: &Cx, mut child: ConfigMap) -> Result<(), Failure> {
        child.metadata.name =
            child.metadata.generate_name.as_ref().map(|it| self.client.generate_name(it));
        self.client.create(child).through(cx, &self.stores.children).await?;
        Ok(())
    }

    async fn update_child(&self, cx: &Cx, child: ConfigMap) -> Result<(), Failure> {
        self.client.update(child).through(cx, &self.stores.children).await?;
        Ok(())
    }

    async fn delete_child(&self, cx: &Cx, child: &ConfigMap) -> Result<(), Failure> {
        match self.client.delete(child).through(cx, &self.stores.children).await {
            Ok(_) | Err(WorldError::NotFound) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn set_status(&self, cx: &Cx, app: &App, status: AppStatus) -> Result<(), Failure> {
        self.client.update(App { status, ..app.clone() }).through(cx, &self.stores.apps).await?;
        Ok(())
    }

    async fn set_finalizers(&self, cx: &Cx, app: &App, names: Vec<String>) -> Result<(), Failure> {
        let mut app = app.clone();
        app.metadata.finalizers = Some(names);
        self.client.update(app).through(cx, &self.stores.apps).await?;
        Ok(())
    }
}

fn is_child(map: &ConfigMap) -> bool {
    map.labels().contains_key(CHILD_LABEL)
}

fn children_of(world: &World<Peaks>, app: &App) -> Vec<Arc<ConfigMap>> {
    let all = world.list::<ConfigMap>().into_iter();
    all.filter(|map| map.labels().get(CHILD_LABEL) == app.metadata.uid.as_ref()).collect()
}

fn metadata(name: &str) -> ObjectMeta {
    let (namespace, name) = (Some("shop".to_owned()), Some(name.to_owned()));
    ObjectMeta { namespace, name, generation: Some(1), ..ObjectMeta::default() }
}

fn any_spec(choices: &mut Choices) -> AppSpec {
    let config = choices.pick(["red", "blue"]).unwrap().to_owned();
    AppSpec { config, children: choices.below(4) as usize }
}

fn write_config(world: &mut World<Peaks>, name: &str) {
    let data = Some([("colour".to_owned(), world.generate_name(name))].into());
    let config = ConfigMap { metadata: metadata(name), data: data.clone(), ..ConfigMap::default() };
    if world.patch(&config.key(), |config: &mut ConfigMap| config.data = data).is_err() {
        world.create(config).unwrap();
    }
}

fn edit_app(edit: fn(&mut App, &mut Choices)) -> impl Fn(&mut World<Peaks>, &mut Choices) {
    move |world, choices| {
        if let Some(app) = choices.pick(world.list::<App>()) {
            world.patch(&app.key(), |app| edit(app, choices)).unwrap();
        }
    }
}

/// What the API server and its garbage collector do.
fn kubernetes(world: &mut World<Peaks>) {
    for app in world.list::<App>() {
        let peak = world.outside.entry(app.uid().unwrap()).or_default();
        *peak = app.spec.children.max(*peak);
        if app.metadata.deletion_timestamp.is_some() && app.finalizers().is_empty() {
            world.delete(&*app).unwrap();
        }
    }
    let uids: Vec<String> = world.list::<App>().iter().filter_map(|app| app.uid()).collect();
    for child in world.list::<ConfigMap>() {
        if child.owner_references().iter().any(|owner| !uids.contains(&owner.uid)) {
            world.delete(&*child).unwrap();
        }
    }
}

fn is_reconciled(world: &World<Peaks>, app: &App) -> bool {
    let (children, config) = (children_of(world, app), world.get::<ConfigMap>(&app.config_key()));
    let has_children = match &config {
        Some(config) => {
            children.len() == app.spec.children && children.iter().all(|it| it.data == config.data)
        }
        None => children.len() <= app.spec.children,
    };
    has_children && app.has_finalizer() && app.status == app.status_of(&children, config.as_deref())
}

fn simulation() -> Simulation<Peaks> {
    Simulation::with_outside(Peaks::new(), |process| {
        let stores = Stores {
            apps: process.reader(),
            configs: process.select("config", |map| !is_child(map)),
            children: process.select("child", is_child),
        };
        let cluster = Simulated { client: process.client(), stores };
        let controller = controller(&cluster.stores).workers(2);
        process.run(controller, async move |_, cx| reconcile(&cx, &cluster.stores, &cluster).await);
    })
    .setup(|world| write_config(world, "red"))
    .edit("create an app", |world, choices| {
        let metadata = metadata(choices.pick(["web", "db"]).unwrap());
        let _ = world.create(App { metadata, spec: any_spec(choices), ..App::default() });
    })
    .edit(
        "change an app",
        edit_app(|app, choices| {
            app.spec = any_spec(choices);
            app.metadata.generation = app.metadata.generation.map(|generation| generation + 1);
        }),
    )
    .edit(
        "delete an app",
        edit_app(|app, _| app.metadata.deletion_timestamp = Some(Time(Default::default()))),
    )
    .edit("write a config", |world, choices| {
        write_config(world, choices.pick(["red", "blue"]).unwrap())
    })
    .edit("delete or spoil a config or a child", |world, choices| {
        let Some(map) = choices.pick(world.list::<ConfigMap>()) else { return };
        match choices.below(2) {
            0 => world.delete(&*map).unwrap(),
            _ => world.patch(&map.key(), |map: &mut ConfigMap| map.data = None).unwrap(),
        };
    })
    .rule(kubernetes)
    .invariant("no app has more children than it ever asked for", |world| {
        let is_within =
            |app: &App| children_of(world, app).len() <= world.outside[&app.uid().unwrap()];
        world.list::<App>().iter().all(|app| is_within(app))
    })
    .settled("each deleted app is gone", |world| {
        world.list::<App>().iter().all(|app| app.metadata.deletion_timestamp.is_none())
    })
    .settled("each app has its children and its status", |world| {
        world.list::<App>().iter().all(|app| is_reconciled(world, app))
    })
}

#[test]
fn replacing_children_of_an_app_that_is_gone_ends_when_the_store_catches_up() {
    simulation().replay("w0 l1 l2 e51195 l0 n1 u1").unwrap();
}

#[test]
fn the_example_operator_passes() {
    simulation().max_requests(BUDGET.0, BUDGET.1).check(crate::seeds()).unwrap();
}

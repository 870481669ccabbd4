//! Whole and packed objects work with the same calls.

use deltafifo::controller::{Action, Context, Controller};
use deltafifo::kube::{self as ours, Cache, KubeSource, ObjectKey, Packed, Selection};
use deltafifo::testing::simulation::{Perturbation, Simulation};
use deltafifo::{Reader, Store};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ApiResource, DynamicObject};
use kube::discovery::Scope;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// Generic code with the bounds of version 0.2.0 compiles against each line of `.ci/widened`.
#[expect(dead_code, reason = "only the compiler checks it")]
async fn released_bounds<T>(cache: &Cache, api: Api<T>, cx: Context<ObjectKey, T>, object: &T)
where
    T: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + std::fmt::Debug,
    T: DeserializeOwned + Send + Sync + 'static,
{
    fn describe<T: Resource>(selection: &Selection<'_, T>) -> String {
        format!("{selection:?}")
    }
    describe(&cache.select::<T>().labels("a"));
    let resource = ApiResource::erase::<T>(&());
    describe(&cache.select_dynamic::<DynamicObject>(&resource, &Scope::Namespaced));
    let store: Reader<ObjectKey, T> = cache.reader();
    let _ = (Store::<_, T>::for_resource(), Store::<_, ours::InCluster<T>>::for_clusters());
    let _ = KubeSource::new(api.clone());
    let controller = Controller::new(&store).owns(&store).filter(ours::generation);
    let _ = controller.filter(ours::labels).filter(ours::annotations);
    let _ = (ObjectKey::of(object), ObjectKey::owners::<T>(object), cx.owned(&store));
    let _ = ObjectKey::of_owner(object, &Default::default(), &Scope::Namespaced);
    let _ = cx.delete(&store, object, api.delete("a", &Default::default())).await;
}

/// Keeps as many Secrets for each ConfigMap as its label `count` says.
async fn operator(client: kube::Client) -> anyhow::Result<()> {
    let cache = Cache::new(client.clone());
    let (maps, secrets) = (cache.reader::<Packed<ConfigMap>>(), cache.reader::<Packed<Secret>>());
    let api = Api::<Secret>::default_namespaced(client);
    let controller = Controller::new(&maps).filter(ours::labels).owns(&secrets);
    let run = controller.run_async(async |_, cx| {
        let Some(map) = cx.object() else { return Ok(Action::Done) };
        let (children, wanted) = (cx.owned(&secrets)?, map.labels()["count"].parse()?);
        for extra in children.iter().skip(wanted) {
            cx.delete(&secrets, extra, api.delete(extra.name(), &Default::default())).await?;
        }
        for _ in children.len()..wanted {
            let mut secret = Secret::default();
            secret.metadata.generate_name = Some("child-".into());
            secret.owner_references_mut().extend(map.unpack()?.controller_owner_ref(&()));
            cx.write(&secrets, api.create(&Default::default(), &secret)).await?;
        }
        Ok(Action::Done)
    });
    Ok(run.await?)
}

#[test]
fn an_operator_on_packed_objects_filters_owns_and_sees_its_own_writes() {
    let map = |count: u32| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: a, labels: {{count: '{count}'}}}}}}"
        )
    };
    Simulation::operator(operator)
        .without(Perturbation::LateWrite)
        .setup(move |world| world.cluster().load(&map(2)).unwrap())
        .edit("resize", move |world, choices| world.cluster().load(&map(choices.below(3))).unwrap())
        .invariant("there is no duplicate", |world| world.cluster().list::<Secret>().len() <= 2)
        .settled("the count is right", |world| {
            let map = world.cluster().get::<ConfigMap>("a").unwrap();
            map.labels()["count"] == world.cluster().list::<Secret>().len().to_string()
        })
        .check(crate::seeds_from("OPERATOR_SEEDS", "0..20"))
        .unwrap();
}

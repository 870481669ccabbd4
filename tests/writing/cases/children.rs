//! `apply` and `prune`.

use std::sync::{Arc, Mutex};

use deltafifo::controller::{Action, Context, Controller, KeyState};
use deltafifo::kube::ObjectKey;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, Service};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{DeleteParams, PartialObjectMeta, Patch};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use super::rig::*;

/// Keeps a ConfigMap for each name in the owner's `maps`.
async fn keep_maps(cx: Cx) -> anyhow::Result<Action> {
    let Some(owner) = cx.object() else { return Ok(Action::Done) };
    for name in owner.get("maps").as_array().into_iter().flatten() {
        cx.apply(map(name.as_str().unwrap())).await?;
    }
    cx.prune::<ConfigMap>().await?;
    Ok(Action::Done)
}

/// Keeps a Deployment as the owner's `web` describes it, with a Service and a ConfigMap.
async fn keep_web(cx: Cx) -> anyhow::Result<Action> {
    let Some(owner) = cx.object() else { return Ok(Action::Done) };
    let web = cx.apply(object::<Deployment>("web", owner.get("web"))).await?;
    assert_eq!(web.owner_references()[0].uid, owner.uid().unwrap());
    let spec = json!({"clusterIP": "None", "selector": {"app": "web"}, "ports": [{"port": 80}]});
    cx.apply(object::<Service>("web", json!({"spec": spec}))).await?;
    cx.apply(map("web")).await?;
    Ok(Action::Done)
}

fn owner_of(child: &Value) -> &Value {
    &child["metadata"]["ownerReferences"][0]["uid"]
}

async fn wants(site: &Site, owner: &str, maps: &[&str]) -> Value {
    let owner = site.create::<Owner>(owner, json!({"maps": maps})).await;
    json!(owner.uid())
}

pub async fn an_apply_that_would_change_nothing_is_not_sent(site: Site) {
    site.create::<Owner>("a", json!({"web": deployment()})).await;
    let (running, key) = (site.run(keep_web), site.key("a"));
    running.rerun(&key).await;
    running.rerun(&key).await;
    assert_eq!(running.wire.take_writes().len(), 3);

    // Without `managedFields`, only a request can tell whether another version has what is wanted.
    let (calls, unknown) = (running.calls(&key), usize::from(!site.has_managed_fields));
    let status = Patch::Merge(json!({"status": {"replicas": 1}}));
    site.api::<Deployment>().patch_status("web", &Default::default(), &status).await.unwrap();
    until(async || running.calls(&key), |now| *now > calls).await;
    running.rerun(&key).await;
    assert_eq!(running.wire.take_writes().len(), unknown);

    running.stop().await;
    let restarted = site.run(keep_web);
    restarted.rerun(&key).await;
    let writes = restarted.wire.take_writes();
    assert_eq!(writes.len(), 3 * unknown, "{writes:#?}");
}

pub async fn a_child_is_repaired_and_loses_the_fields_that_are_no_longer_wanted(site: Site) {
    site.create::<Owner>("a", json!({"web": deployment()})).await;
    let pod = |web: &Value| web["spec"]["template"]["spec"].clone();
    let in_pod = |patch: Value| json!({"spec": {"template": {"spec": patch}}});
    let changed = |edit: fn(&mut Value)| {
        let mut web = deployment();
        edit(&mut web["spec"]["template"]["spec"]["containers"][0]);
        json!({"web": web})
    };
    let env = |web: &Value| {
        String::from_iter(
            pod(web)["containers"][0]["env"]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|it| it["name"].as_str()),
        )
    };
    let first = site.run(keep_web);
    first.rerun(&site.key("a")).await;
    site.edit::<Deployment>("web", json!({"spec": {"replicas": 5}})).await;
    site.sees::<Deployment>("web", |web| web["spec"]["replicas"] == 1).await;
    site.delete::<ConfigMap>("web", DeleteParams::default()).await;
    site.sees::<ConfigMap>("web", |map| map["data"]["colour"] == "green").await;
    site.edit::<ConfigMap>("web", json!({"metadata": {"labels": null}})).await;
    site.sees::<ConfigMap>("web", |map| {
        map["metadata"]["labels"]["deltafifo/controller"] == "owner"
    })
    .await;
    first.stop().await;

    // Each of these happens while the operator is down, so that it has only the object to go by.
    let restart = async |is_right: &dyn Fn(&Value) -> bool| {
        let running = site.run(keep_web);
        site.sees::<Deployment>("web", is_right).await;
        running.stop().await;
    };
    site.edit::<Deployment>("web", in_pod(json!({"nodeSelector": {"zone": "b"}}))).await;
    restart(&|web| pod(web)["nodeSelector"] == json!({"disk": "ssd"})).await;
    site.edit::<Owner>("a", changed(|it| it["env"].as_array_mut().unwrap().reverse())).await;
    restart(&|web| env(web) == "BA").await;
    site.edit::<Owner>("a", changed(|it| drop(it["env"].as_array_mut().unwrap().pop()))).await;
    restart(&|web| env(web) == "A").await;
    site.edit::<Owner>("a", json!({"web": in_pod(json!({"nodeSelector": null}))})).await;
    restart(&|web| pod(web)["nodeSelector"].is_null()).await;
}

pub async fn an_owner_reference_that_would_not_be_honoured_is_refused(site: Site) {
    site.create::<Owner>("a", json!({})).await;
    let errors = Arc::new(Mutex::new(Vec::new()));
    let said = Arc::clone(&errors);
    let running = site.run(move |cx| {
        let said = Arc::clone(&said);
        async move {
            let boss = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": true}]);
            let mut errors = vec![cx.apply(object::<ClusterRole>("r", json!({}))).await.unwrap_err()];
            for (name, metadata) in [("m", json!({"namespace": "default"})), ("m", json!({"ownerReferences": boss})), ("", json!({}))] {
                errors.push(cx.apply(object::<ConfigMap>(name, json!({"metadata": metadata}))).await.unwrap_err());
            }
            *said.lock().unwrap() = errors.iter().map(ToString::to_string).collect();
            Ok(Action::Done)
        }
    });
    running.rerun(&site.key("a")).await;
    let wanted = [
        "cannot apply a ClusterRole: a namespaced owner cannot own a cluster-scoped object",
        "cannot apply a ConfigMap: a namespaced owner cannot own an object in another namespace",
        "cannot apply a ConfigMap: it names another controller",
        "cannot apply a ConfigMap: it has no name",
    ];
    assert_eq!(*errors.lock().unwrap(), wanted);
    assert_eq!(running.wire.take_writes(), [""; 0]);
}

pub async fn two_owners_that_want_one_name_never_take_it_from_each_other(site: Site) {
    wants(&site, "first", &[]).await;
    let running = site.run(keep_maps);
    running.rerun(&site.key("first")).await;
    // The store shows neither owner that the name is taken.
    running.wire.hold("configmaps");
    let winner = wants(&site, "a", &["m"]).await;
    site.sees::<ConfigMap>("m", |map| *owner_of(map) == winner).await;
    let loser = wants(&site, "b", &["m"]).await;
    running.fails_with(&site.key("b"), "422").await;
    running.wire.release();
    running.fails_with(&site.key("b"), r#"is controlled by the Owner "a""#).await;
    let map = site.sees::<ConfigMap>("m", |_| true).await;
    assert_eq!((owner_of(&map), map["metadata"]["ownerReferences"].get(1)), (&winner, None));

    site.edit::<Owner>("a", json!({"maps": []})).await;
    site.sees::<ConfigMap>("m", |map| *owner_of(map) == loser).await;
}

pub async fn a_recreated_owner_gets_a_new_child_and_adopts_an_orphan(site: Site) {
    let (running, first) = (site.run(keep_maps), wants(&site, "a", &["m"]).await);
    let old = site.sees::<ConfigMap>("m", |map| *owner_of(map) == first).await;
    site.delete::<Owner>("a", DeleteParams::background()).await;
    let second = wants(&site, "a", &["m"]).await;
    let new = site.sees::<ConfigMap>("m", |map| *owner_of(map) == second).await;
    assert_ne!(old["metadata"]["uid"], new["metadata"]["uid"]);

    running.reaches(&site.key("a"), KeyState::Idle).await;
    site.delete::<Owner>("a", DeleteParams::orphan()).await;
    site.sees::<Owner>("a", Value::is_null).await;
    let third = wants(&site, "a", &["m"]).await;
    let adopted = site.sees::<ConfigMap>("m", |map| *owner_of(map) == third).await;
    assert_eq!(adopted["metadata"]["uid"], new["metadata"]["uid"]);
}

pub async fn an_orphan_is_not_adopted_by_an_owner_that_is_gone(site: Site) {
    wants(&site, "a", &["m"]).await;
    let running = site.run(keep_maps);
    running.rerun(&site.key("a")).await;
    running.wire.hold("owners");
    site.delete::<Owner>("a", DeleteParams::orphan()).await;
    running.fails_with(&site.key("a"), "its owner has changed").await;
    site.sees::<Owner>("a", Value::is_null).await;
    assert_eq!(running.wire.take_writes().len(), 1);
    assert_eq!(*owner_of(&site.sees::<ConfigMap>("m", |map| !map.is_null()).await), Value::Null);
}

pub async fn a_prune_deletes_only_what_this_controller_applied_for_this_owner(site: Site) {
    let owner = site.create::<Owner>("a", json!({"maps": ["kept", "old"]})).await;
    wants(&site, "b", &["of-b"]).await;
    site.create::<ConfigMap>(
        "by-hand",
        json!({"metadata": {"ownerReferences": [owner.controller_owner_ref(&())]}}),
    )
    .await;
    let mut replica = site.replica();
    let controller = || Controller::new(&replica.cache.reader());
    let (main, other) = (controller(), controller().name("other"));
    replica.manager.add(other, async |_, cx: Cx| {
        cx.apply(map(&format!("other-{}", cx.key().name()))).await.map(|_| Action::Done)
    });
    let running = replica.run(main, keep_maps);
    until(async || site.maps().await, |maps| maps.len() == 6).await;

    site.edit::<Owner>("a", json!({"maps": ["kept", "new"]})).await;
    site.sees::<ConfigMap>("old", Value::is_null).await;
    running.rerun(&site.key("a")).await;
    assert_eq!(site.maps().await, ["by-hand", "kept", "new", "of-b", "other-a", "other-b"]);
    assert_eq!(running.wire.take_writes().iter().filter(|it| it.starts_with("DELETE")).count(), 1);
}

pub async fn a_prune_spares_what_was_applied_through_another_type_of_the_resource(site: Site) {
    wants(&site, "a", &["kept", "old"]).await;
    let running = site.run(|cx| async move {
        for name in cx.object().unwrap().get("maps").as_array().unwrap() {
            cx.apply(map(name.as_str().unwrap())).await?;
        }
        cx.prune::<PartialObjectMeta<ConfigMap>>().await?;
        Ok(Action::Done)
    });
    running.rerun(&site.key("a")).await;

    site.edit::<Owner>("a", json!({"maps": ["kept"]})).await;
    site.sees::<ConfigMap>("old", Value::is_null).await;
    running.rerun(&site.key("a")).await;
    assert_eq!(site.maps().await, ["kept"]);
    assert_eq!(running.wire.take_writes().iter().filter(|it| it.starts_with("DELETE")).count(), 1);
}

pub async fn a_prune_spares_a_child_that_was_adopted_or_replaced_unseen(site: Site) {
    let other = site.create::<Owner>("other", json!({})).await.controller_owner_ref(&());
    let running = site.run(keep_maps);
    for name in ["adopted", "replaced"] {
        wants(&site, name, &[name]).await;
        running.rerun(&site.key(name)).await;
    }
    running.stop().await;

    let running = site.run(|cx| async move {
        if cx.key().name() == "other" { Ok(Action::Done) } else { keep_maps(cx).await }
    });
    running.rerun(&site.key("adopted")).await;
    running.wire.hold("configmaps");
    site.edit::<ConfigMap>("adopted", json!({"metadata": {"ownerReferences": [other]}})).await;
    site.delete::<ConfigMap>("replaced", DeleteParams::default()).await;
    site.create::<ConfigMap>("replaced", json!({})).await;
    for name in ["adopted", "replaced"] {
        site.edit::<Owner>(name, json!({"maps": []})).await;
        running.reaches(&site.key(name), KeyState::WaitingForStore).await;
    }
    running.wire.release();
    for name in ["adopted", "replaced"] {
        running.rerun(&site.key(name)).await;
    }
    assert_eq!(site.maps().await, ["adopted", "replaced"]);
}

pub async fn a_run_that_fails_half_way_prunes_nothing(site: Site) {
    wants(&site, "a", &["old"]).await;
    let (replica, key) = (site.replica(), site.key("a"));
    let (controller, secrets) =
        (Controller::new(&replica.cache.reader()), replica.cache.reader::<Secret>());
    let running = replica.run(controller, move |cx: Cx| {
        let secrets = secrets.clone();
        async move {
            match cx.object().unwrap().get("fault").as_str() {
                None => return keep_maps(cx).await,
                Some("ignored error") => drop(cx.apply(map("forbidden")).await),
                Some("dropped apply") => {
                    drop(futures_util::FutureExt::now_or_never(cx.apply(map("dropped"))))
                }
                Some("unanswered read") => {
                    drop(cx.get(&secrets, &ObjectKey::namespaced("unwatched", "s")))
                }
                Some("late apply") => {
                    cx.apply(map("old")).await?;
                    cx.prune::<ConfigMap>().await?;
                    cx.apply(map("late")).await?;
                }
                Some(_) => drop(cx.apply(map("forbidden")).await?),
            }
            cx.prune::<ConfigMap>().await?;
            Ok(Action::Done)
        }
    });
    running.rerun(&key).await;
    *running.wire.forbidden.lock().unwrap() = Some("forbidden");
    let denied =
        format!("cannot patch configmaps \"{}\": no (403 Forbidden)", site.key("forbidden"));
    let unfinished = "an apply of this run has not succeeded";
    for (fault, error) in [
        ("ignored error", unfinished),
        ("error", &denied),
        ("dropped apply", unfinished),
        ("late apply", "after all applies"),
    ] {
        site.edit::<Owner>("a", json!({"fault": fault})).await;
        running.fails_with(&key, error).await;
    }
    site.edit::<Owner>("a", json!({"fault": "unanswered read"})).await;
    running.reaches(&key, KeyState::WaitingForStore).await;
    assert!(running.wire.take_writes().iter().all(|write| write.starts_with("PATCH")));
    assert_eq!(site.maps().await, ["old"]);
}

pub async fn a_cluster_scoped_owner_has_children_in_any_namespace(site: Site) {
    let (name, second) = (site.namespace.clone(), site.add_namespace("2").await);
    let (replica, homes) =
        (site.replica(), Arc::new(Mutex::new(vec![name.clone(), second.clone()])));
    let owners = replica
        .manager
        .cache()
        .select::<Namespace>()
        .fields(format!("metadata.name={name}"))
        .reader();
    let (wanted, key) = (Arc::clone(&homes), ObjectKey::cluster(&name));
    let running =
        replica.run(Controller::new(&owners), move |cx: Context<ObjectKey, Namespace>| {
            let homes = wanted.lock().unwrap().clone();
            async move {
                cx.apply(object::<ClusterRole>(&format!("{}:reader", cx.key()), json!({}))).await?;
                for home in homes {
                    cx.apply(object::<ConfigMap>("m", json!({"metadata": {"namespace": home}})))
                        .await?;
                }
                cx.prune::<ConfigMap>().await?;
                Ok(Action::Done)
            }
        });
    running.rerun(&key).await;
    let others = Api::<ConfigMap>::namespaced(site.admin.clone(), &second);
    let role =
        Api::<ClusterRole>::all(site.admin.clone()).get(&format!("{name}:reader")).await.unwrap();
    assert_eq!(role.owner_references(), others.get("m").await.unwrap().owner_references());
    assert_eq!(role.owner_references()[0].kind, "Namespace");

    homes.lock().unwrap().pop();
    running.rerun(&key).await;
    assert_eq!(
        (others.get_opt("m").await.unwrap(), site.maps().await),
        (None, vec!["m".to_owned()])
    );
    homes.lock().unwrap().push(String::new());
    running.handle.trigger(key.clone());
    running.fails_with(&key, "must name its namespace").await;
}

pub async fn two_controllers_of_one_name_cannot_both_apply(site: Site) {
    wants(&site, "a", &["m"]).await;
    let mut replica = site.replica();
    let [first, second] = [(); 2].map(|()| Controller::new(&replica.cache.reader()));
    let (second_handle, (go, may_go)) = (second.handle(), tokio::sync::watch::channel(false));
    replica.manager.add(second, move |_, cx: Cx| {
        let mut may_go = may_go.clone();
        async move {
            drop(may_go.wait_for(|may| *may).await);
            cx.prune::<ConfigMap>().await.map(|()| Action::Done)
        }
    });
    let running = replica.run(first, keep_maps);
    running.rerun(&site.key("a")).await;
    go.send_replace(true);
    let error =
        until(async || second_handle.explain(&site.key("a")).last_error, Option::is_some).await;
    assert!(error.unwrap().contains("`Controller::name`"));
    assert_eq!(site.maps().await, ["m"]);
}

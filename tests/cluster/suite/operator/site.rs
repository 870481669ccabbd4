//! A namespace of 200 apps: what a user does there, and what the server says became of them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::{DynamicObject, ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::app::{App, CHILD_LABEL};
use super::raw_apps;
use crate::harness::{create, delete, edit};

const APPS: Range<usize> = 0..200;
/// These start with 3 children, and the others with 1.
pub const SCALED_IN_OUTAGE: Range<usize> = 0..50;
pub const SCALED_LATER: Range<usize> = 60..80;
const DELETED: Range<usize> = 50..60;
/// The ConfigMaps of these are edited. Ten apps share one.
pub const RECONFIGURED: Range<usize> = 150..200;
/// How many new children each of the three steps asks for.
const ASKED_FOR: [usize; 3] = [50 * 3 + 150, 50 * 7, 20 * 9];

pub struct Site {
    pub namespace: &'static str,
    apps: Api<App>,
    raw_apps: Api<DynamicObject>,
    maps: Api<ConfigMap>,
    first_version: String,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Harm {
    /// Children that were created in each step, beyond those that it asked for.
    pub duplicates: [usize; 3],
    /// Children that were deleted although their app was not.
    pub deleted_from_live_apps: usize,
    /// Apps with a child that does not have the data of their ConfigMap.
    pub missed_edits: usize,
}

impl Site {
    pub async fn new(admin: &Client, namespace: &'static str) -> Self {
        let created = create(&Api::<Namespace>::all(admin.clone()), namespace, json!({})).await;
        let site = Self {
            namespace,
            apps: Api::namespaced(admin.clone(), namespace),
            raw_apps: raw_apps(admin, namespace),
            maps: Api::namespaced(admin.clone(), namespace),
            first_version: created.resource_version().unwrap(),
        };
        for n in APPS.step_by(10) {
            create(&site.maps, &config_name(n), json!({"data": {"colour": "green"}})).await;
        }
        let add = async |n| {
            let children = if SCALED_IN_OUTAGE.contains(&n) { 3 } else { 1 };
            let spec = json!({"config": config_name(n), "children": children});
            let app = json!({"apiVersion": "example.com/v1", "kind": "App", "spec": spec});
            create(&site.raw_apps, &app_name(n), app).await;
        };
        stream::iter(APPS).for_each_concurrent(4, add).await;
        site
    }

    pub async fn scale_to_ten(&self, apps: Range<usize>) {
        for n in apps {
            edit(&self.raw_apps, &app_name(n), json!({"spec": {"children": 10}})).await;
        }
    }

    pub async fn edit_configs_and_delete_apps(&self) {
        for n in RECONFIGURED.step_by(10) {
            edit(&self.maps, &config_name(n), json!({"data": {"colour": "blue"}})).await;
        }
        for n in DELETED {
            delete(&self.raw_apps, &app_name(n)).await;
        }
    }

    /// Leaves a mark in the namespace's history.
    pub async fn end_step(&self) {
        create(&self.maps, "", json!({"metadata": {"generateName": "end-of-step-"}})).await;
    }

    /// Whether each app has its finalizer, its number of children and a status that says so, and
    /// there is no other child.
    pub async fn check(&self) -> Result<(), String> {
        let mut children = self.children().await;
        for app in self.apps.list(&ListParams::default()).await.unwrap() {
            let count = children.remove(&app.uid().unwrap()).unwrap_or_default().len();
            let is_right = app.metadata.deletion_timestamp.is_none()
                && app.has_finalizer()
                && app.status.observed_generation == app.metadata.generation
                && (count, app.status.ready) == (app.spec.children, app.spec.children);
            if !is_right {
                return Err(format!("{count} children for {app:?}"));
            }
        }
        if children.is_empty() { Ok(()) } else { Err(format!("orphans: {children:?}")) }
    }

    /// Replays etcd's history of the namespace, so a child counts however briefly it existed.
    pub async fn harm(&self) -> Harm {
        let apps = self.apps.list(&ListParams::default()).await.unwrap().items;
        assert_eq!(apps.len(), APPS.len() - DELETED.len());
        let live: HashSet<String> = apps.iter().filter_map(App::uid).collect();

        let history = self.maps.watch(&WatchParams::default(), &self.first_version).await.unwrap();
        let mut history = pin!(history);
        let (mut step, mut created, mut deleted_from_live_apps) = (0, [0; 3], 0);
        while step < created.len() {
            match history.try_next().await.unwrap().expect("the history is complete") {
                WatchEvent::Added(map) if map.name_any().starts_with("end-of-step") => step += 1,
                WatchEvent::Added(map) if map.labels().contains_key(CHILD_LABEL) => {
                    created[step] += 1
                }
                WatchEvent::Deleted(map) if live.contains(&map.labels()[CHILD_LABEL]) => {
                    deleted_from_live_apps += 1;
                }
                WatchEvent::Error(status) => panic!("no history: {status:?}"),
                _ => {}
            }
        }

        let (children, mut missed_edits) = (self.children().await, 0);
        for app in &apps {
            let data = self.maps.get(&app.spec.config).await.unwrap().data;
            let is_stale = children[&app.uid().unwrap()].iter().any(|child| child.data != data);
            missed_edits += usize::from(is_stale);
        }
        let duplicates = std::array::from_fn(|step| created[step] - ASKED_FOR[step]);
        Harm { duplicates, deleted_from_live_apps, missed_edits }
    }

    /// By the uid of their app.
    async fn children(&self) -> HashMap<String, Vec<ConfigMap>> {
        let mut children = HashMap::<_, Vec<_>>::new();
        for child in self.maps.list(&ListParams::default().labels(CHILD_LABEL)).await.unwrap() {
            children.entry(child.owner_references()[0].uid.clone()).or_default().push(child);
        }
        children
    }
}

fn app_name(n: usize) -> String {
    format!("app-{n:03}")
}

fn config_name(app: usize) -> String {
    format!("config-{:02}", app / 10)
}

//! The cases of `tests/writing` on a real server with its garbage collector, each in its own namespace.

#[path = "../../writing/cases/mod.rs"]
mod cases;

use std::panic::AssertUnwindSafe;

use cases::rig::{CRD, Owner, Site};
use futures_util::FutureExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;

use crate::harness::*;

#[tokio::test(flavor = "multi_thread")]
async fn each_case_of_a_handlers_writes_holds() {
    let cluster = Cluster::start_reporting_progress().await;
    let admin = cluster.admin().await;
    let definitions = Api::<CustomResourceDefinition>::all(admin.clone());
    create(&definitions, "owners.example.com", serde_saphyr::from_str(CRD).unwrap()).await;
    let owners = Api::<Owner>::all(admin.clone());
    eventually("owners are served", async || owners.list(&Default::default()).await).await;
    cluster.start_controllers();

    macro_rules! run_all {
        ($($module:ident::$case:ident,)*) => {
            [$(async {
                let site = Site::new(admin.clone(), stringify!($case), true).await;
                let result = AssertUnwindSafe(cases::$module::$case(site)).catch_unwind().await;
                result.is_err().then_some(stringify!($case))
            }.boxed_local(),)*]
        };
    }
    let results = futures_util::future::join_all(cases::each_case!(run_all)).await;
    assert_eq!(Vec::from_iter(results.into_iter().flatten()), [""; 0]);
}

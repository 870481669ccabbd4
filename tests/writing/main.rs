//! What a handler writes, on the simulated cluster. The real-server suite runs the same `cases`.
#![cfg(feature = "kube-examples")]

mod cases;
mod explored;
mod fence;
mod reports;

use cases::rig::{CRD, Site};
use deltafifo::testing::Cluster;

async fn site(case: &str) -> Site {
    let cluster = Cluster::new();
    cluster.load(CRD).unwrap();
    Site::new(cluster.client(), case, false).await
}

macro_rules! as_tests {
    ($($module:ident::$case:ident,)*) => {$(
        #[tokio::test]
        async fn $case() {
            cases::$module::$case(site(stringify!($case)).await).await;
        }
    )*};
}

cases::each_case!(as_tests);

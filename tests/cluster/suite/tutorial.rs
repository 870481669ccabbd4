//! Each step of the tutorial does what its page tells the reader to expect.

use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use crate::harness::*;
use crate::operator::{install_crd, manifest, raw_apps};

#[tokio::test(flavor = "multi_thread")]
async fn each_step_of_the_tutorial_works() {
    let cluster = Cluster::start().await;
    let (admin, maps) = (cluster.admin().await, cluster.config_maps().await);
    let kubeconfig = cluster.kubeconfig(User::Admin);
    let run = |step| Program::run(env!("CARGO_BIN_EXE_tutorial"), &kubeconfig, &[step]);
    let apps = raw_apps(&admin, "default");
    let children_become = async |wanted: &[&str]| {
        eventually("the children are right", async || {
            let children = maps.list(&ListParams::default().labels("example.com/app")).await;
            let children = children.unwrap().items;
            let colours = children.iter().map(|child| &child.data.as_ref().unwrap()["colour"]);
            if colours.eq(wanted) { Ok(children) } else { Err(children) }
        })
        .await
    };
    install_crd(&admin).await;
    let [theme, shop, _] = manifest("sample.yaml").try_into().unwrap();

    let step = run("1");
    create(&apps, "shop", shop.clone()).await;
    step.prints("default/shop wants 3 children").await;
    delete(&apps, "shop").await;
    step.prints("default/shop is gone").await;
    drop(step);

    create(&apps, "shop", shop).await;
    let step = run("2");
    step.prints("default/shop is waiting for the ConfigMap theme").await;
    create(&maps, "theme", theme).await;
    let children = children_become(&["green"; 3]).await;
    delete(&maps, &children[0].name_any()).await;
    children_become(&["green"; 3]).await;
    step.prints(&"default/shop has a new child\n".repeat(4)).await;
    drop(step);

    let _step = run("3");
    edit(&maps, "theme", json!({"data": {"colour": "blue"}})).await;
    children_become(&["blue"; 3]).await;
    edit(&apps, "shop", json!({"spec": {"children": 1}})).await;
    children_become(&["blue"]).await;
    eventually("the status is right", async || {
        let status = apps.get("shop").await.unwrap().data["status"].clone();
        let wanted = json!({"configFound": true, "observedGeneration": 2, "ready": 1});
        if status == wanted { Ok(()) } else { Err(status) }
    })
    .await;
}

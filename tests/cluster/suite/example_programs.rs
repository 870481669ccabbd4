//! The examples, run as a user runs them. The operator has more tests in `operator`.

use std::fs;

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use crate::harness::*;

const WATCH: &str = env!("CARGO_BIN_EXE_watch");
const GC: &str = env!("CARGO_BIN_EXE_gc");
const OPERATOR: &str = env!("CARGO_BIN_EXE_operator");

#[tokio::test(flavor = "multi_thread")]
async fn watch_prints_the_deltas_of_what_it_is_asked_for() {
    let cluster = Cluster::start().await;
    let (admin, guest) = (cluster.kubeconfig(User::Admin), cluster.kubeconfig(User::Guest));
    let maps = cluster.config_maps().await;
    let web = json!({"metadata": {"labels": {"app": "web"}}});
    let added = create(&maps, "web", web).await.metadata.resource_version.unwrap();
    create(&maps, "other", json!({})).await;

    let watch = Program::run(WATCH, &admin, &["configmaps", "-n", "default", "-l", "app=web"]);
    watch.prints("added").await;
    let updated = edit(&maps, "web", json!({"data": {"a": "b"}})).await;
    let updated = updated.metadata.resource_version.unwrap();
    delete(&maps, "web").await;
    let expected = format!(
        "default/web added at version {added}\n\
         default/web updated from {added} to {updated}\n\
         default/web deleted at version "
    );
    let printed = watch.prints("deleted").await;
    assert!(printed.starts_with(&expected), "{printed}");
    let watch = Program::run(WATCH, &admin, &["clusterroles.rbac.authorization.k8s.io"]);
    watch.prints("\ncluster-admin added").await;

    Program::run(WATCH, &admin, &["unicorns"]).fails_with("no resource named unicorns").await;
    let bad_selector = Program::run(WATCH, &admin, &["pods", "-l", "a b c"]);
    bad_selector.fails_with("cannot watch pods: 400 BadRequest").await;
    Program::run(WATCH, &guest, &["pods"]).fails_with(r#"User "guest" cannot list"#).await;
    grant(&cluster.admin().await, &["list"], &["pods"]).await;
    Program::run(WATCH, &guest, &["pods"]).fails_with(r#"User "guest" cannot watch"#).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn gc_deletes_only_when_told_and_allowed_to() {
    let cluster = Cluster::start().await;
    let (admin, guest) = (cluster.kubeconfig(User::Admin), cluster.kubeconfig(User::Guest));
    let (maps, nodes) = (cluster.config_maps().await, Api::<Node>::all(cluster.admin().await));
    for name in ["alive", "gone"] {
        create(&maps, name, owned_by(&[&create(&nodes, name, json!({})).await])).await;
    }
    delete(&nodes, "gone").await;
    let left = async || server_state(&maps, &ListParams::default()).await.into_keys();

    let for_real = ["configmaps", "--delete"];
    Program::run(GC, &guest, &for_real).fails_with(r#"User "guest" cannot list"#).await;
    grant(&cluster.admin().await, &["list", "watch", "get"], &["configmaps", "nodes"]).await;
    Program::run(GC, &guest, &for_real).fails_with(r#"User "guest" cannot delete"#).await;
    assert_eq!(
        Program::run(GC, &admin, &["configmaps"]).succeeds().await,
        "default/alive kept: an owner exists\n\
         default/gone would be deleted: all its owners are gone\n"
    );
    assert_eq!(left().await.len(), 2);

    let printed = Program::run(GC, &admin, &for_real).succeeds().await;
    assert!(printed.contains("default/gone deleted"), "{printed}");
    assert!(left().await.eq([key("alive")]));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_says_so_when_there_is_no_cluster() {
    let dir = Scratch::new();
    let (missing, closed) = (dir.path().join("missing"), dir.path().join("closed"));
    // While this socket is bound but not listening, the port refuses and nobody can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let server = format!("http://{}", socket.local_addr().unwrap());
    let kubeconfig = json!({
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": {"server": server}}],
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
    });
    fs::write(&closed, kubeconfig.to_string()).unwrap();

    for program in [WATCH, GC] {
        Program::run(program, &missing, &[]).fails_with("usage:").await;
    }
    for program in [WATCH, GC, OPERATOR] {
        Program::run(program, &missing, &["pods"]).fails_with("no usable kubeconfig").await;
        // The operator lists the causes on lines of their own.
        let cause = if program == OPERATOR { "\n" } else { ": Connection refused" };
        let unreachable = format!("cannot reach the cluster at {server}/{cause}");
        Program::run(program, &closed, &["pods"]).fails_with(&unreachable).await;
    }
}

//! Controllers, watches and namespaces that come and go leave nothing behind. `ROUNDS` says how many do.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::sync::Arc;
use std::time::{Duration, Instant};

use deltafifo::controller::{Action, Controller};
use deltafifo::kube::manager::Manager;
use deltafifo::testing::Cluster;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tower::ServiceExt;

use super::{HEAP, alone};

/// Returns a client of a server that remembers nothing but its Leases. Each namespace has one ConfigMap, and each
/// open watch of those holds a clone of `connection`.
fn client(leases: &Cluster, connection: &Arc<()>) -> kube::Client {
    let (leases, connection) = (leases.client(), Arc::downgrade(connection));
    let serve = move |request: http::Request<kube::client::Body>| {
        let (leases, connection) = (leases.clone(), connection.upgrade());
        async move {
            let uri = request.uri().to_string();
            if uri.contains("/leases") {
                return Ok(leases.send(request).await.unwrap().map(BodyExt::boxed_unsync));
            }
            let map = json!({"metadata": {"namespace": uri.split('/').nth(4), "name": "a", "uid": "1", "resourceVersion": "1"}});
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": [map]}).to_string();
            let frames = match uri.contains("watch=true") {
                true => stream::pending().inspect(move |_| _ = &connection).boxed(),
                false => stream::iter([Ok(http_body::Frame::data(list.into()))]).boxed(),
            };
            Ok::<_, Infallible>(http::Response::new(StreamBody::new(frames).boxed_unsync()))
        }
    };
    kube::Client::new(tower::service_fn(serve), "default")
}

#[test]
fn controllers_watches_and_namespaces_leave_no_memory_task_connection_or_series() {
    let _alone = alone();
    let rounds = std::env::var("ROUNDS").map_or(1000, |count| count.parse().unwrap());
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (connection, [lease, renew, retry]) =
            (Arc::new(()), [1000, 900, 400].map(Duration::from_millis));
        let leases = Cluster::new();
        let manager = Manager::new(client(&leases, &connection), "op")
            .election(|it| it.timing(lease, renew, retry));
        let (handle, router, cache) =
            (manager.handle(), manager.router(), manager.cache().paged_lists());
        let lasting = cache.clone().namespaces(["first"]);
        let _maps = lasting.reader::<ConfigMap>();
        tokio::spawn(manager.run_until(pending::<()>()));

        let come_and_go = async |n: usize| {
            let name = format!("team-{n}");
            lasting.set_namespaces([&name]).unwrap();
            let own =
                cache.clone().namespaces([&name]).select::<ConfigMap>().labels(&name).reader();
            let (controller, (ran, mut runs)) =
                (Controller::new(&own).name(name), tokio::sync::mpsc::unbounded_channel());
            let control = controller.handle();
            handle.add(controller, move |_, _| ready(ran.send(()).map(|()| Action::Done))).unwrap();
            runs.recv().await.unwrap();
            control.stop_async(Duration::MAX).await;
            assert!(cache.stop_watching(&own));
        };
        // It waits until the last controller is forgotten.
        let measure = async || {
            let deadline = Instant::now() + Duration::from_secs(60);
            loop {
                let answer = router
                    .clone()
                    .oneshot(http::Request::get("/metrics").body(String::new()).unwrap())
                    .await;
                let page = answer.unwrap().into_body().collect().await.unwrap().to_bytes();
                let page = String::from_utf8(page.into()).unwrap();
                if !page.contains("team-") && Arc::strong_count(&connection) == 2 {
                    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
                    // The server shares the heap, and would keep each renewal of the Lease.
                    leases.expire_watches();
                    drop(page);
                    return (HEAP.allocated(), tasks);
                }
                assert!(
                    Instant::now() < deadline,
                    "{} connections, and:\n{page}",
                    Arc::strong_count(&connection) - 1
                );
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        // A store remembers a limited number of the namespaces that it no longer watches.
        (0..WARM_UP)
            .for_each(|n| lasting.set_namespaces([format!("team-{}", rounds + 100 + n)]).unwrap());
        for n in 0..100 {
            come_and_go(n).await;
        }
        let (bytes, tasks) = measure().await;
        for n in 100..100 + rounds {
            come_and_go(n).await;
        }
        let (bytes_after, tasks_after) = measure().await;
        let kept = bytes_after.saturating_sub(bytes);
        println!("{rounds} rounds keep {kept} bytes, and {tasks} tasks become {tasks_after}");
        assert!(kept < 100_000 && tasks_after <= tasks + 1);
    });
}

const WARM_UP: usize = 2100;

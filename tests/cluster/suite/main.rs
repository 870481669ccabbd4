//! The kube driver and the examples against a real kube-apiserver and etcd, a new pair for each test.

#[path = "../../../examples/gc/collector.rs"]
mod collector;
#[path = "../../../examples/gc/connect.rs"]
#[expect(dead_code, reason = "a test's client never comes from the environment")]
mod connect;
mod harness;

mod agreement;
mod alerts;
mod applying;
mod bad_objects;
mod built_in_kinds;
mod busy_objects;
mod controllers;
mod example_programs;
mod failing_writes;
mod feeding_a_controller;
mod flow_schema;
mod garbage_collection;
mod left_selection;
mod manager;
mod mock_server;
mod namespaces;
mod operator;
mod outages;
mod own_writes;
mod paging;
mod quiet_watches;
mod refused_lists;
mod refused_objects;
mod resources;
mod restore_check;
mod selectors;
mod shared_cache;
mod streaming_lists;
mod taking_over;
mod unusual_writes;
mod void_versions;

//! A controller that tracks what it reads and sees its own writes.
//!
//! A [`Controller`] calls your handler with a key whenever that key's object changes. It also calls
//! the handler again when anything changes that the key's last run read through its [`Context`].
//! One call of the handler is a *run*, which other libraries call a reconcile. A controller needs
//! no Cargo feature and no async runtime.
//!
//! ```
//! use std::time::Duration;
//! use deltafifo::Store;
//! use deltafifo::controller::{Action, Controller};
//!
//! struct App { name: String, config: String }
//! struct Config { name: String, colour: &'static str }
//!
//! let apps = Store::keyed_by(|app: &App| app.name.clone()).build();
//! let configs = Store::keyed_by(|config: &Config| config.name.clone()).build();
//! // An informer would fill these.
//! let _ = apps.replace([App { name: "shop".into(), config: "theme".into() }])?;
//! let _ = configs.replace([])?;
//!
//! let controller = Controller::new(&apps).reads(&configs);
//! let (handle, (report, reports)) = (controller.handle(), std::sync::mpsc::channel());
//! std::thread::scope(|scope| {
//!     scope.spawn(|| {
//!         controller.run(|_key, cx| {
//!             let Some(app) = cx.object() else { return Ok(Action::Done) };
//!             let config = cx.get(&configs, &app.config)?; // This read is tracked.
//!             report.send(config.map(|config| config.colour))?;
//!             Ok(Action::Done)
//!         })
//!     });
//!     assert_eq!(reports.recv(), Ok(None));
//!
//!     // The app runs again because it read this config. No mapping is needed.
//!     assert!(configs.update(Config { name: "theme".into(), colour: "green" }).is_ok());
//!     assert_eq!(reports.recv(), Ok(Some("green")));
//!     handle.stop(Duration::from_secs(30));
//! });
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | use |
//! |---|---|
//! | run again when another object changes | [`Context::get`], [`indexed`](Context::indexed) or [`list`](Context::list); or [`Controller::watches`] |
//! | see your own write in the next run | [`Context::begin_write`] |
//! | clean up after a deletion | [`Context::deleted`], and [`Controller::known_keys_with`] for a restart or a takeover |
//! | ignore changes that do not matter | [`Controller::filter`] |
//! | run later, retry later, or give up | [`Action`] and [`Failure`] |
//! | log failures | [`Controller::on_failure`] |
//! | elect a leader, or shut down | [`Handle::pause`], [`resume`](Handle::resume) and [`stop`](Handle::stop) |
//! | find out why a key runs or does not | [`Context::reason`], [`Handle::explain`] and [`hottest`](Handle::hottest) |
//!
//! The `kube` feature adds `Controller::owns` and `finalizer`. To the context it adds what an operator
//! needs, such as `apply`, `prune`, `apply_status` and `owned`.

mod attempt;
mod barrier;
mod builder;
mod caller;
mod context;
mod edges;
mod filters;
mod finalizer;
#[cfg_attr(not(feature = "manager"), allow(dead_code, reason = "only a manager holds elections"))]
pub(crate) mod gate;
mod handle;
#[cfg_attr(not(feature = "manager"), allow(dead_code, reason = "only a manager holds elections"))]
mod handover;
#[cfg(feature = "testing")]
pub(crate) mod hooks;
mod lifecycle;
mod machine;
#[cfg_attr(not(feature = "manager"), allow(dead_code, reason = "only a manager holds elections"))]
pub(crate) mod mail;
mod metrics;
#[cfg(all(any(test, fuzzing), feature = "testing", not(deltafifo_loom)))]
#[doc(hidden)]
pub mod model;
mod outcome;
mod proofs;
mod reads;
mod report;
mod run;
mod shared;
mod stores;
#[cfg(test)]
mod tests;
mod triggers;
mod workers;
mod writes;

pub use builder::Controller;
#[cfg(feature = "kube")]
pub(crate) use caller::Caller;
pub use context::Context;
#[cfg(feature = "kube")]
pub(crate) use finalizer::Finalizer;
pub use handle::Handle;
#[cfg(any(feature = "manager", test, fuzzing))]
pub(crate) use handover::Follower;
#[cfg(feature = "manager")]
pub(crate) use metrics::LOST_CLEAN_UPS;
pub use outcome::{Action, Error, Failure, IntoFailure, Unknown};
#[cfg(feature = "kube")]
pub(crate) use proofs::Deletion;
pub use report::{Dependency, HotKey, KeyReport, KeyState, Reason, Stopped, Wait};
#[cfg(any(feature = "manager", test, fuzzing))]
pub(crate) use shared::Sharding;
#[cfg(feature = "manager")]
pub(crate) use stores::behind;
pub use workers::Worker;
pub use writes::PendingWrite;

//! The process of one Rust client.
//!
//! It prints `pid` and its id, and then obeys these commands until standard input ends:
//!
//! | command | answer |
//! |---|---|
//! | `start` | `done`, each time that the handler has seen the last change of a phase |
//! | `cpu` | `cpu` and the nanoseconds that all its threads have run |
//! | `settle` | `settled`, after Go's client has collected its garbage; Rust's do nothing |
//! | `digest` | `digest` and that of its store |

mod floor;
mod kube_runtime;
mod ours;
mod view;

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustix::time::{ClockId, clock_gettime};

use self::view::Viewed;
use crate::plan::{Client, Form, Lists, Named};

/// What an informer is started with.
struct Start {
    client: kube::Client,
    form: Form,
    lists: Lists,
    page_size: u32,
    handler: Handler,
}

/// Computes the digest of a running informer's store.
type Digest = Box<dyn Fn() -> u64>;

pub fn run(arguments: &[String]) -> Result<()> {
    let [who, page_size, form, lists, server, changes @ ..] = arguments else {
        bail!("expected CLIENT PAGE_SIZE FORM LISTS SERVER CHANGES...");
    };
    let informer = match Client::named(who)? {
        Client::Ours => ours::start,
        Client::KubeRuntime => kube_runtime::start,
        Client::Floor => floor::start,
        _ => bail!("{who} is not written in Rust"),
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let _context = runtime.enter();
    let mut start = Some(Start {
        client: runtime.block_on(connect(server))?,
        form: Form::named(form)?,
        lists: Lists::named(lists)?,
        page_size: page_size.parse()?,
        handler: Handler(changes.iter().map(|count| count.parse()).collect::<Result<_, _>>()?),
    });

    println!("pid {}", std::process::id());
    let mut digest = None;
    for command in std::io::stdin().lines() {
        match command?.as_str() {
            "start" => digest = Some(informer(start.take().context("it has already started")?)),
            "cpu" => println!("cpu {}", cpu_time()?.as_nanos()),
            "settle" => println!("settled"),
            "digest" => println!("digest {}", digest.as_ref().context("it has not started")?()),
            other => bail!("no command is called {other:?}"),
        }
    }
    // Freeing a large store would only lengthen the run, and blur its profile.
    std::process::exit(0)
}

/// Takes a URL, or the path of a kubeconfig.
async fn connect(server: &str) -> Result<kube::Client> {
    let config = if server.starts_with("http://") {
        Config::new(server.parse()?)
    } else {
        let kubeconfig = Kubeconfig::read_from(server)?;
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?
    };
    Ok(config.try_into()?)
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// Reads a few fields of each change. It holds how many changes are left in each phase.
struct Handler(VecDeque<usize>);

impl Handler {
    fn handle(&mut self, pod: &impl Viewed) {
        black_box(pod.view());
        self.count();
    }

    fn count(&mut self) {
        let left = self.0.front_mut().expect("no change comes after the last phase");
        *left -= 1;
        if *left == 0 {
            self.end_phase();
        }
    }

    fn end_phase(&mut self) {
        self.0.pop_front();
        println!("done");
    }
}

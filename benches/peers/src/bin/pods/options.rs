//! The command line.

use anyhow::{Context, Result, bail, ensure};

use crate::plan::{Client, Cluster, Form, Lists, Named, Phase, SetUp, Size};

pub const USAGE: &str = "\
Usage: cargo run --release -p peers --bin pods -- [OPTIONS]

Takes each client through a first sync, a stream of updates and a relist, and prints a Markdown
report. It fails if a client ends a phase with other Pods than the server. It needs Linux and Go.

  --pods N         Default: 17000. At 170000, whole Pods take kube-runtime 19 GiB
  --updates N      Each is of another Pod. Default: 5000, or one for each Pod if that is fewer
  --rollouts N     Replaces every Pod this many times, instead of the updates
  --cluster NAME   mixed, or random for Pods that have nothing in common. Default: mixed
  --clients LIST   Any of deltafifo, kube-runtime, client-go-json, client-go-protobuf and floor
                   (which only receives and compresses, always streams, and skips a real server)
  --forms LIST     Any of whole, trimmed (without managedFields), slim, packed and unpacking
                   (packed, with a handler that unpacks each Pod)
  --lists LIST     Any of paged and streamed. Each of these three lists is all by default
  --until PHASE    The last phase to run: sync, updates or relist. Default: relist
  --page-size N    For the two Rust clients. Default: 500
  --rounds N       Default: 1
  --under COMMAND  Runs each client under a command, such as 'perf record -g -o perf.data'
  --real-server    Starts kube-apiserver and etcd from PATH on loopback, creates the Pods there,
                   and measures a paged first sync. Needs `--features tls`. Default: 3000 Pods
  -h, --help       Print this
";

pub struct Options {
    pub size: Size,
    pub clients: Vec<Client>,
    pub forms: Vec<Form>,
    lists: Vec<Lists>,
    until: Phase,
    pub page_size: u32,
    pub rounds: usize,
    pub under: Vec<String>,
    pub real_server: bool,
}

impl Options {
    /// `None` asks for help.
    pub fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Option<Self>> {
        let (mut pods, mut updates, mut page_size, mut rounds) = (None, None, 500, 1);
        let (mut clients, mut forms, mut lists) = (Client::all(), Form::all(), Lists::all());
        let (mut until, mut under, mut real_server) = (Phase::Relist, Vec::new(), false);
        let (mut rollouts, mut cluster) = (0, Cluster::Mixed);
        while let Some(flag) = arguments.next() {
            let mut value = || arguments.next().with_context(|| format!("{flag} needs a value"));
            let number = |text: String| {
                let number = text.parse().ok().filter(|&number: &usize| number > 0);
                number.with_context(|| format!("{flag} needs a number above zero"))
            };
            match flag.as_str() {
                "--pods" => pods = Some(number(value()?)?),
                "--updates" => updates = Some(number(value()?)?),
                "--rollouts" => rollouts = number(value()?)?,
                "--cluster" => cluster = Cluster::named(&value()?)?,
                "--clients" => clients = chosen(&value()?)?,
                "--forms" => forms = chosen(&value()?)?,
                "--lists" => lists = chosen(&value()?)?,
                "--until" => until = Phase::named(&value()?)?,
                "--page-size" => page_size = number(value()?)?.try_into()?,
                "--rounds" => rounds = number(value()?)?,
                "--under" => under = value()?.split_whitespace().map(str::to_owned).collect(),
                "--real-server" => real_server = true,
                "-h" | "--help" => return Ok(None),
                _ => bail!("unknown option {flag}; try --help"),
            }
        }
        if real_server {
            ensure!(cfg!(feature = "tls"), "--real-server needs `--features tls`");
            // Whether the server can stream a list depends on the version of etcd.
            (until, lists) = (Phase::Sync, vec![Lists::Paged]);
            clients.retain(|&client| client != Client::Floor);
        }
        let pods = pods.unwrap_or(if real_server { 3_000 } else { 17_000 });
        let size = Size { pods, updates: updates.unwrap_or(pods.min(5_000)), rollouts, cluster };
        ensure!(size.changed() > 0, "--pods needs at least 100, so that 1% is a Pod");
        ensure!(size.updates <= pods, "--updates cannot be more than --pods");
        ensure!(page_size > 1, "--page-size needs at least 2: the server takes 1 for a probe");
        Ok(Some(Self { size, clients, forms, lists, until, page_size, rounds, under, real_server }))
    }

    /// Those that are compared with each other run back to back.
    pub fn set_ups(&self) -> Vec<SetUp> {
        let mut set_ups = Vec::new();
        for &form in &self.forms {
            for &lists in &self.lists {
                let clients = self.clients.iter().filter(|&&client| form.is_offered_by(client));
                set_ups.extend(clients.map(|&client| SetUp { client, form, lists }));
            }
        }
        set_ups
    }

    pub fn phases(&self) -> impl Iterator<Item = Phase> {
        Phase::all().into_iter().filter(|&phase| phase <= self.until)
    }
}

/// The choices that a list names, each once and in their usual order.
fn chosen<T: Named>(list: &str) -> Result<Vec<T>> {
    let named = list.split(',').map(T::named).collect::<Result<Vec<_>>>()?;
    Ok(T::all().into_iter().filter(|choice| named.contains(choice)).collect())
}

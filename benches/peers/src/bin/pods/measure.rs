//! Takes one fresh client through the phases.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::options::Options;
use crate::plan::{Client, Named, Phase, SetUp};
use crate::process::Process;
use crate::server::Server;

/// What a client does this soon after its handler's last call, such as freeing old objects, still
/// counts towards the CPU time and the peak of the phase.
const AFTERMATH: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    Wall,
    Cpu,
    Peak,
    Settled,
}

impl Named for Figure {
    const NAMES: &[(Self, &str)] = &[
        (Self::Wall, "wall, ms"),
        (Self::Cpu, "CPU, ms"),
        (Self::Peak, "peak RSS, MiB"),
        (Self::Settled, "settled RSS, MiB"),
    ];
}

pub fn run(
    program: &Path,
    set_up: SetUp,
    server: &mut Server,
    options: &Options,
) -> Result<Vec<(Phase, Figure, f64)>> {
    server.rewind()?;
    let mut client = Process::spawn(&mut command(program, set_up, &server.address, options))?;
    // Under another command, the client is not the child itself.
    let proc = Path::new("/proc").join(client.expect("pid")?);
    let mut figures = Vec::new();
    for phase in options.phases() {
        // This sets the peak, VmHWM, back to the present RSS.
        fs::write(proc.join("clear_refs"), "5").context("could not reset the peak RSS")?;
        let cpu_before = client.ask("cpu")?;
        let began = server.begin(phase)?;
        if phase == Phase::Sync {
            client.tell("start")?;
        }
        client.expect("done")?;
        let mut record = |figure, value| figures.push((phase, figure, value));
        record(Figure::Wall, began.elapsed().as_secs_f64() * 1e3);
        thread::sleep(AFTERMATH);
        record(Figure::Cpu, (client.ask("cpu")? - cpu_before) as f64 / 1e6);
        record(Figure::Peak, mebibytes(&proc, "VmHWM:")?);
        client.tell("settle")?;
        client.expect("settled")?;
        record(Figure::Settled, mebibytes(&proc, "VmRSS:")?);
        ensure!(
            client.ask("digest")? == server.digest(phase, set_up.form),
            "after the {}, it has other Pods than the server",
            phase.name()
        );
    }
    Ok(figures)
}

fn command(program: &Path, set_up: SetUp, address: &str, options: &Options) -> Command {
    let mut words = options.under.iter().map(OsStr::new).chain([program.as_os_str()]);
    let mut command = Command::new(words.next().expect("there is the program"));
    command.args(words).arg("client");
    match set_up.client {
        Client::GoJson => command.arg("json"),
        Client::GoProtobuf => command.arg("protobuf"),
        rust => command.args([rust.name(), &options.page_size.to_string()]),
    };
    command.args([set_up.form.name(), set_up.lists.name(), address]);
    command.args(options.phases().map(|phase| options.size.changes(phase).to_string()));
    command
}

fn mebibytes(proc: &Path, field: &str) -> Result<f64> {
    let status = fs::read_to_string(proc.join("status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("the process has no {field}"))?.trim().parse::<f64>()? / 1024.)
}

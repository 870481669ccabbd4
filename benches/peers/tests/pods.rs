//! Runs the end-to-end benchmark at a tiny size. It fails if a client's Pods are not the server's.

use std::process::{Command, Output};
use std::thread;

fn pods(arguments: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_pods")).args(arguments.split(' ')).output().unwrap()
}

/// How many set-ups got through `phase`.
fn finished(phase: &str, arguments: &str) -> usize {
    let output = pods(&format!("--pods 100 --page-size 30 --until {phase} {arguments}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report = String::from_utf8(output.stdout).unwrap();
    report.lines().filter(|line| line.split(" | ").nth(1) == Some(phase)).count()
}

#[test]
fn every_client_ends_each_phase_with_the_servers_pods() {
    assert_eq!(finished("sync", "--forms whole,trimmed"), 4 * 2 * 2);
    assert_eq!(finished("updates", "--forms packed,unpacking --rollouts 2"), 4 * 2);
    assert_eq!(finished("sync", "--forms packed --cluster random --lists paged"), 3);
    // A relist is mostly the wait after the 410, so these overlap.
    thread::scope(|scope| {
        for client in ["deltafifo", "kube-runtime", "client-go-json", "client-go-protobuf"] {
            let arguments = format!("--forms slim --clients {client}");
            scope.spawn(move || assert_eq!(finished("relist", &arguments), 2));
        }
        assert_eq!(finished("relist", "--forms packed --clients floor --lists streamed"), 1);
    });
}

#[test]
fn a_mistake_on_the_command_line_is_an_error_that_names_it() {
    for (arguments, named) in [
        ("--forms thin", "thin"),
        ("--pods 99", "--pods"),
        ("--pods 100 --updates 101", "--updates"),
        ("--rounds 0", "--rounds"),
        ("--until", "--until"),
    ] {
        let output = pods(arguments);
        assert!(!output.status.success(), "{arguments}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(named), "{arguments}");
    }
}

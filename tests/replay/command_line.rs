//! Help, bad arguments and files that cannot be read.

use crate::support::run;

#[test]
fn help_goes_to_stdout() {
    for flag in ["-h", "--help"] {
        assert!(run(&[flag], "").clean().stdout.contains("Usage: replay [FILE|-] [--mode"));
    }
}

#[test]
fn a_bad_argument_is_named_with_status_2() {
    for (args, message) in [
        (&["--fast"][..], "unknown option `--fast`"),
        (&["--json=yes"], "unknown option `--json=yes`"),
        (&["--mode"], "--mode needs a value: history|coalesce|ordered"),
        (&["--drain", "never"], "--drain takes each|end, not `never`"),
        (&["--mode=\x1b[2J"], r"--mode takes history|coalesce|ordered, not `\u001b[2J`"),
        (&["a.json", "b.json"], "expected one FILE, but got 2"),
    ] {
        let run = run(args, "");
        assert_eq!((run.status, &*run.stdout), (2, ""));
        assert_eq!(run.stderr, format!("replay: {message}; see --help\n"));
    }
}

#[test]
fn a_missing_file_or_a_directory_is_named_with_status_1() {
    for path in ["no-such=file.json", "tests"] {
        let run = run(&[path], "");
        assert_eq!((run.status, &*run.stdout), (1, ""));
        assert!(run.stderr.starts_with(&format!("replay: cannot read {path}: ")), "{run:?}");
    }
}

//! A child that takes commands and gives answers, a line at a time.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

/// Far longer than the slowest phase takes. An informer that cannot sync retries for ever.
const PATIENCE: Duration = Duration::from_secs(600);

/// The child must end when its standard input does, so that it cannot outlive this program.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        for name in ["GOGC", "GOMEMLIMIT", "GOMAXPROCS", "HTTPS_PROXY", "https_proxy"] {
            command.env_remove(name);
        }
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.with_context(|| format!("could not run {command:?}"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Ok(Self { child, lines })
    }

    pub fn tell(&mut self, command: &str) -> Result<()> {
        let input = self.child.stdin.as_mut().expect("it is piped");
        input.write_all(format!("{command}\n").as_bytes()).context("the program has ended")
    }

    /// Waits for the next line, which must start with `word`, and returns the rest of it.
    pub fn expect(&mut self, word: &str) -> Result<String> {
        let line =
            self.lines.recv_timeout(PATIENCE).with_context(|| format!("no {word:?} came"))?;
        let rest = line.strip_prefix(word).with_context(|| format!("{line:?} is no {word:?}"))?;
        Ok(rest.trim().to_owned())
    }

    /// Asks for a number, which comes after the question's own word.
    pub fn ask(&mut self, question: &str) -> Result<u64> {
        self.tell(question)?;
        Ok(self.expect(question)?.parse()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This closes standard input first.
        let _ = self.child.wait();
    }
}

//! An example that runs as a process of its own.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Scratch, until};

pub struct Program {
    child: Child,
    home: Scratch,
}

impl Program {
    /// With an empty environment and home, it can find no cluster but that of `kubeconfig`.
    pub fn run(program: &str, kubeconfig: &Path, args: &[&str]) -> Self {
        let home = Scratch::new();
        let file = |name| File::create(home.path().join(name)).unwrap();
        let mut command = Command::new(program);
        command.args(args).env_clear().env("HOME", home.path()).env("KUBECONFIG", kubeconfig);
        let child = command.stdout(file("out")).stderr(file("err")).spawn().unwrap();
        Self { child, home }
    }

    pub async fn prints(&self, part: &str) -> String {
        let output = || (self.read("out"), self.read("err"));
        until(part, output, |(out, _)| out.contains(part)).await.0
    }

    pub async fn logs(&self, part: &str) {
        until(part, || self.log(), |log| log.contains(part)).await;
    }

    /// Returns the status line and the body of one of its manager's pages.
    pub async fn get(&self, path: &str) -> (String, String) {
        let address = || {
            let said = self.log() + &self.output();
            Some(said.split_once("listening on ")?.1.split_whitespace().next()?.to_owned())
        };
        let address = until("it listens", address, Option::is_some).await.unwrap();
        let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.lines().next().unwrap().replace("HTTP/1.1 ", ""), body.to_owned())
    }

    pub fn output(&self) -> String {
        self.read("out")
    }

    pub fn log(&self) -> String {
        self.read("err")
    }

    #[allow(dead_code, reason = "only the benchmark asks")]
    pub fn resident_kib(&self) -> usize {
        let ps =
            Command::new("ps").args(["-o", "rss=", "-p", &self.child.id().to_string()]).output();
        String::from_utf8(ps.unwrap().stdout).unwrap().trim().parse().unwrap()
    }

    #[allow(dead_code, reason = "only the benchmark asks")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("bash").args(["-c", &kill]).status().unwrap().success());
    }

    pub async fn succeeds(mut self) -> String {
        self.exits_with(0).await;
        self.read("out")
    }

    pub async fn fails_with(mut self, part: &str) {
        self.exits_with(1).await;
        let complaint = self.read("err");
        assert!(complaint.contains(part), "{complaint}");
    }

    pub async fn exits_with(&mut self, code: i32) {
        let status = until("it exits", || self.child.try_wait().unwrap(), Option::is_some).await;
        assert_eq!(status.unwrap().code(), Some(code), "{}", self.log());
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.home.path().join(name)).unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

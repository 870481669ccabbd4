//! Starts, breaks and stops the servers, through the `local-apiserver` script.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};

use super::eventually;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/local-apiserver");

#[derive(Clone, Copy, Debug)]
pub enum Server {
    Api,
    Etcd,
}

#[derive(Clone, Copy)]
pub enum User {
    Admin,
    /// Has no permissions until a test grants some.
    Guest,
}

/// Its methods block, which holds up only the test itself: spawned tasks have their own threads.
pub struct Cluster {
    port: u16,
    flags: &'static str,
    progress_interval: &'static str,
    /// Stops the servers when its stdin ends, and so even if this process is killed.
    guard: Child,
    dir: Scratch,
    _turn: File,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// A server that streams lists. Its watch cache does so only over etcd 3.4.31, 3.5.13 or later,
    /// and the suite also runs on older ones.
    pub async fn start_streaming() -> Self {
        Self::start_with("--feature-gates=WatchList=true --watch-cache=false").await
    }

    /// A server whose watch cache learns etcd's revision every five seconds, as kubeadm sets one
    /// up. On an etcd that is too old for the server to ask it, only then does a quiet watch reach
    /// the current version.
    pub async fn start_reporting_progress() -> Self {
        Self::launch("", "5s").await
    }

    pub async fn start_with(flags: &'static str) -> Self {
        Self::launch(flags, "10m").await
    }

    async fn launch(flags: &'static str, progress_interval: &'static str) -> Self {
        // One cluster at a time, across threads and processes.
        let turn = File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/cluster.lock")).unwrap();
        turn.lock().unwrap();
        let dir = Scratch::new();
        let mut guard = Command::new(SCRIPT);
        // In a group of its own, it outlives a Ctrl-C.
        guard.arg("guard").arg(dir.path()).stdin(Stdio::piped()).process_group(0);
        let guard = guard.spawn().expect("the script needs bash");
        let cluster = Self { port: free_port(), flags, progress_interval, guard, dir, _turn: turn };
        cluster.script(&["up"]);

        let namespaces = Api::<Namespace>::all(cluster.admin().await);
        eventually("the default namespace exists", async || namespaces.get("default").await).await;
        cluster
    }

    pub fn kubeconfig(&self, user: User) -> PathBuf {
        self.dir.path().join(match user {
            User::Admin => "admin.kubeconfig",
            User::Guest => "guest.kubeconfig",
        })
    }

    pub async fn config(&self, user: User) -> Config {
        let file = Kubeconfig::read_from(self.kubeconfig(user)).unwrap();
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        config
    }

    /// A client with kube's default settings.
    pub async fn client(&self, user: User) -> Client {
        self.config(user).await.try_into().unwrap()
    }

    pub async fn admin(&self) -> Client {
        self.client(User::Admin).await
    }

    /// Those of the default namespace, which starts with none.
    pub async fn config_maps(&self) -> Api<ConfigMap> {
        Api::default_namespaced(self.admin().await)
    }

    /// The sum of a counter's series whose labels contain `part`.
    pub async fn metric(&self, name: &str, part: &str) -> usize {
        let request = http::Request::get("/metrics").body(Vec::new()).unwrap();
        let text = self.admin().await.request_text(request).await.unwrap();
        let series = text.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let series = series.filter(|(labels, _)| labels.starts_with('{') && labels.contains(part));
        series.map(|(_, value)| value.parse::<f64>().unwrap() as usize).sum()
    }

    /// Starts kube-controller-manager's garbage collector and namespace controller. They notice a later CRD
    /// only after 30 seconds.
    pub fn start_controllers(&self) {
        self.script(&["start", "controllers"]);
    }

    pub fn kill(&self, server: Server) {
        self.script(&["stop", server.name()]);
    }

    pub fn revive(&self, server: Server) {
        self.script(&["start", server.name()]);
    }

    pub fn pause(&self, server: Server) {
        self.script(&["pause", server.name()]);
    }

    pub fn resume(&self, server: Server) {
        self.script(&["resume", server.name()]);
    }

    pub fn back_up_etcd(&self) {
        self.script(&["backup"]);
    }

    /// Restarts the API server too, as a real restore must.
    pub fn restore_etcd(&self) {
        self.script(&["restore"]);
    }

    fn script(&self, args: &[&str]) {
        let mut script = Command::new(SCRIPT);
        script.arg(args[0]).arg(self.dir.path()).args(&args[1..]);
        script.env("PORT", self.port.to_string()).env("API_FLAGS", self.flags);
        script.env("PROGRESS_INTERVAL", self.progress_interval);
        let output = script.output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "local-apiserver {args:?} failed:\n{complaint}");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        drop(self.guard.stdin.take());
        let _ = self.guard.wait();
    }
}

impl Server {
    fn name(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::Etcd => "etcd",
        }
    }
}

/// The first of three free ports. They lie below the range that the system hands to outgoing
/// connections, so that none is taken while its server is down.
fn free_port() -> u16 {
    let first = 20_000 + u16::try_from(process::id() % 3000).unwrap() * 3;
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    (first..32_000).step_by(3).find(|&port| (port..port + 3).all(is_free)).expect("no free ports")
}

/// A temporary directory.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        loop {
            let number = COUNT.fetch_add(1, Ordering::Relaxed);
            let path = std::env::temp_dir().join(format!("deltafifo-{}-{number}", process::id()));
            match fs::DirBuilder::new().mode(0o700).create(&path) {
                Ok(()) => return Self(path),
                Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::AlreadyExists),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

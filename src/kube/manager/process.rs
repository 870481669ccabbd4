//! The metrics that Prometheus's own clients give for a process.

/// Returns the name, the help text and the value of each.
#[cfg(target_os = "linux")]
pub(super) fn metrics() -> impl Iterator<Item = (&'static str, &'static str, f64)> {
    let now = metrics_process::collector::collect();
    let whole = [
        ("process_open_fds", "Open file descriptors.", now.open_fds),
        (
            "process_max_fds",
            "The limit on open file descriptors, or 0 if there is none.",
            now.max_fds,
        ),
        ("process_resident_memory_bytes", "Resident memory.", now.resident_memory_bytes),
        ("process_virtual_memory_bytes", "Virtual memory.", now.virtual_memory_bytes),
        (
            "process_virtual_memory_max_bytes",
            "The limit on virtual memory, or 0 if there is none.",
            now.virtual_memory_max_bytes,
        ),
        (
            "process_start_time_seconds",
            "When the process started, since 1970.",
            now.start_time_seconds,
        ),
        ("process_threads", "Threads of the operating system.", now.threads),
    ];
    let cpu = ("process_cpu_seconds_total", "User and system CPU time.", now.cpu_seconds_total);
    let all = whole.into_iter().map(|(name, help, value)| (name, help, value.map(|it| it as f64)));
    all.chain([cpu]).filter_map(|(name, help, value)| Some((name, help, value?)))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn metrics() -> impl Iterator<Item = (&'static str, &'static str, f64)> {
    std::iter::empty()
}

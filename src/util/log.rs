//! Events for the `tracing` feature. They name keys and errors, never objects.

/// Logs an event. Call it with no lock held, because a `tracing` subscriber is user code.
macro_rules! log {
    ($level:ident, $name:expr, $($message:tt)+) => {{
        #[cfg(feature = "tracing")]
        $crate::util::unwind::contain(|| {
            let name: &str = &$name;
            tracing::event!(tracing::Level::$level, name, $($message)+);
        });
        #[cfg(not(feature = "tracing"))]
        let _ = || drop((&$name, format!($($message)+)));
    }};
}

pub(crate) use log;

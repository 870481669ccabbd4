//! Events for the `tracing` feature. They name keys and errors, never objects.

/// Call it with no lock held: a subscriber is user code.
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

//! Compares the library with a naive model of its design, on seeded random operations.
//!
//! A failure prints its seed and the shortest run that still fails. `MODEL_SCALE=100` runs a
//! hundred times as many seeds. The fuzz targets share `reference` and `compare`.

mod bad_day_runs;
mod compare;
mod controller_runs;
mod reference;
mod regressions;
mod seeded;
mod store_runs;
mod work_runs;

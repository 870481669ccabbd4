//! Checks a replica against its reference, while shards come and go and objects are recreated.
#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    // The model is private to the crate unless cargo-fuzz builds it.
    #[cfg(fuzzing)]
    deltafifo::controller::model::compare(script);
    #[cfg(not(fuzzing))]
    unreachable!("run {script:?} through cargo-fuzz");
});

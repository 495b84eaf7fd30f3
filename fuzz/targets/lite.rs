//! The whole of `convert`, from a corpus of TensorFlow Lite files.
#![no_main]

use unmoor_fuzz::{convert, crash_on_our_panics};

libfuzzer_sys::fuzz_target!(init: crash_on_our_panics(), |input: &[u8]| convert(input));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    unmoor_fuzz::mutate(data, size, max_size, seed)
});

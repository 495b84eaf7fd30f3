//! The whole of `convert`, from a corpus of TensorFlow graphs.
#![no_main]

libfuzzer_sys::fuzz_target!(init: unmoor_fuzz::crash_on_our_panics(), |input: &[u8]| unmoor_fuzz::convert(input));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    unmoor_fuzz::mutate(data, size, max_size, seed)
});

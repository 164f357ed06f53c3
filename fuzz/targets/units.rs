//! Drives [`pitchin_fuzz::units`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pitchin_fuzz::units(bytes);
});

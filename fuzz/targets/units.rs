//! Drives [`pitchin_fuzz::units`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("units"), |bytes: &[u8]| {
    pitchin_fuzz::units(bytes);
});

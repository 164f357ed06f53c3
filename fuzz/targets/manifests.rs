//! Drives [`pitchin_fuzz::manifests`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("manifests"), |bytes: &[u8]| {
    pitchin_fuzz::manifests(bytes);
});

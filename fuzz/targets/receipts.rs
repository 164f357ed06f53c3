//! Drives [`pitchin_fuzz::receipts`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pitchin_fuzz::receipts(bytes);
});

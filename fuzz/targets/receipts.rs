//! Drives [`pitchin_fuzz::receipts`].
#![no_main]

libfuzzer_sys::fuzz_target!(init: pitchin_fuzz::sow("receipts"), |bytes: &[u8]| {
    pitchin_fuzz::receipts(bytes);
});

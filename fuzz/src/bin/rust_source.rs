#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| terrarium_fuzz::rust_source(data));

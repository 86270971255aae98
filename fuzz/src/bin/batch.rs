#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| spendgate_fuzz::batch::check(input));

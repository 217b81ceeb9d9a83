//! Whatever bytes the store holds, reading them gives a value or a miss, and never a panic.
//!
//! From the root of the checkout, with `cargo-fuzz` installed:
//!
//! ```sh
//! mkdir -p fuzz/corpus/decode_entry
//! RUSTC_BOOTSTRAP=1 cargo fuzz run --sanitizer none decode_entry \
//!     fuzz/corpus/decode_entry fuzz/seeds -- -max_total_time=60
//! ```
//!
//! New inputs go to the first directory. The seeds are entries as a server held them.

#![no_main]

use cached_runtime::testing::decode_entry;

libfuzzer_sys::fuzz_target!(|record: &[u8]| {
    let as_stored = decode_entry(record, false);
    // Almost no mutation has a valid checksum, so only this call reaches the codecs with one.
    let resealed = decode_entry(record, true);

    if as_stored.is_some() {
        assert_eq!(as_stored, resealed, "resealing changed an entry that was valid");
    }
});

//! What a release has stored must open in every later one, so the bytes are fixed here.

use cached_runtime::testing::decode_entry;
use cached_runtime::{Cache, cache, key};
use proptest::prelude::*;
use test_servers::redis::Commands;

use crate::support::{Answer, Db, Found, seeded};

const TAG_VERSION: &[u8; 16] = b"version-16-bytes";

#[cache(key = "v1:stored:<id>", ttl = 1h, tag = "stored", skip(db))]
async fn stored(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

/// An entry of format 1, written out by hand from `docs/architecture.md`.
fn entry(flags: u8, payload: &[u8]) -> Vec<u8> {
    let body = [
        &[flags][..],
        &[0x01, 0x90, 0, 0, 0, 0], // loaded in 2024
        &[0x04, 0, 0, 0, 0, 0],    // fresh for 139 years
        &[0; 6],                   // no grace
        &[0, 0, 0, 1],             // a load of 1 µs
        &[0, 0, 0, 1],             // one tag
        TAG_VERSION,
        b"\0\0\0\x0d!tag:{stored}",
        payload,
    ]
    .concat();
    sealed(&body)
}

/// An entry of format 2, with a deadline and one dependency.
fn extended_entry(extensions: u8) -> Vec<u8> {
    let body = [
        &[128][..],
        &[0x01, 0x90, 0, 0, 0, 0, 0x04, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1],
        &[extensions],
        &[0x06, 0, 0, 0, 0, 0], // the deadline
        &[0, 0, 0, 1],          // one dependency
        &[0, 0, 0, 2],          // two versions
        TAG_VERSION,
        b"\0\0\0\x0d!tag:{stored}",
        TAG_VERSION,
        b"\0\0\0\x13!version:{v1:inner}",
        MSGPACK,
    ];
    sealed(&body.concat())
}

fn sealed(body: &[u8]) -> Vec<u8> {
    let checksum = xxhash_rust::xxh3::xxh3_64(body).to_be_bytes();
    [&[0xCA, 1][..], b"a-fence-16-bytes", &[0; 16], &checksum, body].concat()
}

const MSGPACK: &[u8] = b"\x83\xa2id\x01\xa5group\x01\xa7version\x09";
const JSON: &[u8] = br#"{"id":1,"group":1,"version":9}"#;

/// A zstd frame that claims `size` bytes, and has one block with the bytes as they are.
fn zstd(size: u64, bytes: &[u8]) -> Vec<u8> {
    let block = (bytes.len() as u32) << 3 | 1;
    [&[0x28, 0xB5, 0x2F, 0xFD, 0xE0][..], &size.to_le_bytes(), &block.to_le_bytes()[..3], bytes]
        .concat()
}

on_stores! { [server]
    async fn format_1_opens(backend, db) {
        let mut connection = backend.servers()[0].connection();
        let () = connection.set("!tag:{stored}", TAG_VERSION).unwrap();
        for record in [entry(0, MSGPACK), entry(4, JSON), entry(8, &[1, 1, 9]), entry(32, &zstd(MSGPACK.len() as u64, MSGPACK))] {
            let () = connection.set("v1:stored:1", record).unwrap();
            assert_eq!(stored(db, 1).await.version(), 9);
        }
        let () = connection.set("v1:stored:1", entry(1, &[])).unwrap();
        assert_eq!((stored(db, 1).await, db.loads()), (Ok(None), 0));
    }

    async fn format_2_opens(backend, db) {
        let mut connection = backend.servers()[0].connection();
        let () = connection.set("!tag:{stored}", TAG_VERSION).unwrap();
        let () = connection.set("!version:{v1:inner}", TAG_VERSION).unwrap();
        let () = connection.set("v1:stored:1", extended_entry(3)).unwrap();
        assert_eq!(stored(db, 1).await.version(), 9);
        Cache::current().invalidate(key!("v1:inner")).await;
        assert_eq!(stored(db, 1).await.version(), 0);
    }

    async fn the_shape_of_a_type_never_changes(backend, db) {
        stored(db, 1).await.version();
        let record: Vec<u8> = backend.servers()[0].connection().get("v1:stored:1").unwrap();
        // The byte of extensions, and the shape.
        assert_eq!(record[65..74], [4, 149, 163, 252, 47, 244, 254, 224, 24]);
    }

    async fn a_newer_format_is_a_miss_and_can_be_invalidated(backend, db) {
        let mut connection = backend.servers()[0].connection();
        let () = connection.set("!tag:{stored}", TAG_VERSION).unwrap();
        let mut newer = entry(0, MSGPACK);
        newer[1] = 2;
        for record in [newer.clone(), entry(128, MSGPACK), entry(7 << 2, MSGPACK), entry(3, MSGPACK), extended_entry(3 | 128)] {
            let () = connection.set("v1:stored:1", record).unwrap();
            assert_eq!(stored(db, 1).await.version(), 0);
        }
        let () = connection.set("v1:stored:1", newer).unwrap();
        Cache::current().invalidate(key!("v1:stored:1")).await;
        assert_eq!(connection.exists("v1:stored:1"), Ok(false));
    }
}

#[test]
fn claimed_sizes_and_depths_are_not_believed() {
    assert!(decode_entry(&entry(0, MSGPACK), false).is_some());
    assert_eq!(decode_entry(&entry(32, &zstd(1 << 50, MSGPACK)), false), None);
    assert_eq!(decode_entry(&entry(0, b"\xdd\xff\xff\xff\xff"), false), None);
    assert_eq!(decode_entry(&entry(0, &[0x91; 100_000]), false), None);
    assert_eq!(decode_entry(&entry(0, &[0x81, 0xa1, b'a'].repeat(100_000)), false), None);
}

proptest! {
    #![proptest_config(seeded(5000))]

    #[test]
    fn a_damaged_body_is_never_read(index in 34..entry(0, MSGPACK).len(), flip in 1..=255_u8, is_cut: bool) {
        let mut record = entry(0, MSGPACK);
        if is_cut { record.truncate(index) } else { record[index] ^= flip }
        prop_assert_eq!(decode_entry(&record, false), None);
    }

    #[test]
    fn damage_under_a_right_checksum_gives_json_or_nothing(
        flags in prop::sample::select(vec![0, 32, 64]),
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
    ) {
        let mut record = if flags == 32 { entry(32, &zstd(MSGPACK.len() as u64, MSGPACK)) } else { entry(flags, MSGPACK) };
        for (index, byte) in edits {
            // Not the flags, which could turn the payload into JSON that is passed on unread.
            *index.get_mut(&mut record[43..]) = byte;
        }
        prop_assert!(decode_entry(&record, true).is_none_or(|json| serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok()));
    }
}

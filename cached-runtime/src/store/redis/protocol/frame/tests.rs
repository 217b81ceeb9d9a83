use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use redis_protocol::resp2::encode::encode;
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};

use super::{Decoder, Frame, Refusal};
use crate::store::redis::protocol::error::RedisError;

fn decode(pieces: std::slice::Chunks<'_, u8>) -> Result<Vec<Frame>, RedisError> {
    let mut decoder = Decoder::default();
    for piece in pieces {
        decoder.received.extend_from_slice(piece);
        decoder.decode()?;
    }
    Ok(decoder.replies.into())
}

/// Bytes that look like the protocol's own.
fn marks(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(proptest::sample::select(&b"*$:-+019\r\n\xff"[..]), 0..most)
}

fn item() -> impl Strategy<Value = OwnedFrame> {
    prop_oneof![
        Just(OwnedFrame::Null),
        Just(OwnedFrame::SimpleString(b"OK".into())),
        any::<i32>().prop_map(|number| OwnedFrame::Integer(number.into())),
        marks(40).prop_map(OwnedFrame::BulkString),
        "[A-Z]+ [a-z*]*".prop_map(OwnedFrame::Error),
    ]
}

fn expected(sent: OwnedFrame) -> Frame {
    match sent {
        OwnedFrame::Null => Frame::Nil,
        OwnedFrame::SimpleString(_) => Frame::Okay,
        OwnedFrame::Integer(number) => Frame::Number(number),
        OwnedFrame::BulkString(bytes) => Frame::Bytes(bytes.into()),
        OwnedFrame::Error(text) => Frame::Error(Refusal(text)),
        OwnedFrame::Array(items) => Frame::List(items.into_iter().map(expected).collect()),
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn replies_come_out_whole_however_the_bytes_arrive(
        replies in vec(item().prop_recursive(3, 24, 12, |inner| vec(inner, 0..12).prop_map(OwnedFrame::Array)), 0..8),
        piece in 1..64_usize,
    ) {
        let mut bytes = vec![0; replies.iter().map(|reply| reply.encode_len(false)).sum()];
        let mut len = 0;
        for reply in &replies {
            len += encode(&mut bytes[len..], reply, false).unwrap();
        }
        let replies = replies.into_iter().map(expected).collect();
        prop_assert_eq!(decode(bytes[..len].chunks(piece)), Ok(replies));
    }

    #[test]
    fn garbage_is_judged_alike_however_it_arrives(bytes in marks(24)) {
        prop_assert_eq!(decode(bytes.chunks(1)), decode(bytes.chunks(24)));
    }
}

#[test]
fn what_no_command_asks_for_is_foreign() {
    for bytes in
        ["HTTP/1.1 400 Bad Request\r\n", &"*1\r\n".repeat(9), "*-2\r\n", "$-2\r\n", "*x\r\n"]
    {
        assert_eq!(decode(bytes.as_bytes().chunks(64)), Err(RedisError::FOREIGN), "{bytes:?}");
    }
}

#[test]
fn a_claimed_length_allocates_nothing_of_its_size() {
    for bytes in ["*9223372036854775807\r\n:1\r\n", "$9223372036854775807\r\nab"] {
        assert_eq!(decode(bytes.as_bytes().chunks(64)), Ok(Vec::new()));
    }
}

#[test]
fn the_kinds_of_resp3_come_out_as_their_nearest() {
    let bytes = ">2\r\n+a\r\n_\r\n%2\r\n$4\r\nrole\r\n+master\r\n+id\r\n~1\r\n,1.5\r\n=11\r\ntxt:a:1\nb:2\r\n";
    let Ok([push, map, text]) = <[Frame; 3]>::try_from(decode(bytes.as_bytes().chunks(3)).unwrap())
    else {
        panic!("three frames were sent")
    };
    assert_eq!(push, Frame::Push(vec![Frame::Bytes("a".into()), Frame::Nil]));
    assert_eq!(map.field("role").and_then(Frame::text), Some("master"));
    assert_eq!(map.field("id").map(Frame::items), Some(&[Frame::Bytes("1.5".into())][..]));
    assert_eq!(["a", "b", "c"].map(|name| text.line(name)), [Some("1"), Some("2"), None]);
}

//! A server's replies, as slices of the bytes that were received.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::str::FromStr;

use bytes::{Buf, Bytes, BytesMut};
use redis_protocol::resp2::decode::decode_range;
use redis_protocol::resp2::types::RangeFrame;

use super::error::RedisError;
use crate::store::op::CHUNK;

/// No reply that we ask for has lists deeper than this.
const DEEPEST: usize = 8;

/// One reply, in RESP2 or RESP3.
#[derive(Debug, PartialEq)]
pub(crate) enum Frame {
    Nil,
    Okay,
    Number(i64),
    Bytes(Bytes),
    Error(Refusal),
    /// Also a set, or a map with each key before its value.
    List(Vec<Frame>),
    Push(Vec<Frame>),
}

impl Frame {
    pub fn granted(self) -> Result<Self, RedisError> {
        match self {
            Self::Error(error) => Err(error.redis_error()),
            granted => Ok(granted),
        }
    }

    pub fn text(&self) -> Option<&str> {
        let Self::Bytes(bytes) = self else { return None };
        str::from_utf8(bytes).ok()
    }

    /// Some commands give their numbers as text.
    pub fn number<T: TryFrom<i64> + FromStr>(&self) -> Option<T> {
        match self {
            Self::Number(number) => (*number).try_into().ok(),
            _ => self.text()?.parse().ok(),
        }
    }

    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) | Self::Push(items) => items,
            _ => &[],
        }
    }

    /// Of a map.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let mut pairs = self.items().as_chunks().0.iter();
        pairs.find(|[key, _]| key.text() == Some(name)).map(|[_, value]| value)
    }

    /// Of a text such as that of `INFO`, with a name and a colon at the start of each line.
    pub fn line(&self, name: &str) -> Option<&str> {
        let Self::Bytes(bytes) = self else { return None };
        let mut lines = bytes.split(|byte| *byte == b'\n');
        let value =
            lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
        str::from_utf8(value).ok().map(str::trim)
    }
}

/// A server's error: a code, a space and a message, which may quote a key.
#[derive(Debug, PartialEq)]
pub(crate) struct Refusal(String);

impl Refusal {
    pub fn parts(&self) -> (&str, &str) {
        // Kvrocks puts words of its own in front of some codes.
        let error = self.0.strip_prefix("ERR Invalid argument: ").unwrap_or(&self.0);
        error.split_once(' ').unwrap_or((error, ""))
    }

    pub fn redis_error(&self) -> RedisError {
        let (code, message) = self.parts();
        RedisError::in_message(code, message)
    }
}

#[derive(Default)]
pub(crate) struct Decoder {
    pub received: BytesMut,
    /// The lists that have begun, from the outside in.
    lists: Vec<OpenList>,
    pub replies: VecDeque<Frame>,
}

struct OpenList {
    items: Vec<Frame>,
    len: usize,
    is_push: bool,
}

impl Decoder {
    /// Goes through a list item by item. Given a whole one, the parser would start over each time
    /// that more of it arrives, so it is shown the list's header as a number. RESP3's other kinds
    /// of item are shown to it as the kinds of RESP2 that are written alike.
    pub fn decode(&mut self) -> Result<(), RedisError> {
        while let Some(&mark) = self.received.first() {
            self.received[0] = match mark {
                b'*' | b'%' | b'~' | b'>' => b':',
                b'_' | b',' | b'#' | b'(' => b'+',
                b'=' => b'$',
                _ => mark,
            };
            let parsed = decode_range(&self.received).map_err(|_| RedisError::FOREIGN)?;
            self.received[0] = mark;
            let Some((frame, len)) = parsed else { break };
            let (range, frame) = match (mark, frame) {
                (b'_', _) => (None, Frame::Nil),
                // It begins with its format, such as `txt:`.
                (b'=', RangeFrame::BulkString((start, end))) => {
                    (Some(end.min(start + 4)..end), Frame::Nil)
                }
                (_, RangeFrame::SimpleString((start, end)))
                    if &self.received[start..end] == b"OK" =>
                {
                    (None, Frame::Okay)
                }
                (
                    _,
                    RangeFrame::BulkString((start, end)) | RangeFrame::SimpleString((start, end)),
                ) => (Some(start..end), Frame::Nil),
                (_, RangeFrame::Error((start, end))) => {
                    let text = String::from_utf8_lossy(&self.received[start..end]).into_owned();
                    (None, Frame::Error(Refusal(text)))
                }
                (_, RangeFrame::Integer(number)) => (None, Frame::Number(number)),
                _ => (None, Frame::Nil),
            };
            match (range, frame) {
                (Some(range), _) => {
                    self.received.advance(range.start);
                    let bytes = self.received.split_to(range.len());
                    self.received.advance(len - range.end);
                    self.add(Frame::Bytes(bytes.freeze()));
                }
                (None, frame) => {
                    self.received.advance(len);
                    match frame {
                        Frame::Number(count) if mark != b':' => self.open(mark, count)?,
                        _ => self.add(frame),
                    }
                }
            }
        }
        Ok(())
    }

    fn open(&mut self, mark: u8, count: i64) -> Result<(), RedisError> {
        let len =
            usize::try_from(count).map(|count| count.saturating_mul(1 + usize::from(mark == b'%')));
        match len {
            Ok(0) => self.add(Frame::List(Vec::new())),
            Ok(len) if self.lists.len() < DEEPEST => {
                let items = Vec::with_capacity(len.min(CHUNK));
                self.lists.push(OpenList { items, len, is_push: mark == b'>' });
            }
            Err(_) if count == -1 => self.add(Frame::Nil),
            _ => return Err(RedisError::FOREIGN),
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, mut frame: Frame) {
        while let Some(list) = self.lists.last_mut() {
            list.items.push(frame);
            let Some(list) = self.lists.pop_if(|list| list.items.len() == list.len) else { return };
            frame = if list.is_push { Frame::Push(list.items) } else { Frame::List(list.items) };
        }
        self.replies.push_back(frame);
    }
}

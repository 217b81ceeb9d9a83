//! The formats of stored values.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::summary;

/// The format of stored values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// MessagePack with named fields: compact, fast, and safe when a struct changes.
    #[default]
    Msgpack = 0,
    /// JSON, which people can read in `redis-cli`.
    Json = 1,
    /// bincode 2. It is the smallest, and has no `flatten`, `untagged` or `skip_serializing_if`.
    #[cfg(feature = "bincode")]
    Bincode = 2,
}

/// How a payload was made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Packing {
    pub codec: Codec,
    pub compressed: bool,
}

impl Codec {
    /// Whether it goes by the order of fields, and not by their names.
    pub(crate) fn is_positional(self) -> bool {
        !matches!(self, Self::Msgpack | Self::Json)
    }

    pub(crate) fn from_number(number: u8) -> Option<Self> {
        match number {
            0 => Some(Self::Msgpack),
            1 => Some(Self::Json),
            #[cfg(feature = "bincode")]
            2 => Some(Self::Bincode),
            _ => None,
        }
    }

    /// Takes no longer than it does to write `limit` bytes.
    pub(super) fn write_up_to(self, limit: usize, value: &impl Serialize) -> Option<Vec<u8>> {
        let mut out = Limited { bytes: Vec::with_capacity(256), limit };
        match self {
            Self::Msgpack => {
                // Both ends claim to be human-readable, because serde's buffering for tagged and
                // flattened types always does.
                let serializer = rmp_serde::Serializer::new(&mut out);
                value.serialize(&mut serializer.with_struct_map().with_human_readable()).ok()?;
            }
            Self::Json => serde_json::to_writer(&mut out, value).ok()?,
            #[cfg(feature = "bincode")]
            Self::Bincode => {
                bincode::serde::encode_into_std_write(value, &mut out, bincode_config()).ok()?;
            }
        }
        Some(out.bytes)
    }

    pub(crate) fn read<V: DeserializeOwned>(self, bytes: &[u8]) -> Option<V> {
        match self {
            Self::Msgpack => V::deserialize(&mut msgpack_reader(bytes)).ok(),
            Self::Json => serde_json::from_slice(bytes).ok(),
            #[cfg(feature = "bincode")]
            Self::Bincode => bincode::serde::decode_from_slice(bytes, bincode_config())
                .ok()
                .and_then(|(value, used)| (used == bytes.len()).then_some(value)),
        }
    }

    /// `None` where the format does not describe itself, or JSON has no form for the value.
    pub(crate) fn to_json(self, bytes: &[u8]) -> Option<String> {
        match self {
            Self::Msgpack => {
                let mut reader = msgpack_reader(bytes);
                serde_json::to_string(&serde_transcode::Transcoder::new(&mut reader)).ok()
            }
            Self::Json => String::from_utf8(bytes.to_vec()).ok(),
            #[cfg(feature = "bincode")]
            Self::Bincode => None,
        }
    }
}

/// One writer for both uses, so that each value's serializer is compiled once.
struct Limited {
    bytes: Vec<u8>,
    limit: usize,
}

impl io::Write for Limited {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::WriteZero.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

type MsgpackReader<'a> = rmp_serde::Deserializer<
    rmp_serde::decode::ReadRefReader<'a, [u8]>,
    rmp_serde::config::HumanReadableConfig<rmp_serde::config::DefaultConfig>,
>;

pub(super) fn msgpack_reader(bytes: &[u8]) -> MsgpackReader<'_> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    reader.set_max_depth(summary::DEEPEST + 2);
    reader
}

/// The limit bounds what a length read from the wrong place can allocate.
#[cfg(feature = "bincode")]
fn bincode_config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<{ 1 << 30 }>()
}

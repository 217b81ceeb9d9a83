//! Cache-aside by hand on the `redis` crate: the floor for one round trip.

use redis::AsyncCommands;

use super::{TTL, leak};
use crate::harness::{Bench, Call};
use crate::source::{Record, load};

/// A `GET`, and the same MessagePack as ours.
pub fn get_and_decode(bench: &Bench) -> impl Call + use<> {
    let client = redis::Client::open(bench.worker.url.as_str()).expect("a server's URL");
    let connection = bench.block_on(client.get_multiplexed_async_connection());
    let connection = leak(connection.expect("connect to the server"));
    move |id: u64| async move {
        let (mut connection, key) = (connection.clone(), format!("v1:bare:{id}"));
        let stored: Option<Vec<u8>> = connection.get(&key).await.expect("a read");
        if let Some(bytes) = stored {
            return rmp_serde::from_slice::<Record>(&bytes).expect("a record");
        }
        let record = load(id);
        let bytes = rmp_serde::to_vec_named(&record).expect("a record encodes");
        let () = connection.set_ex(&key, bytes, TTL.as_secs()).await.expect("a fill");
        record
    }
}

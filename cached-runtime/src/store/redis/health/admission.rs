//! Whether a server can keep the promises.

use std::net::SocketAddr;

use super::probe::Probe;
use crate::clock::Clock;
use crate::store::Sharding;
use crate::store::redis::connection::common::Common;
use crate::store::redis::connection::control::Control;
use crate::store::redis::connection::socket::{Connection, run_id_in};
use crate::store::redis::connection::status::{Identity, Status};
use crate::store::redis::connection::transport::with_deadline;
use crate::store::redis::protocol::error::{RedisError, Severity};
use crate::store::redis::protocol::frame::Frame;

/// By a field of `INFO`. No probe could be sure to catch them out.
const UNSAFE_PRODUCTS: [(&str, &str); 2] = [
    (
        "upstash_version",
        "it is Upstash, which reads from replicas that lag, so it would serve invalidated values",
    ),
    (
        "garnet_version",
        "it is Garnet, whose scripts are not always atomic, so a slow load could store an invalidated value",
    ),
];

/// Why a server is not used as it is.
pub(crate) enum AdmissionError {
    RedisError(RedisError),
    /// It was taken for a server of its own.
    IsClusterNode,
}

impl From<RedisError> for AdmissionError {
    fn from(redis_error: RedisError) -> Self {
        Self::RedisError(redis_error)
    }
}

/// Checks the server's role, and reads its clock.
pub(crate) async fn heartbeat(
    common: &Common,
    node: &Status,
    control: &Control,
) -> Result<(), AdmissionError> {
    let asked = Clock::system().now();
    let (hello, time) = (control.ask(&["HELLO", "3"]), control.ask(&["TIME"]));
    // A Sentinel has no `TIME`, and that is not what its user has to be told.
    let (hello, time) = (hello.await?, time.await);
    let field = |name| hello.field(name).and_then(Frame::text);
    match (field("mode"), field("role")) {
        (Some("sentinel"), _) => {
            return Err(RedisError::new(
                "it is a Sentinel: use redis+sentinel://host:port/service",
                Severity::Setting,
            )
            .into());
        }
        (Some("cluster"), _) if !common.is_cluster() => return Err(AdmissionError::IsClusterNode),
        (_, None | Some("master" | "primary")) => {}
        _ => return Err(RedisError::new("it is a replica", Severity::Broken).into()),
    }
    let time: Vec<i64> = time?.items().iter().filter_map(Frame::number).collect();
    let [seconds, micros] = time[..] else { return Err(RedisError::FOREIGN.into()) };
    node.set_clock(seconds.saturating_mul(1_000_000).saturating_add(micros), asked);
    Ok(())
}

/// Everything that is checked before a server is used. `socket` is where `control` leads.
pub(crate) async fn verify_server(
    common: &Common,
    node: &Status,
    control: &Control,
    socket: Option<SocketAddr>,
) -> Result<(Identity, Sharding), AdmissionError> {
    let pattern = format!("{}!probe:*", common.namespace);
    let questions = async {
        let (info, scan) = (
            control.ask(&["INFO", "server"]),
            control.ask(&["SCAN", "0", "MATCH", &pattern, "COUNT", "1"]),
        );
        Ok((heartbeat(common, node, control).await, info.await, scan.await))
    };
    let (answers, opened) = tokio::join!(
        with_deadline(common.get_control_timeout(), questions),
        Connection::open(common, &node.address, socket, true)
    );
    let (role, info, scan) = answers?;
    let info = info.ok();
    let is_it = |field: &str| info.as_ref().is_some_and(|info| info.line(field).is_some());
    if let Some((_, cause)) = UNSAFE_PRODUCTS.iter().find(|(field, _)| is_it(field)) {
        return Err(RedisError::new(*cause, Severity::Setting).into());
    }
    role?;
    scan.map_err(RedisError::of_probe)?;
    let (connection, other_run_id) = opened?;
    let sharding =
        with_deadline(common.get_control_timeout(), Probe::new(common, node, connection).run())
            .await?;
    let run_id = match sharding {
        Sharding::Cluster if !common.is_cluster() => return Err(AdmissionError::IsClusterNode),
        // It would be that of one shard.
        Sharding::Hidden => None,
        _ if other_run_id != info.as_ref().and_then(run_id_in) => {
            return Err(RedisError::REPLACED.into());
        }
        _ => other_run_id,
    };
    Ok((Identity { socket, run_id }, sharding))
}

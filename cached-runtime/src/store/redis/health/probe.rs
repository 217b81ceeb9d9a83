//! Proves that a server runs each kind of job, and that its deletes delete, on records of its own.
//!
//! That also shows whether a script may span slots. All the steps share one round trip.

use std::sync::Weak;

use crate::entry::Millis;
use crate::key::Name;
use crate::random;
use crate::store::layout::{FilterShape, IdHash, PendingCommit};
use crate::store::redis::batch::commands::Commands;
use crate::store::redis::connection::common::Common;
use crate::store::redis::connection::socket::Connection;
use crate::store::redis::connection::status::Status;
use crate::store::redis::protocol::error::{RedisError, Severity};
use crate::store::redis::protocol::request::{
    Flags, JobResult, Request, Resend, Resender, Submission,
};
use crate::store::redis::protocol::slots::hash_tag_of;
use crate::store::{Answer, Claim, Intent, Job, Op, Sharding};

/// So many that they are not all on one shard by chance.
const RECORDS: usize = 12;
const TTL: Millis = 60_000;

/// What came of some jobs that were sent together.
struct Outcome {
    results: Vec<JobResult>,
    redis_error: Option<RedisError>,
}

pub(crate) struct Probe<'a> {
    common: &'a Common,
    node: &'a Status,
    connection: Connection,
    prefix: String,
}

impl<'a> Probe<'a> {
    pub fn new(common: &'a Common, node: &'a Status, connection: Connection) -> Self {
        let own_slot = common.is_cluster().then(|| node.owned.load().first()).flatten();
        let hash_tag =
            own_slot.map(|slot| format!("{{{}}}", hash_tag_of(slot))).unwrap_or_default();
        let prefix = format!("{}!probe:{hash_tag}{:x}:", common.namespace, random::nonce());
        Self { common, node, connection, prefix }
    }

    pub fn name(&self, part: impl std::fmt::Display) -> Name {
        format!("{}{part}", self.prefix).into()
    }

    /// Returns how the server is sharded. Its clock has to be known.
    pub async fn run(mut self) -> Result<Sharding, RedisError> {
        let is_cluster = self.common.is_cluster();
        let (apart, together) = if is_cluster {
            (Sharding::Cluster, Sharding::Cluster)
        } else {
            (Sharding::Hidden, Sharding::None)
        };
        let names: Vec<Name> =
            (0..if is_cluster { 1 } else { RECORDS }).map(|number| self.name(number)).collect();
        let each =
            |op: &dyn Fn(&Name) -> Op| names.iter().map(|name| (name.clone(), op(name))).collect();
        let until = self.node.now() + TTL;
        let read = |_: &Name| Op::Read;
        let remove = |name: &Name| {
            let version = if name.contains('{') {
                format!("{name}:version")
            } else {
                format!("{}!probe:{{{name}}}", self.common.namespace)
            };
            Op::Remove { version: Some(version.into()) }
        };
        let mut steps = Vec::from([
            (each(&|_| Op::Put { record: vec![0], until }), apart),
            (each(&read), apart),
            (each(&remove), together),
            (each(&read), apart),
            (each(&remove), apart),
            (each(&read), apart),
        ]);
        steps.extend(self.other_kinds().map(|jobs| (jobs, apart)));
        let mut outcomes = self.send(steps).await?;
        let [puts, written, joint_removals, left, removals, left_at_last, ..] = &mut outcomes[..]
        else {
            unreachable!("each step has an outcome")
        };
        let is_atomic = joint_removals.redis_error.take().is_none()
            && puts.results.iter().all(is_done)
            && left.results.iter().all(|result| is_present(result) == Some(false));
        let after = |first: &Outcome, reads: &Outcome, presence| {
            first
                .results
                .iter()
                .zip(&reads.results)
                .any(|(first, read)| is_done(first) && is_present(read) == Some(presence))
        };
        let is_lagging = after(puts, written, false) || after(removals, left_at_last, true);
        let is_redirected =
            puts.results.iter().any(|result| matches!(result, JobResult::Again(Resend::Moved(_))));

        let mut worst = None;
        outcomes
            .into_iter()
            .filter_map(|outcome| outcome.redis_error)
            .for_each(|redis_error| redis_error.note_in(&mut worst));
        match worst {
            _ if is_redirected && !is_cluster => Ok(Sharding::Cluster),
            Some(redis_error) if redis_error.severity > Severity::Full => {
                Err(redis_error.of_probe())
            }
            _ if is_lagging => Err(RedisError::new(
                "a read did not show the write before it, so it would serve invalidated values: have it read from its primary",
                Severity::Broken,
            )),
            _ => Ok(if is_atomic { together } else { apart }),
        }
    }

    /// Removes a record as a writer does, which the listeners should hear of.
    pub async fn announce(mut self, name: Name) -> Result<(), RedisError> {
        self.send(vec![(vec![(name, Op::Remove { version: None })], self.common.sharding())])
            .await
            .map(drop)
    }

    /// Between them they use every command but two that only follow a wait or a whole rebuild.
    fn other_kinds(&self) -> [Vec<Job>; 4] {
        let [entry, log, pending_commit, filter, set] =
            ["entry", "log", "doubt", "filter", "set"].map(|part| self.name(part));
        let nonce = random::nonce();
        let claim = |intent, ttl| {
            let claim = Claim {
                owner: nonce,
                lease: TTL,
                ttl,
                seen: None,
                expects_nothing: false,
                intent,
                waits: false,
            };
            (entry.clone(), Op::Claim(claim))
        };
        let shape = FilterShape { bits: 8, probes: 1 };
        [
            vec![
                claim(Intent::Load, TTL),
                (log.clone(), Op::MarkLog { nonce }),
                (set.clone(), Op::AddMember { member: entry.clone(), ttl: TTL }),
                (filter.clone(), Op::ResetFilter { nonce, shape, ttl: TTL }),
            ],
            vec![
                claim(Intent::Renew, 2 * TTL),
                (entry.clone(), Op::Measure),
                (set.clone(), Op::Members),
                (set.clone(), Op::TakeMembers),
                (set.clone(), Op::Detach { to: set.clone() }),
                (log.clone(), Op::AppendLog { hash: 0 }),
                (pending_commit.clone(), Op::extend_marker(PendingCommit::LATE_COMMIT)),
                (filter.clone(), Op::InsertId(IdHash(0, 0))),
            ],
            vec![(entry.clone(), Op::Purge { version: None }), (entry.clone(), Op::Read)],
            [entry, log, pending_commit, filter].map(|name| (name, Op::Discard)).into(),
        ]
    }

    /// Each step is made into commands as if the server had that sharding.
    async fn send(&mut self, steps: Vec<(Vec<Job>, Sharding)>) -> Result<Vec<Outcome>, RedisError> {
        let (nobody, mut sent): (Weak<dyn Resender>, _) = (Weak::<!>::new(), Vec::new());
        for (jobs, sharding) in steps {
            // `EVALSHA` is tried once, and it is no matter if that answers `NOSCRIPT`.
            let lacks_script = !matches!(jobs[0].1, Op::Purge { .. });
            let flags = Flags { lacks_script, ..Flags::default() };
            let (request, _) = Request::new(Submission { resender: &nobody, jobs, flags });
            sent.push(Commands::plan(
                vec![request],
                &mut self.connection,
                self.common,
                self.node,
                sharding,
            ));
        }
        self.connection.wait_for(sent.iter().map(Commands::count).sum()).await?;
        let outcome = |mut commands: Commands| {
            let redis_error = commands.settle(self.connection.replies(), self.node);
            Outcome { results: commands.into_results(), redis_error }
        };
        Ok(sent.into_iter().map(outcome).collect())
    }
}

fn is_done(result: &JobResult) -> bool {
    matches!(result, JobResult::Done(answer) if *answer != Answer::NotAtomic)
}

/// `None` if the read was not answered, as while its slot migrates.
fn is_present(read: &JobResult) -> Option<bool> {
    let JobResult::Done(Answer::Record(bytes, _)) = read else { return None };
    Some(!bytes.is_empty())
}

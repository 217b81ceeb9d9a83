//! The requests that were waiting together, as few commands, and the replies handed back.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::entry::{HEAD_LEN, Head, Millis};
use crate::key::{KeySpace, Name};
use crate::random;
use crate::store::Sharding;
use crate::store::op::{Answer, CHUNK, Job, Op};
use crate::store::redis::connection::common::Common;
use crate::store::redis::connection::socket::Connection;
use crate::store::redis::connection::status::Status;
use crate::store::redis::protocol::command::Command;
use crate::store::redis::protocol::error::{RedisError, Severity};
use crate::store::redis::protocol::frame::{Frame, Refusal};
use crate::store::redis::protocol::location::Address;
use crate::store::redis::protocol::request::{JobResult, Request, Resend};
use crate::store::redis::protocol::scripts::{Script, add_arguments, add_header};

/// A script blocks the server, and takes some microseconds for each key.
const KEYS_PER_SCRIPT: usize = 250;
/// What a key costs the server, as bytes on the wire.
const KEY_WEIGHT: usize = 128;

/// Reads can share a command, and so can the jobs of one script. The kinds go out in this order,
/// which is what puts an [`Op::ReadAfter`] behind the job before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Plain,
    /// A claim as a plain `SET NX`. Its token has nothing from the server, which is safe because
    /// these bytes are never sent twice: every attempt draws a new one.
    SetNx,
    Script(Script),
    Read,
}

#[derive(Clone, Copy, PartialEq)]
struct JobLocation {
    kind: Kind,
    request: usize,
    job: usize,
}

pub(crate) struct Commands {
    requests: Vec<Request>,
    /// Every job, in the order of the commands.
    job_locations: SmallVec<JobLocation, 2>,
    /// A job that is not sent, and the equal one whose result it takes.
    duplicates: Vec<(JobLocation, JobLocation)>,
    /// What each `SET NX` answers if it succeeds.
    claimed: VecDeque<Answer>,
    /// How many jobs each command has. `ASKING` and `AUTH` have none.
    sizes: SmallVec<usize, 2>,
    pub weight: usize,
}

impl Commands {
    /// Queues the commands on `connection`.
    pub fn plan(
        requests: Vec<Request>,
        connection: &mut Connection,
        common: &Common,
        node: &Status,
        sharding: Sharding,
    ) -> Self {
        let mut job_locations = SmallVec::<JobLocation, 2>::new();
        for (request, Request { jobs, .. }) in requests.iter().enumerate() {
            job_locations.extend(jobs.iter().enumerate().map(|(job, (_, op))| JobLocation {
                kind: Kind::from_op(op),
                request,
                job,
            }));
        }
        job_locations.sort_by_key(|job_location| job_location.kind);
        let duplicates = take_duplicates(
            &mut job_locations,
            &requests,
            &common.root,
            sharding != Sharding::None,
        );

        let (mut sizes, mut claimed, mut weight) = (SmallVec::new(), VecDeque::new(), 0);
        if connection.renew_login(common) {
            sizes.push(0);
        }
        for run in job_locations.chunk_by(|one, other| one.kind == other.kind) {
            let kind = run[0].kind;
            let lacks_script =
                |job_location: &JobLocation| requests[job_location.request].flags.lacks_script;
            let mut has_sent_source = false;
            for chunk in commands(run, kind.most_keys(sharding)) {
                if requests[chunk[0].request].flags.is_asking {
                    connection.queue(|command| _ = command.arg("ASKING"));
                    sizes.push(0);
                }
                let jobs = chunk
                    .iter()
                    .map(|job_location| &requests[job_location.request].jobs[job_location.job]);
                weight += jobs
                    .clone()
                    .map(|(name, op)| name.len() + op.payload_len() + KEY_WEIGHT)
                    .sum::<usize>();
                connection.queue(|command| match kind {
                    Kind::Script(script) => {
                        // Behind an endpoint, each shard has to be sent the source.
                        let sends_source = chunk.iter().any(lacks_script)
                            && (sharding != Sharding::None
                                || !std::mem::replace(&mut has_sent_source, true));
                        weight += if sends_source { script.source().len() } else { 0 };
                        script_command(command, script, sends_source, common, node, jobs);
                    }
                    Kind::Read => {
                        command.arg(if chunk.len() == 1 { "GET" } else { "MGET" });
                        jobs.for_each(|(name, _)| _ = command.arg(&**name));
                    }
                    Kind::SetNx => {
                        jobs.for_each(|job| claimed.extend(set_nx(command, job, node.now())))
                    }
                    Kind::Plain => {
                        jobs.for_each(|job| plain_command(command, job, common, node.now()))
                    }
                });
                sizes.push(chunk.len());
            }
        }
        Self { requests, job_locations, duplicates, claimed, sizes, weight }
    }

    pub fn callers(&self) -> usize {
        callers(&self.requests)
    }

    pub fn has_deletes(&self) -> bool {
        self.job_locations
            .iter()
            .any(|job_location| job_location.kind == Kind::Script(Script::Remove))
    }

    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    /// Notes each job's result, and returns the worst problem. Dropping the commands then responds.
    pub fn settle(
        &mut self,
        replies: impl Iterator<Item = Frame>,
        node: &Status,
    ) -> Option<RedisError> {
        let now = node.now();
        for request in &mut self.requests {
            request.results.resize_with(request.jobs.len(), || JobResult::Failed);
        }
        let (mut job_locations, mut redis_error) = (&self.job_locations[..], None);
        for (size, reply) in self.sizes.iter().zip(replies) {
            let own;
            (own, job_locations) = job_locations.split_at(*size);
            if let (0, Frame::Error(error)) = (size, &reply) {
                error.redis_error().note_in(&mut redis_error);
            }
            let is_list = |job_location: &JobLocation| {
                *size > 1 || matches!(job_location.kind, Kind::Script(_))
            };
            let (mut list, mut whole) = match reply {
                Frame::List(list) if own.first().is_some_and(is_list) => (list.into_iter(), None),
                whole => (Vec::new().into_iter(), Some(whole)),
            };
            for job_location in own {
                let request = &mut self.requests[job_location.request];
                let op = &mut request.jobs[job_location.job].1;
                let claimed =
                    (job_location.kind == Kind::SetNx).then(|| self.claimed.pop_front()).flatten();
                request.results[job_location.job] = match (&whole, claimed, &mut *op) {
                    (Some(Frame::Error(error)), ..) => refusal(op, error, node, &mut redis_error),
                    (Some(Frame::Okay), Some(claimed), _) => JobResult::Done(claimed),
                    (_, Some(_), Op::Claim(claim)) => {
                        claim.expects_nothing = false;
                        JobResult::Again(Resend::Occupied)
                    }
                    _ => whole
                        .take()
                        .or_else(|| list.next())
                        .and_then(|value| answer(op, value, now))
                        .map_or(JobResult::Failed, JobResult::Done),
                };
            }
        }
        for (duplicate, first) in &self.duplicates {
            self.requests[duplicate.request].results[duplicate.job] =
                self.requests[first.request].results[first.job].clone();
        }
        redis_error
    }

    /// Of the first request, once it has been settled.
    pub fn into_results(mut self) -> Vec<JobResult> {
        std::mem::take(&mut self.requests[0].results)
    }
}

pub(crate) fn callers(requests: &[Request]) -> usize {
    requests.iter().map(|request| request.callers).sum()
}

/// Takes out the repeats of a read, since the server would hold a copy of a hot value for each of
/// its readers, and evict to make room. With shards, where it is a command of its own, also takes
/// out the repeats of a group's change.
fn take_duplicates(
    job_locations: &mut SmallVec<JobLocation, 2>,
    requests: &[Request],
    root: &KeySpace,
    is_sharded: bool,
) -> Vec<(JobLocation, JobLocation)> {
    let mut duplicates = Vec::new();
    if job_locations.len() > 2 {
        let (mut firsts, hasher) =
            (HashTable::with_capacity(job_locations.len()), RandomState::default());
        let job =
            |job_location: &JobLocation| &requests[job_location.request].jobs[job_location.job];
        let hash = |job_location: &JobLocation| hasher.hash_one(job(job_location).0.as_bytes());
        job_locations.retain(|job_location| {
            let can_share = job_location.kind == Kind::Read
                || (is_sharded
                    && matches!(job(job_location).1, Op::ChangeGroup { member: Some(_) }));
            if !can_share || requests[job_location.request].flags.is_asking {
                return true;
            }
            let is_same = |first: &JobLocation| {
                let ((name, op), (first_name, first_op)) = (job(job_location), job(first));
                name == first_name
                    && match (op, first_op) {
                        (
                            Op::ChangeGroup { member: Some(one) },
                            Op::ChangeGroup { member: Some(other) },
                        ) => root.have_same_patterns(one, other),
                        _ => first.kind == job_location.kind,
                    }
            };
            let first =
                *firsts.entry(hash(job_location), is_same, hash).or_insert(*job_location).get();
            duplicates.extend((first != *job_location).then_some((*job_location, first)));
            first == *job_location
        });
    }
    duplicates
}

impl Kind {
    fn from_op(op: &Op) -> Self {
        match op {
            Op::Read | Op::ReadAfter => Self::Read,
            Op::Claim(claim) if claim.expects_nothing => Self::SetNx,
            _ => Script::from_op(op).map_or(Self::Plain, Self::Script),
        }
    }

    fn most_keys(self, sharding: Sharding) -> usize {
        match (self, sharding) {
            (Self::Read, Sharding::None | Sharding::Hidden)
            | (Self::Script(Script::Remove), Sharding::None) => CHUNK,
            (Self::Script(Script::Hash), _) => 1,
            (Self::Script(_), Sharding::None) => KEYS_PER_SCRIPT,
            _ => 1,
        }
    }
}

/// Cuts between two requests where it can, so that one's removals stay one step.
fn commands(mut run: &[JobLocation], most_keys: usize) -> impl Iterator<Item = &[JobLocation]> {
    std::iter::from_fn(move || {
        let len = run.get(most_keys).map_or(run.len(), |next| {
            let whole = run[..most_keys]
                .partition_point(|job_location| job_location.request < next.request);
            if whole > 0 { whole } else { most_keys }
        });
        run.split_off(..len).filter(|command| !command.is_empty())
    })
}

fn script_command<'a>(
    command: &mut Command,
    script: Script,
    sends_source: bool,
    common: &Common,
    node: &Status,
    jobs: impl ExactSizeIterator<Item = &'a Job> + Clone,
) {
    let (verb, code) =
        if sends_source { ("EVAL", script.source()) } else { ("EVALSHA", script.digest()) };
    let (mut extra_keys, mut last_member) = (SmallVec::<Name, 8>::new(), None::<&Name>);
    for (_, op) in jobs.clone() {
        match op {
            Op::Remove { version } => extra_keys.extend(version.clone()),
            // The writers that share a script often have the same patterns.
            Op::ChangeGroup { member: Some(member) }
                if last_member.is_none_or(|last| !common.root.have_same_patterns(last, member)) =>
            {
                last_member = Some(member);
                extra_keys.extend(common.root.list_pattern_names(member));
            }
            _ => {}
        }
    }
    command.arg(verb).arg(code).number(jobs.len() + extra_keys.len());
    jobs.clone().for_each(|(name, _)| _ = command.arg(&**name));
    extra_keys.iter().for_each(|name| _ = command.arg(&**name));
    let node_channel = common.node_channel(node).filter(|_| node.is_introduced());
    add_header(&common.channel_prefix, node.now(), node_channel.as_deref().unwrap_or(""), command);
    jobs.for_each(|(_, op)| add_arguments(op, command));
}

fn set_nx(command: &mut Command, (name, op): &Job, now: Millis) -> Option<Answer> {
    let Op::Claim(claim) = op else { return None };
    let fence = random::token();
    let (owner, until) = if claim.lease > 0 { (claim.owner, now + claim.lease) } else { (0, 0) };
    let head = Head { fence, owner, until, ..Head::default() }.encode();
    command.arg("SET").arg(&**name).arg(&head[..]).arg("PX").number(claim.ttl).arg("NX");
    Some(Answer::Record(Bytes::copy_from_slice(&head), now))
}

fn plain_command(command: &mut Command, (name, op): &Job, common: &Common, now: Millis) {
    match op {
        Op::Members => command.arg("ZRANGEBYSCORE").arg(&**name).number(now + 1).arg("+inf"),
        Op::Detach { to } => command.arg("RENAME").arg(&**name).arg(&**to),
        Op::Peek => command.arg("GETRANGE").arg(&**name).number(0).number(HEAD_LEN - 1),
        Op::Measure => command.arg("STRLEN").arg(&**name),
        Op::Discard => command.arg("UNLINK").arg(&**name),
        Op::TakeMembers => command.arg("ZPOPMIN").arg(&**name).number(CHUNK),
        Op::Put { record, until } => {
            command.arg("SET").arg(&**name).arg(&record[..]).arg("PXAT").number(*until)
        }
        _ => command
            .arg("PUBLISH")
            .arg(common.channel(crate::store::redis::connection::common::CHANGED))
            .arg(&**name),
    };
}

/// `None` for a reply that the operation cannot have.
#[inline(always)]
fn answer(op: &Op, reply: Frame, now: Millis) -> Option<Answer> {
    Some(match (op, reply) {
        (Op::Read | Op::ReadAfter, Frame::Nil) => Answer::Record(Bytes::new(), now),
        (Op::Read | Op::ReadAfter | Op::Peek | Op::Claim(_), Frame::Bytes(record)) => {
            Answer::Record(record, now)
        }

        (Op::Members, Frame::List(members)) => {
            Answer::Names(members.iter().filter_map(name_in).collect())
        }
        // Each member is followed by its score.
        (Op::TakeMembers, Frame::List(members)) => {
            Answer::Names(members.iter().step_by(2).filter_map(name_in).collect())
        }
        (Op::Measure, Frame::Number(size)) => Answer::Size(size.try_into().ok()?),
        (_, Frame::Bytes(bytes)) => Answer::Bytes(bytes.to_vec()),
        (_, Frame::Number(number)) => (number != 0).into(),
        (_, Frame::Okay) => Answer::Yes,
        _ => return None,
    })
}

fn name_in(member: &Frame) -> Option<Name> {
    member.text().map(Name::from)
}

fn refusal(
    op: &Op,
    error: &Refusal,
    node: &Status,
    redis_error: &mut Option<RedisError>,
) -> JobResult {
    let (code, details) = error.parts();
    let redirect = |resend: fn(Box<Address>) -> Resend| {
        let target =
            Address::in_redirection(details).map(|target| target.or_host_of(&node.address));
        target.map_or(JobResult::Failed, |target| JobResult::Again(resend(target.into())))
    };
    match (code, op) {
        ("NOSCRIPT", _) => JobResult::Again(Resend::NoScript),
        ("MOVED", _) => redirect(Resend::Moved),
        ("ASK", _) => redirect(Resend::Ask),
        ("WRONGTYPE", Op::Read | Op::ReadAfter | Op::Peek) => {
            JobResult::Done(Answer::Record(Bytes::new(), node.now()))
        }
        ("WRONGTYPE", Op::Measure) => JobResult::Done(Answer::Size(0)),
        ("WRONGTYPE", Op::Members | Op::TakeMembers) => JobResult::Done(Answer::Names(Vec::new())),
        // The slot is migrating, and its two records are not on one node.
        ("TRYAGAIN", Op::Remove { version: Some(_) } | Op::ChangeGroup { member: Some(_) }) => {
            JobResult::Done(Answer::NotAtomic)
        }
        // There is no set, or it is moving. Where channels are denied, no local tier is on.
        ("ERR" | "TRYAGAIN", Op::Detach { .. }) | ("NOPERM" | "ERR", Op::Announce) => {
            JobResult::Done(Answer::No)
        }
        _ => {
            let mut found = error.redis_error();
            let is_delete = matches!(Script::from_op(op), Some(Script::Remove | Script::Purge))
                || matches!(op, Op::Discard);
            // A process that cannot invalidate must not go on filling.
            if is_delete && code != "TRYAGAIN" {
                found = found.of_delete();
            }
            // A user who may not count can still cache.
            if matches!(op, Op::Hash(_)) && found.severity == Severity::Setting {
                found = RedisError::new(
                    "it refuses the commands of counters: grant the user HGET, HSET, HDEL, HINCRBY and HSCAN",
                    Severity::Refusal,
                );
            }
            found.note_in(redis_error);
            JobResult::Failed
        }
    }
}

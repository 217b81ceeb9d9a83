//! Counts whose records the server evicts.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;

use cached_runtime::testing::{Faults, TestConfig};
use cached_runtime::{Batch, Cache, Counter, Delivery};
use futures_util::future::select;

use crate::support::{TestBackend, ms, wait_until};

static CLICKS: Counter<u64> = Counter::new("clicks");

/// A database that skips the batches whose ids it has recorded.
#[derive(Default)]
struct Totals {
    batch_ids: HashSet<String>,
    by_id: BTreeMap<(Vec<String>, u64), i64>,
}

impl Totals {
    fn record(&mut self, batch: Batch<u64>) -> Result<(), &'static str> {
        if self.batch_ids.insert(batch.id) {
            for (id, amount) in batch.counts {
                *self.by_id.entry((batch.tenants.clone(), id)).or_default() += amount;
            }
        }
        Ok(())
    }

    /// Lets each sender restore its counts, and then writes them.
    async fn write_all(&mut self, senders: &[&Cache], flusher: &Cache) {
        for sender in senders {
            flush(sender).await;
        }
        assert!(flusher.scope(CLICKS.write_now(async |batch| self.record(batch))).await);
    }

    #[track_caller]
    fn assert_all_equal(&self, id_count: usize, expected: i64) {
        assert_eq!(self.by_id.len(), id_count);
        assert_eq!(self.by_id.iter().find(|(_, total)| **total != expected), None);
    }
}

async fn flush(cache: &Cache) {
    assert_eq!(cache.flush(ms(30_000)).await, Delivery::Delivered);
}

async fn add_to_each(cache: &Cache, id_count: u64) {
    cache.scope(async { (0..id_count).for_each(|id| CLICKS.add(&id, 1)) }).await;
    flush(cache).await;
}

fn evict_all(backend: &TestBackend) {
    backend.servers().iter().for_each(|server| server.command::<()>(&["FLUSHALL"]));
}

on_stores! { [server cluster]
    async fn each_count_is_written_once_whenever_its_record_is_evicted(backend, _) {
        let (one, other, flusher) = (backend.process(), backend.process(), backend.process());
        let mut totals = Totals::default();
        // Before the round, in each of its three batches, and after it.
        for eviction_step in 0..5 {
            add_to_each(&one, 2500).await;
            add_to_each(&other, 2500).await;
            let mut step = 0;
            let mut advance = || {
                if step == eviction_step {
                    evict_all(backend);
                }
                step += 1;
            };
            advance();
            flusher.scope(CLICKS.write_now(async |batch| { advance(); totals.record(batch) })).await;
            advance();
            totals.write_all(&[&one], &flusher).await;
            // The first sender's restored counts are evicted again, after they were written.
            evict_all(backend);
            totals.write_all(&[&one, &other], &flusher).await;
            totals.assert_all_equal(2500, 2 * (eviction_step + 1));
        }
    }
}

on_stores! { [server]
    async fn rejected_counts_survive_an_eviction(backend, _) {
        let (sender, flusher, mut totals) = (backend.process(), backend.process(), Totals::default());
        for _ in 0..6 {
            add_to_each(&sender, 2).await;
            assert!(!flusher.scope(CLICKS.write_now(async |_| Err("the database is down"))).await);
        }
        flush(&sender).await;
        evict_all(backend);
        totals.write_all(&[&sender], &flusher).await;
        totals.assert_all_equal(2, 6);
    }

    async fn a_flusher_that_does_not_lead_restores_its_rejected_batch(backend, _) {
        let (follower, leader, mut totals) = (backend.process(), backend.process(), Totals::default());
        add_to_each(&Cache::current().partition(7), 1).await;
        assert!(!follower.scope(CLICKS.write_now(async |_| Err("the database is down"))).await);
        flush(&Cache::current()).await;
        evict_all(backend);
        // It takes the lock at once, and its first round is an hour away.
        let idle_leader = leader.scope(CLICKS.write_behind(ms(3_600_000), async |_| Err("unexpected")));
        let scenario = async {
            wait_until("the lock is taken", async || backend.servers()[0].command::<u64>(&["DBSIZE"]) > 0).await;
            let following = follower.scope(CLICKS.write_behind(ms(10), async |_| Err("unexpected")));
            let written = wait_until("the count is written", async || {
                totals.write_all(&[], &leader).await;
                !totals.by_id.is_empty()
            });
            select(pin!(following), pin!(written)).await;
        };
        select(pin!(idle_leader), pin!(scenario)).await;
        totals.assert_all_equal(1, 1);
    }

    async fn a_batch_that_another_flusher_wrote_is_not_offered_again(backend, _) {
        let (first, second, mut totals) = (backend.process(), backend.process(), Totals::default());
        add_to_each(&first, 1).await;
        assert!(!first.scope(CLICKS.write_now(async |_| Err("the database is down"))).await);
        totals.write_all(&[&first], &second).await;
        totals.write_all(&[&first], &first).await;
        evict_all(backend);
        totals.batch_ids.clear();
        totals.write_all(&[&first], &first).await;
        totals.assert_all_equal(1, 1);
    }

    async fn an_idle_sender_restores_its_counts(backend, _) {
        let (flusher, mut totals) = (backend.process(), Totals::default());
        add_to_each(&Cache::current(), 1).await;
        evict_all(backend);
        wait_until("the count is written", async || {
            totals.write_all(&[], &flusher).await;
            !totals.by_id.is_empty()
        })
        .await;
        totals.assert_all_equal(1, 1);
    }

    async fn evictions_beside_lost_and_repeated_commands(backend, _) {
        let (mut totals, mut expected) = (Totals::default(), 0);
        for first_seed in [1, 4, 7, 10] {
            let rigs = [0, 1, 2].map(|offset| {
                TestConfig::with_faults(Faults { seed: first_seed + offset, lose: 0.1, evict: 0.05, ..Faults::default() })
            });
            let [one, other, flusher] = rigs.each_ref().map(|config| backend.create_process_with(config));
            for _ in 0..15 {
                add_to_each(&one, 5).await;
                add_to_each(&other, 5).await;
                flusher.scope(CLICKS.write_now(async |batch| totals.record(batch))).await;
                expected += 2;
            }
            rigs.iter().for_each(TestConfig::stop_faults);
            totals.write_all(&[&one, &other], &flusher).await;
            totals.assert_all_equal(5, expected);
            // The senders see that their counts are drained, before another flusher takes over.
            totals.write_all(&[&one, &other], &flusher).await;
        }
    }

    async fn a_full_lfu_server_loses_no_count_of_a_thousand_tenants(backend, _) {
        let (server, cache, mut totals) = (backend.servers()[0], Cache::current(), Totals::default());
        server.command::<()>(&["CONFIG", "SET", "maxmemory", "8mb"]);
        server.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lfu"]);
        let count_records = || server.keys().iter().filter(|key| key.starts_with("!counts:")).count();
        for tenant in 0..1000 {
            cache.partition(tenant).scope(async { CLICKS.add(&1, 1) }).await;
        }
        flush(&cache).await;
        let (filler, mut filler_count) = ("x".repeat(4000), 0);
        while count_records() == 1000 {
            for _ in 0..200 {
                filler_count += 1;
                let key = format!("filler:{filler_count}");
                server.command::<()>(&["SET", &key, &filler]);
                // A filler that is read is evicted later than a record that is idle.
                server.command::<()>(&["EVAL", "for _ = 1, 200 do redis.call('STRLEN', KEYS[1]) end", "1", &key]);
            }
        }
        wait_until("all counts are written", async || {
            CLICKS.write_now(async |batch| totals.record(batch)).await;
            totals.by_id.len() == 1000
        })
        .await;
        totals.assert_all_equal(1000, 1);
        assert_eq!(cache.stats().await.lost_counts, 0);
    }

    async fn the_counts_and_the_batch_of_format_2_are_written(backend, _) {
        let batch = format!("{}05 1\n", "a".repeat(16));
        let fields = ["=parcels", "3", "=cursor", "0", "=batch", &batch, "b1", "5", "c1", "2", "c2", "7"];
        backend.servers()[0].command::<()>(&[&["HSET", "!counts:clicks"][..], &fields].concat());
        let (cache, mut totals) = (Cache::current(), Totals::default());
        assert_eq!(CLICKS.pending(&1).await, 7);
        totals.write_all(&[], &cache).await;
        totals.assert_all_equal(2, 7);
        assert!(totals.batch_ids.contains(&"61".repeat(16)));
        assert_eq!(CLICKS.pending(&1).await, 0);
    }
}

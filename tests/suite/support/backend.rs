//! A store, and the caches that stand for processes on it.

use std::sync::OnceLock;
use std::time::Duration;

use cached_runtime::testing::TestConfig;
use cached_runtime::{Builder, Cache, Credentials, propagate};
use test_servers::{Cluster, Proxy, Server, Service, Tokens};
use tokio::task::JoinHandle;

use super::{Db, logs, ms};

pub enum TestBackend {
    Embedded(OnceLock<Cache>),
    Server(Box<Server>),
    Cluster(Box<Cluster>),
    /// A server behind the stand-in for a service, and the tokens to log in with.
    Hosted(Box<Server>, Proxy, Option<Tokens>),
}

/// Has the default deadlines, and ignores the environment.
pub fn builder(url: &str) -> Builder {
    logs::start();
    Cache::builder().url(url).namespace("")
}

/// With deadlines that a loaded test machine does not reach.
pub fn connect(url: &str) -> Cache {
    builder_with_long_timeouts(url).build().unwrap()
}

/// For a test with tenants, which would otherwise mark the caches of all other tests.
pub fn isolated(url: &str, namespace: &str) -> Cache {
    TestConfig::default().build(builder_with_long_timeouts(url).namespace(namespace)).unwrap()
}

fn builder_with_long_timeouts(url: &str) -> Builder {
    builder(url).timeout(Duration::from_secs(20)).connect_timeout(Duration::from_secs(20))
}

/// A task in the caller's scope.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(propagate(future))
}

impl TestBackend {
    pub fn embedded() -> Self {
        Self::Embedded(OnceLock::new())
    }

    pub fn server() -> Self {
        Self::Server(Server::start().into())
    }

    pub fn cluster() -> Self {
        Self::Cluster(Cluster::start(3, 0).into())
    }

    pub fn hosted(service: Service) -> Self {
        let tokens = if let Service::ExpiringTokens(tokens) = &service {
            Some(tokens.clone())
        } else {
            None
        };
        let server = Server::start();
        let proxy = Proxy::standing_in(server.port(), service);
        Self::Hosted(server.into(), proxy, tokens)
    }

    pub fn one_endpoint() -> Self {
        Self::hosted(Service::OneEndpoint)
    }

    pub fn first_key_routing() -> Self {
        Self::hosted(Service::FirstKeyRouting)
    }

    pub fn serverless() -> Self {
        Self::hosted(Service::Serverless)
    }

    pub fn expiring_tokens() -> Self {
        Self::hosted(Service::ExpiringTokens(Tokens::default()))
    }

    /// Runs the test in the scope of a first process.
    pub fn run(self, test: impl AsyncFnOnce(&Self, &Db)) {
        logs::start();
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().start_paused(self.is_embedded()).build().unwrap();
        runtime.block_on(async { self.process().scope(test(&self, &Db::default())).await });
    }

    /// The limit is exact on the embedded store's paused clock. On a server it has a margin for a
    /// busy machine, which is shorter than a lease, a `wait` or a convoy of loads.
    #[track_caller]
    pub fn assert_took_at_most(&self, started: tokio::time::Instant, limit: Duration) {
        let margin = if self.is_embedded() { Duration::ZERO } else { ms(2000) };
        assert!(started.elapsed() <= limit + margin, "it took {:?}", started.elapsed());
    }

    pub fn is_embedded(&self) -> bool {
        matches!(self, Self::Embedded(_))
    }

    /// A cache that shares nothing but the store with the others.
    pub fn process(&self) -> Cache {
        self.create_process_with(&TestConfig::default())
    }

    pub fn create_process_with(&self, config: &TestConfig) -> Cache {
        match self {
            Self::Embedded(first) => config.sibling(first.get_or_init(Cache::for_test)),
            Self::Hosted(_, proxy, Some(tokens)) => {
                // Renewed all the time, and in no danger of expiring on a loaded machine.
                let (tokens, said, real) = (tokens.clone(), ms(300), ms(60_000));
                let provider = async move || Ok(Credentials::new(tokens.issue(real), said));
                config
                    .build(builder_with_long_timeouts(&proxy.url()).credentials(provider))
                    .unwrap()
            }
            _ => config.build(builder_with_long_timeouts(&self.url())).unwrap(),
        }
    }

    pub fn url(&self) -> String {
        match self {
            Self::Embedded(_) => "memory://".to_owned(),
            Self::Server(server) => server.url(),
            Self::Cluster(cluster) => cluster.url(),
            Self::Hosted(_, proxy, _) => proxy.url(),
        }
    }

    pub fn servers(&self) -> Vec<&Server> {
        match self {
            Self::Embedded(_) => Vec::new(),
            Self::Server(server) | Self::Hosted(server, ..) => vec![server],
            Self::Cluster(cluster) => cluster.primaries(),
        }
    }
}

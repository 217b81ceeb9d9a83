use super::{Address, Deployment, Location, Login};
use crate::store::contract::ServerSettings;

fn parse(url: &str) -> Location {
    Location::parse(url, &ServerSettings::default()).unwrap()
}

fn tcp(host: &str, port: u16) -> Address {
    Address::Tcp(host.into(), port)
}

#[test]
fn untidy_urls_mean_what_clean_ones_do() {
    for url in [
        "redis://cache",
        "REDIS://Cache:6379/",
        "valkey://cache/0/",
        "redis://cache,/?protocol=resp3",
    ] {
        let location = parse(url);
        assert_eq!(
            (location.seeds, location.login),
            (vec![tcp("cache", 6379)], Login::default()),
            "{url}"
        );
    }
    assert_eq!(parse("rediss+cluster://a:1, [::1]:2/").seeds, [tcp("a", 1), tcp("::1", 2)]);
}

#[test]
fn passwords_work_escaped_or_not() {
    for url in ["redis://app:p@ss/w?rd#@cache/3", "redis://app:p%40ss%2Fw%3Frd%23@cache?db=3"] {
        let login = Login {
            username: Some("app".into()),
            password: Some("p@ss/w?rd#".into()),
            database: 3,
        };
        assert_eq!(parse(url).login, login, "{url}");
    }
    assert_eq!(parse("redis://lone@cache").login.password.as_deref(), Some("lone"));
}

#[test]
fn a_sentinel_url_has_a_service_and_a_login_of_its_own() {
    let location = parse("valkeys+sentinel://:data@a,b:1/main/2?sentinel_password=watch");
    assert_eq!(location.deployment, Deployment::Sentinel { service: "main".into() });
    assert_eq!((location.seeds, location.uses_tls), (vec![tcp("a", 26379), tcp("b", 1)], true));
    assert_eq!((location.login.password.as_deref(), location.login.database), (Some("data"), 2));
    assert_eq!(location.sentinel_login.password.as_deref(), Some("watch"));
}

#[test]
fn errors_name_the_cause_and_no_secret() {
    for (url, cause) in [
        (":hunter2@cache:6379", "no scheme"),
        ("reddis://:hunter2@cache", "unknown scheme `reddis`"),
        ("redis://app:hunter2", "bad host or port"),
        ("redis://:hunter2@cache:70000", "bad host or port"),
        ("redis://:hunter2@::1", "bad host or port"),
        ("redis://cache#hunter2", "bad host or port"),
        ("redis://:hunter2@", "no host"),
        ("redis://cache/hunter2", "not a number"),
        ("redis://cache?pasword=hunter2", "unknown parameter `pasword`"),
        ("redis://cache?password=p@hunter2", "`%40`"),
        ("redis://cache?password=p&hunter2=x", "`%26`"),
        ("redis://:hunter2@a,b", "several hosts"),
        ("redis://:hunter2@a?tls_server_name=b", "use rediss://"),
        ("redis+sentinel://:hunter2@a", "no service"),
        ("unix://:hunter2@relative", "no socket"),
    ] {
        let message = Location::parse(url, &ServerSettings::default()).err().unwrap().to_string();
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
}

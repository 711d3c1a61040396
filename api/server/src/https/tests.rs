//! Real TLS on loopback, between machines whose clocks are virtual.

use base64::{Engine, prelude::BASE64_STANDARD};
use coracle_client::{
    Client, Transport, Write,
    join::{self as joining, Token, TokenRecord},
    remote::{Identity, Remote, Trust},
    transport::read_whole,
};
use coracle_clock::{Clock, EARLIEST_DATE, Random, SignedDuration, Timestamp};
use coracle_model::kinds::SECRET;
use coracle_store::Sqlite;
use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider, pki_types::UnixTime, time_provider::TimeProvider};
use serde_json::{Value, json};

use super::*;
use crate::pki::Key;

const NODE: &str = "/api/v1/nodes/a";

fn years(count: i64) -> SignedDuration {
    SignedDuration::from_hours(count * 366 * 24)
}

fn in_year(year: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + years(year - 1970)
}

struct Site {
    api: Api,
    authority: Arc<Authority>,
    names: Arc<Mutex<Vec<String>>>,
    address: std::net::SocketAddr,
}

#[derive(Debug)]
struct Stopped(Timestamp);

impl TimeProvider for Stopped {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(self.0.as_duration().unsigned_abs()))
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "the binary uses it too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().unwrap().clone()
}

impl Site {
    async fn boot_in(year: i64) -> Self {
        let clock = Clock::starting_at(in_year(year)).or_from(EARLIEST_DATE);
        let api = Api::start(Arc::new(Sqlite::inline_in_memory()), clock.clone(), Random::seeded(1)).await.unwrap();
        let (authority, names) = (Arc::new(Authority::generate().unwrap()), Arc::new(Mutex::new(vec!["a".into()])));
        let (listener, own) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), names.clone());
        let tls = Tls::new(provider(), authority.clone(), clock, Box::new(move || own.lock().clone())).unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(api.clone(), listener, tls));
        Self { api, authority, names, address }
    }

    fn remote(&self, identity: Option<Identity>) -> Remote {
        let url = format!("https://{}", self.address).parse().unwrap();
        Remote::new(url, Trust::Pinned(self.authority.fingerprint().unwrap()), identity).unwrap()
    }

    fn own_client(&self) -> Client {
        Client::new(self.api.transport(User::system("test")))
    }

    /// One that lasts a day.
    async fn token(&self) -> Token {
        let token = Token::generate(self.authority.fingerprint().unwrap());
        let secret = token.secret(Some(Duration::from_secs(86_400)), "");
        self.own_client().write(&Write::create_value(&SECRET, TokenRecord::key(&token.id), &secret)).await.unwrap();
        token
    }

    async fn join(&self, name: &str, key: &Key, token: &Token, version: u32) -> Result<Identity, String> {
        let body = json!({"name": name, "publicKey": BASE64_STANDARD.encode(key.public()), "fromALaterRelease": 1});
        let request = http::Request::post(JOIN_PATH).header(protocol::HEADER, version).body(body.to_string().into());
        let client = Client::new(Arc::new(self.remote(None).with_token(&token.bearer()).unwrap()));
        let reply = client.fetch(request.unwrap()).await.map_err(|error| error.to_string())?;
        Ok(identity(key, &reply))
    }

    async fn node(&self, key: &Key) -> Identity {
        self.join("a", key, &self.token().await, protocol::VERSION).await.unwrap()
    }

    /// The certificate that a client such as kubectl accepts, which comes by `name` and believes that it is `date`.
    async fn shown(&self, name: &'static str, date: Timestamp) -> Option<Vec<u8>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.authority.credential().certificate_der().unwrap()).unwrap();
        let builder = ClientConfig::builder_with_details(provider(), Arc::new(Stopped(date)));
        let config = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth()));
        let stream = connector.connect(name.try_into().unwrap(), TcpStream::connect(self.address).await.unwrap());
        Some(stream.await.ok()?.get_ref().1.peer_certificates()?[0].to_vec())
    }
}

fn identity(key: &Key, reply: &[u8]) -> Identity {
    let reply: joining::Reply = serde_json::from_slice(reply).unwrap();
    Identity { certificate: reply.certificate.into(), key: key.to_pem().into() }
}

async fn ask(remote: &Remote, method: &str, path: &str) -> (u16, bytes::Bytes) {
    let request = http::Request::builder().method(method).uri(path).body(Default::default()).unwrap();
    let (head, body) = remote.send(request).await.unwrap().into_parts();
    (head.status.as_u16(), read_whole(body, 1 << 20).await.unwrap())
}

#[tokio::test]
async fn a_node_is_admitted_and_renewed_whatever_the_clock_does_until_it_is_revoked() {
    for (first, then, is_due) in
        [(1970, 2030, true), (2030, 1970, false), (2030, 2033, true), (2030, 2070, true), (2300, 2030, false)]
    {
        let (site, key) = (Site::boot_in(first).await, Key::generate().unwrap());
        let old = site.node(&key).await;
        let connected = site.remote(Some(old.clone()));
        assert_eq!(ask(&connected, "POST", RENEWAL_PATH).await.0, 204, "{first}");
        site.api.clock.step(years(then - first));

        let rebooted = site.remote(Some(old));
        assert_eq!((ask(&connected, "GET", NODE).await.0, ask(&rebooted, "GET", NODE).await.0), (200, 200));
        let (code, reply) = ask(&rebooted, "POST", RENEWAL_PATH).await;
        assert_eq!(code, if is_due { 200 } else { 204 }, "{first} to {then}");
        assert_eq!(ask(&rebooted, "POST", RENEWAL_PATH).await.0, 204, "one connection is renewed once");
        if is_due {
            assert_eq!(ask(&site.remote(Some(identity(&key, &reply))), "POST", RENEWAL_PATH).await.0, 204);
        }

        site.own_client().fetch(http::Request::delete(NODE).body(Default::default()).unwrap()).await.unwrap();
        let expired = site.authority.issue_node("a", key.public(), Timestamp::UNIX_EPOCH).unwrap();
        let revoked = site.remote(Some(Identity { certificate: expired.into(), key: key.to_pem().into() }));
        assert_eq!((ask(&revoked, "GET", NODE).await.0, ask(&revoked, "POST", RENEWAL_PATH).await.0), (401, 401));
    }
}

#[tokio::test]
async fn the_serving_certificate_changes_only_with_the_names_or_when_it_is_due() {
    let site = Site::boot_in(1970).await;
    let first = site.shown("a", in_year(2030)).await.unwrap();
    assert_eq!(site.shown("a", in_year(1970)).await.unwrap(), first);
    assert!(site.shown("a", in_year(2050)).await.is_none() && site.shown("192.0.2.7", in_year(2030)).await.is_none());
    site.api.clock.step(years(80));
    assert!(site.shown("a", in_year(2050)).await.is_some());
    *site.names.lock() = vec!["192.0.2.7".into()];
    assert!(site.shown("192.0.2.7", in_year(2050)).await.is_some() && site.shown("a", in_year(2050)).await.is_none());
}

#[tokio::test]
async fn what_users_hold_expires_and_stays_so_in_1970_but_outlasts_a_wrong_step_forward() {
    let site = Site::boot_in(2030).await;
    let (admin, token) = (site.authority.issue_admin(in_year(2030)).unwrap(), site.token().await);
    let admin = site.remote(Some(Identity { certificate: admin.certificate.into(), key: admin.key.into() }));
    let post = async |path: &str, body: Value| {
        let request = http::Request::post(format!("/api/v1/namespaces/default/serviceaccounts{path}"));
        let request = request.header("content-type", "application/json").body(body.to_string().into());
        serde_json::from_slice::<Value>(&site.own_client().fetch(request.unwrap()).await.unwrap()).unwrap()
    };
    post("", json!({"metadata": {"name": "robot"}})).await;
    let issued = post("/robot/token", json!({"spec": {}})).await;
    let robot = site.remote(None).with_token(issued["status"]["token"].as_str().unwrap()).unwrap();

    let key = Key::generate().unwrap();
    for (step, is_good) in [(20, false), (-80, false), (60, true)] {
        site.api.clock.step(years(step));
        for user in [&admin, &robot] {
            assert_eq!(ask(user, "GET", "/api").await.0, if is_good { 200 } else { 401 }, "{step}");
        }
        assert_eq!(site.join("a", &key, &token, 1).await.is_ok(), is_good, "{step}");
    }
    site.api.clock.step(years(1));
    assert!(site.join("a", &key, &token, 1).await.is_ok(), "a join that was cut short cannot be finished");
    let late = site.token().await;
    site.api.clock.step(years(-1));
    assert!(site.join("b", &key, &late, 1).await.err().unwrap().contains("clock was ahead"));
}

#[tokio::test]
async fn an_agent_two_versions_ahead_is_told_to_upgrade_the_server() {
    let (site, key) = (Site::boot_in(2030).await, Key::generate().unwrap());
    let token = site.token().await;
    let refusal = site.join("a", &key, &token, protocol::VERSION + 2).await.err().unwrap();
    assert!(refusal.ends_with("upgrade coracle on the server"), "{refusal}");
    let node = site.remote(Some(site.join("a", &key, &token, protocol::VERSION + 1).await.unwrap()));
    assert_eq!(ask(&node, "GET", "/coracle/v9/later").await.0 / 100, 4);
    for (ahead, code) in [(2, 426), (1, 200)] {
        let request = http::Request::connect(joining::LINK_TARGET).header(protocol::HEADER, protocol::VERSION + ahead);
        let (user, connection) = (
            User::node("a", &joining::fingerprint(key.public())),
            Arc::new(Strangers::default()).admit(Ipv4Addr::LOCALHOST.into()).await,
        );
        let answer = link::accept(&site.api, Some(&user), &connection, request.body(Body::default()).unwrap()).await;
        assert_eq!(answer.unwrap_or_else(Failure::into_response).status(), code);
    }
}

#[tokio::test]
async fn only_a_servers_certificate_opens_a_link_to_its_nodes_and_it_holds_at_any_date() {
    let site = Site::boot_in(2030).await;
    let (authority, now) = (&site.authority, in_year(2030));
    let remote = |issued: Result<crate::pki::Credential, crate::pki::Error>| {
        let issued = issued.unwrap();
        site.remote(Some(Identity { certificate: issued.certificate.into(), key: issued.key.into() }))
    };
    let refusal = async |remote: &Remote| {
        remote.open_link(site.api.transport(User::default())).await.err().map(|error| error.code())
    };
    assert!(authority.issue_client("coracle:server:b", "coracle:servers", now).is_err());
    for user in [authority.issue_admin(now), authority.issue_client("coracle:server:b", "system:masters", now)] {
        assert_eq!(refusal(&remote(user)).await, Some(Some(403)));
    }
    assert_eq!(refusal(&site.remote(None)).await, Some(Some(401)));

    let peer = remote(authority.issue_peer("b", now));
    site.api.clock.step(years(40));
    assert_eq!(refusal(&peer).await, None);
    assert_eq!(ask(&peer, "GET", "/api/v1/secrets").await.0, 403);
}

//! Limits on traffic, over real HTTP on pipes, so that time can be paused.

use std::{io::Read, sync::Arc, time::Duration};

use bytes::Bytes;
use coracle_client::transport::{Body, full, streamed};
use coracle_clock::{Clock, Instant, Random};
use coracle_server::{
    Api, Settings, User, https,
    pki::{Authority, Key},
};
use coracle_store::Sqlite;
use futures_util::{StreamExt, stream};
use http::{Request, Response, request::Builder};
use http_body_util::BodyExt;
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream},
    task::JoinHandle,
    time::sleep,
};

use crate::harness::*;

const WATCH: &str = "/api/v1/namespaces/default/configmaps?watch=true&timeoutSeconds=3600";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

type Client = http2::SendRequest<Body>;

fn admin(name: &str) -> Option<User> {
    Some(User { name: name.into(), groups: vec!["system:masters".into()], ..User::default() })
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The client's end of a connection, and the task that serves the other.
fn connect(server: &Server, user: Option<User>) -> (DuplexStream, JoinHandle<()>) {
    static AUTHORITY: std::sync::LazyLock<Arc<Authority>> =
        std::sync::LazyLock::new(|| Arc::new(Authority::generate().unwrap()));
    let (near, far) = tokio::io::duplex(16 << 10);
    (near, tokio::spawn(https::serve_stream(server.api.clone(), AUTHORITY.clone(), user, far)))
}

async fn over_http2(server: &Server, user: Option<User>) -> Client {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(32 << 10).initial_connection_window_size(1 << 30);
    let (client, connection) = builder.handshake(TokioIo::new(connect(server, user).0)).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn over_http1(server: &Server, user: Option<User>) -> http1::SendRequest<Body> {
    let (client, connection) = http1::handshake(TokioIo::new(connect(server, user).0)).await.unwrap();
    tokio::spawn(connection);
    client
}

fn to(method: &str, path: &str) -> Builder {
    Request::builder().method(method).uri(format!("https://cluster{path}"))
}

async fn get(client: &Client, path: &str) -> Response<Incoming> {
    client.clone().send_request(to("GET", path).body(full("")).unwrap()).await.unwrap()
}

async fn post(client: &Client, path: &str, body: Value) -> Response<Incoming> {
    client.clone().send_request(to("POST", path).body(full(body.to_string())).unwrap()).await.unwrap()
}

/// A POST whose body never ends.
fn stuck_post(client: &Client, path: &str, length: usize) -> JoinHandle<u16> {
    let start = stream::iter([Ok::<_, std::io::Error>(Bytes::from(vec![b' '; length]))]);
    let sent = client.clone().send_request(to("POST", path).body(streamed(start.chain(stream::pending()))).unwrap());
    tokio::spawn(async { sent.await.unwrap().status().as_u16() })
}

fn assert_busy(response: &Response<Incoming>) {
    assert_eq!((response.status().as_u16(), response.headers()["retry-after"].to_str().unwrap()), (429, "1"));
}

async fn add_maps(server: &Server, count: usize, length: usize) {
    for number in 0..count {
        let map = json!({"metadata": {"name": format!("c{number}")}, "data": {"a": "x".repeat(length)}});
        server.ok("POST", MAPS, map).await;
    }
}

async fn node(server: &Server, name: &str) -> Client {
    server.api.enroll(name, name).await.unwrap();
    over_http2(server, Some(User::node(name, name))).await
}

#[tokio::test(start_paused = true)]
async fn users_run_out_of_watches_and_nodes_and_controllers_do_not() {
    let (server, mut open) = (Server::start().await, Vec::new());
    for (user, share) in [("a", 1536), ("b", 512)] {
        let clients = [over_http2(&server, admin(user)).await, over_http2(&server, admin(user)).await];
        for number in 0..share {
            open.push(get(&clients[number % 2], WATCH).await);
        }
        assert_busy(&get(&clients[0], WATCH).await);
        assert_eq!(get(&clients[0], MAPS).await.status(), 200);
    }
    for name in (0..50).map(|number| format!("n{number}")) {
        let client = node(&server, &name).await;
        for _ in 0..100 {
            open.push(get(&client, &format!("/api/v1/nodes?watch=true&fieldSelector=metadata.name%3D{name}")).await);
        }
    }
    assert!(open.iter().all(|response| response.status() == 200));
    assert_eq!(server.get(&format!("{MAPS}?watch=true&timeoutSeconds=1")).await.code, 200);

    let late = over_http2(&server, admin("c")).await;
    assert_busy(&get(&late, WATCH).await);
    drop(open.swap_remove(0));
    sleep(seconds(1)).await;
    assert_eq!(get(&late, WATCH).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_passes_while_every_other_write_is_refused() {
    let server = Server::start().await;
    let clients =
        [over_http2(&server, admin("a")).await, over_http2(&server, admin("b")).await, node(&server, "n").await];
    let (events, mut stuck) = ("/api/v1/namespaces/default/events", Vec::new());
    for (client, share) in clients.iter().zip([192, 64, 128]) {
        stuck.extend((0..share).map(|_| stuck_post(client, events, 1)));
        sleep(seconds(1)).await;
        assert_busy(&post(client, events, named("late")).await);
    }
    assert_eq!(post(&clients[2], LEASES, named("n")).await.status(), 201);
    server.ok("POST", MAPS, named("own")).await;

    let start = Instant::now();
    for request in stuck {
        assert_eq!(request.await.unwrap(), 408);
    }
    assert_eq!(start.elapsed().as_secs(), 59);
    assert_eq!(post(&clients[0], MAPS, named("late")).await.status(), 201);
}

#[tokio::test(start_paused = true)]
async fn bodies_are_limited_each_and_together() {
    let server = Server::start().await;
    let (client, other) = (over_http2(&server, admin("a")).await, over_http2(&server, admin("b")).await);
    assert_eq!(stuck_post(&client, MAPS, (3 << 20) + 1).await.unwrap(), 413);
    let _stuck: Vec<_> = (0..2).map(|_| stuck_post(&client, MAPS, 3 << 20)).collect();
    sleep(seconds(1)).await;
    assert_busy(&post(&client, MAPS, named("a")).await);
    assert_eq!(post(&other, MAPS, named("a")).await.status(), 201);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_leaves_an_http1_connection_usable() {
    let mut client = over_http1(&Server::start().await, admin("a")).await;
    for (path, length, code) in [("/api/v1/nothing", 200_000, 404), (MAPS, 4 << 20, 413), (MAPS, 1, 400)] {
        client.ready().await.unwrap();
        let response = client.send_request(to("POST", path).body(full(vec![b'x'; length])).unwrap()).await.unwrap();
        assert_eq!(response.status(), code);
        response.into_body().collect().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_http1_client_is_dropped_if_it_stops_reading_but_not_if_it_is_slow() {
    let server = Server::start().await;
    add_maps(&server, 4, 200_000).await;
    for path in [MAPS, WATCH, &format!("{MAPS}/c0")] {
        let (mut pipe, served) = connect(&server, admin("a"));
        pipe.write_all(format!("GET {path} HTTP/1.1\r\nHost: cluster\r\n\r\n").as_bytes()).await.unwrap();
        for _ in 0..6 {
            sleep(seconds(29)).await;
            pipe.read_exact(&mut [0; 20 << 10]).await.unwrap();
        }
        let stopped = Instant::now();
        served.await.unwrap();
        assert_eq!(stopped.elapsed(), seconds(30), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn unread_http2_streams_are_reset_and_give_back_their_share_while_a_quiet_one_stays() {
    let server = Server::start().await;
    add_maps(&server, 7, 10_000).await;
    add_big(&server).await;
    let client = over_http2(&server, admin("a")).await;
    let mut quiet = get(&client, &format!("{WATCH}&labelSelector=late")).await.into_body();
    let (mut unread, began) = (Vec::new(), Instant::now());
    for _ in 0..50 {
        unread.push(get(&client, &format!("{MAPS}?limit=8")).await);
    }
    assert_eq!(began.elapsed(), seconds(2), "the last found room only when the first were cut off");
    sleep(seconds(31)).await;
    assert!(unread.pop().unwrap().into_body().collect().await.is_err());

    sleep(seconds(600)).await;
    server.ok("POST", MAPS, json!({"metadata": {"name": "z", "labels": {"late": ""}}})).await;
    assert!(quiet.frame().await.unwrap().unwrap().into_data().unwrap().starts_with(br#"{"type":"ADDED""#));
}

async fn add_big(server: &Server) {
    server.ok("POST", MAPS, json!({"metadata": {"name": "big"}, "data": {"a": "x".repeat(100_000)}})).await;
}

#[tokio::test(start_paused = true)]
async fn patience_is_short_while_much_is_unsent() {
    let server = Server::start().await;
    let mut stalled = Vec::new();
    for _ in 0..40 {
        let (mut pipe, served) = connect(&server, admin("a"));
        pipe.write_all(format!("GET {WATCH} HTTP/1.1\r\nHost: cluster\r\n\r\n").as_bytes()).await.unwrap();
        stalled.push((pipe, served));
    }
    sleep(seconds(1)).await;
    add_maps(&server, 1, 1_000_000).await;
    sleep(seconds(3)).await;
    assert_eq!(stalled.iter().filter(|(_, served)| !served.is_finished()).count(), 4);
}

#[tokio::test(start_paused = true)]
async fn large_answers_take_turns_and_hold_up_no_small_one_and_no_other_user() {
    let server = Server::start().await;
    add_maps(&server, 3, 1_000_000).await;
    server.ok("POST", MAPS, named("small")).await;
    let (client, other) = (over_http2(&server, admin("a")).await, over_http2(&server, admin("b")).await);
    let (large, mut slow) = (format!("{MAPS}/c0"), Vec::new());
    for _ in 0..6 {
        let mut body = get(&client, &large).await.into_body();
        slow.push(tokio::spawn(async move {
            while let Some(Ok(_)) = body.frame().await {
                sleep(seconds(1)).await;
            }
        }));
    }
    assert_busy(&get(&client, &large).await);
    assert_eq!(get(&client, &format!("{MAPS}/small")).await.status(), 200);
    assert_eq!(get(&other, &large).await.status(), 200);

    slow.iter().for_each(JoinHandle::abort);
    let whole = server.get(MAPS).await.text;
    let list = async |_| get(&client, MAPS).await.into_body().collect().await.unwrap().to_bytes();
    assert!(futures_util::future::join_all((0..12).map(list)).await.iter().all(|body| *body == whole));
}

#[tokio::test(start_paused = true)]
async fn slow_long_lists_leave_their_user_room_for_shorter_answers() {
    let server = Server::start().await;
    add_maps(&server, 20, 500_000).await;
    let (client, mut slow) = (over_http2(&server, admin("a")).await, Vec::new());
    for _ in 0..5 {
        let mut body = get(&client, MAPS).await.into_body();
        slow.push(tokio::spawn(async move {
            while let Some(Ok(_)) = body.frame().await {
                sleep(Duration::from_millis(100)).await;
            }
        }));
    }
    let began = Instant::now();
    let shorter = async {
        sleep(seconds(1)).await;
        (get(&client, &format!("{MAPS}/c0")).await.status(), began.elapsed())
    };
    let (long, shorter) = tokio::join!(get(&client, MAPS), shorter);
    assert_busy(&long);
    assert_eq!((shorter.0.as_u16(), shorter.1), (200, seconds(1)));
    assert!(!slow.iter().any(JoinHandle::is_finished));
}

#[tokio::test(start_paused = true)]
async fn watchers_share_one_copy_of_a_large_event() {
    let server = Server::start().await;
    add_big(&server).await;
    let mut chunks = Vec::new();
    for _ in 0..2 {
        let response = server.transport.send(Request::get(WATCH).body(Bytes::new()).unwrap()).await.unwrap();
        chunks.push(response.into_body().frame().await.unwrap().unwrap().into_data().unwrap());
    }
    assert_eq!(serde_json::from_slice::<Value>(&chunks[1]).unwrap()["object"]["metadata"]["name"], "big");
    assert_eq!(chunks[0].as_ptr(), chunks[1].as_ptr());
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_never_finished_ends_its_connection() {
    let server = Server::start().await;
    let whole = "GET /api HTTP/1.1\r\nHost: cluster\r\n\r\n";
    for (sent, limit) in [
        (String::new(), 35),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), 35),
        ("GET /api HTTP/1.1\r\nHo".into(), 35),
        (format!("{whole}GET /api HTTP/1.1\r\nHo"), 120),
        (format!("POST {MAPS} HTTP/1.1\r\nHost: cluster\r\nContent-Length: 9\r\n\r\n{{"), 62),
    ] {
        let (mut pipe, served) = connect(&server, admin("a"));
        pipe.write_all(sent.as_bytes()).await.unwrap();
        sleep(seconds(29)).await;
        assert!(!served.is_finished(), "{sent}");
        sleep(seconds(limit - 28)).await;
        assert!(served.is_finished(), "{sent}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_makes_a_connection_its_users_and_a_stranger_must_leave() {
    let store = Arc::new(Sqlite::inline_in_memory());
    let clock = Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
    let settings = Settings { token_key: Some(Key::generate().unwrap()), ..Settings::default() };
    let api = Api::start_with(store.clone(), clock, Random::seeded(1), settings).await.unwrap();
    let server = Server { transport: api.transport(User::system("test")), api, store };
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    server.ok("POST", accounts, named("robot")).await;
    let issued = server.ok("POST", &format!("{accounts}/robot/token"), json!({"spec": {}})).await;

    for (token, code) in [(issued["status"]["token"].as_str().unwrap(), 200), ("forged", 401)] {
        let mut client = over_http2(&server, None).await;
        let request = to("GET", "/api").header("authorization", format!("Bearer {token}")).body(full(""));
        assert_eq!(client.send_request(request.unwrap()).await.unwrap().status(), code);
        sleep(seconds(36)).await;
        assert_eq!(client.is_closed(), code == 401);
    }
    let eager = over_http2(&server, None).await;
    for _ in 0..64 {
        assert_eq!(get(&eager, "/readyz").await.status(), 200);
    }
    sleep(seconds(6)).await;
    assert!(eager.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_connection_past_the_limit_is_told_to_come_back() {
    let (server, mut clients) = (Server::start().await, Vec::new());
    server.api.enroll("n", "key").await.unwrap();
    for _ in 0..17 {
        let client = over_http2(&server, Some(User::node("n", "key"))).await;
        assert_eq!(get(&client, "/api").await.status(), if clients.len() < 16 { 200 } else { 429 });
        clients.push(client);
    }
    clients.remove(0);
    sleep(seconds(1)).await;
    assert_eq!(get(&clients[15], "/api").await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn long_answers_are_compressed_while_a_compressor_is_free() {
    let server = Server::start().await;
    add_maps(&server, 8, 100_000).await;
    let ask = async |path: &str, coding: &str| {
        let request = Request::get(path).header("accept-encoding", coding).body(Bytes::new()).unwrap();
        let response = server.transport.send(request).await.unwrap();
        (response.headers().contains_key("content-encoding"), response.into_body())
    };
    let one = format!("{MAPS}/c0");
    for (path, coding) in [(&*one, "gzip"), (WATCH, "gzip"), (MAPS, "br"), (MAPS, "gzip; q=0")] {
        assert!(!ask(path, coding).await.0, "{path} {coding}");
    }
    let mut answers = Vec::new();
    for _ in 0..5 {
        answers.push(ask(MAPS, "deflate, gzip").await);
    }
    let plain = server.get(MAPS).await.text;
    for (number, (compressed, body)) in answers.into_iter().enumerate() {
        let (bytes, mut text) = (body.collect().await.unwrap().to_bytes(), String::new());
        assert_eq!((compressed, bytes.len() < plain.len() / 10), (number < 4, number < 4));
        let mut reader: Box<dyn Read> =
            if compressed { Box::new(flate2::read::GzDecoder::new(&*bytes)) } else { Box::new(&*bytes) };
        reader.read_to_string(&mut text).unwrap();
        assert!(text == plain);
    }
    assert!(ask(MAPS, "gzip").await.0);
}

#[tokio::test(start_paused = true)]
async fn a_selector_has_only_so_many_terms_and_values() {
    let server = Server::start().await;
    for (start, item, end, limit) in [
        ("labelSelector=", "a", "", 1000),
        ("labelSelector=a+in+(", "b", ")", 1000),
        ("fieldSelector=", "metadata.name!=a", "", 100),
    ] {
        for (count, code) in [(limit, 200), (limit + 1, 400)] {
            let query = format!("{start}{}{end}", vec![item; count].join(","));
            assert_eq!(server.get(&format!("{MAPS}?watch=true&timeoutSeconds=1&{query}")).await.code, code, "{start}");
        }
    }
}

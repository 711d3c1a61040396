//! Servers that are linked in process, in virtual time.

use std::{sync::Arc, time::Duration};

use coracle_client::transport::read_whole;
use coracle_clock::{Clock, Instant, Random};
use coracle_store::Sqlite;
use tokio::time::sleep;

use super::{
    peer::{GRACE, PATIENCE, PLACES},
    *,
};

/// A node that answers with this word and what it was asked.
struct Echo(&'static str);

#[async_trait]
impl Transport for Echo {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        Ok(Response::new(full(format!("{} {}", self.0, request.uri()))))
    }
}

struct Paused;

#[async_trait]
impl Transport for Paused {
    async fn send(&self, _: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        std::future::pending().await
    }
}

fn servers<const N: usize>() -> [Api; N] {
    let clock = || Clock::starting_at("2030-01-01T00:00:00Z".parse().unwrap());
    [(); N].map(|()| Api::new(Arc::new(Sqlite::inline_in_memory()), clock(), Random::seeded(1), Default::default()))
}

fn offer(name: &str, from: &Api, to: &Api) {
    to.nodes.connect_peer(name, Arc::new(Relay(from.clone())));
}

async fn open(api: &Api, node: &str, path: &str) -> Response<Body> {
    let request = Request::get(path).body(Bytes::new()).unwrap();
    api.nodes.reach(node).await.unwrap().send(request).await.unwrap()
}

async fn read(api: &Api, node: &str) -> Bytes {
    read_whole(open(api, node, "/logs?a=b").await.into_body(), 99).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_youngest_link_is_used_wherever_it_ends() {
    let [here, b, c] = servers();
    offer("b", &b, &here);
    offer("c", &c, &here);
    for (server, word) in [(&b, "b"), (&c, "c"), (&b, "b again"), (&here, "here"), (&c, "c again")] {
        sleep(Duration::from_secs(1)).await;
        server.connect_node("n", Arc::new(Echo(word)));
        assert_eq!(read(&here, "n").await, format!("{word} /logs?a=b"));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_passed_to_a_third_server() {
    let [here, b, c] = servers();
    offer("b", &b, &here);
    offer("c", &c, &b);
    c.connect_node("n", Arc::new(Echo("c")));
    assert!(b.nodes.link("n").await.is_some());
    assert_eq!(here.nodes.reach("n").await.err().unwrap().code(), StatusCode::SERVICE_UNAVAILABLE);
}

#[tokio::test(start_paused = true)]
async fn a_paused_server_holds_up_a_yes_only_once_and_a_no_for_a_second() {
    let [here, b] = servers();
    here.nodes.connect_peer("a", Arc::new(Paused));
    offer("b", &b, &here);
    b.connect_node("n", Arc::new(Echo("b")));
    for (node, is_found, delay) in [("n", true, GRACE), ("n", true, Duration::ZERO), ("absent", false, PATIENCE)] {
        let began = Instant::now();
        assert_eq!((here.nodes.link(node).await.is_some(), began.elapsed()), (is_found, delay));
    }
}

#[tokio::test(start_paused = true)]
async fn an_absent_node_has_a_moment_to_connect_to_another_server() {
    let [here, b] = servers();
    offer("b", &b, &here);
    let arrive = async {
        sleep(Duration::from_secs(3)).await;
        b.connect_node("n", Arc::new(Echo("b")));
    };
    assert_eq!(tokio::join!(read(&here, "n"), arrive).0, "b /logs?a=b");
}

#[tokio::test(start_paused = true)]
async fn stalled_streams_to_one_node_leave_room_for_others_and_for_its_metrics() {
    let [here, b] = servers();
    offer("b", &b, &here);
    let mut stalled = Vec::new();
    for (node, share) in [("one", PLACES / 2), ("two", PLACES / 4), ("three", PLACES / 8)] {
        b.connect_node(node, Arc::new(Echo(node)));
        for _ in 0..share {
            stalled.push(open(&here, node, "/logs").await);
        }
        assert!(stalled.iter().all(|answer| answer.status() == StatusCode::OK));
        assert_eq!(open(&here, node, "/logs").await.status(), StatusCode::TOO_MANY_REQUESTS);
        assert_eq!(open(&here, node, "/metrics").await.status(), StatusCode::OK);
    }
    stalled.clear();
    assert_eq!(open(&here, "one", "/logs").await.status(), StatusCode::OK);
}

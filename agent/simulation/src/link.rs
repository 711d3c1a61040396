//! The way from one client to the server, and all that goes wrong on it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use coracle_client::{
    Client, Transport,
    transport::{Body, BoxError, TransportError, full, streamed},
};
use coracle_clock::Watched;
use coracle_server::User;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    dice::Dice,
    run::Site,
    store::{ACTOR, Recorded},
};

const MAX_DELAY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(10);

/// The chance of each fault in percent, for a request or for an event of a watch.
#[derive(Clone, Copy, Default)]
pub struct Rates {
    refused: usize,
    lost_reply: usize,
    conflict: usize,
    unavailable: usize,
    slow: usize,
    late_event: usize,
    cut_watch: usize,
    expired_watch: usize,
}

impl Rates {
    /// Each fault is absent from many seeds, since one fault can hide what another would bring out.
    pub fn choose(dice: &Dice) -> Self {
        let rate = |usual| dice.pick(&[0, 0, usual, 4 * usual]);
        Self {
            refused: rate(4),
            lost_reply: rate(4),
            conflict: rate(4),
            unavailable: rate(2),
            slow: rate(10),
            late_event: rate(3),
            cut_watch: rate(1),
            expired_watch: rate(1),
        }
    }
}

/// Clones share one link.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    site: Site,
    actor: String,
    user: User,
    rates: Rates,
    dice: Dice,
    partitioned_until: Mutex<Duration>,
    is_revoked: Watched<bool>,
}

impl Link {
    pub fn new(site: &Site, actor: &str, user: User, rates: Rates, dice: Dice) -> Self {
        let (site, actor) = (site.clone(), actor.to_owned());
        let (partitioned_until, is_revoked) = Default::default();
        Self(Arc::new(Shared { site, actor, user, rates, dice, partitioned_until, is_revoked }))
    }

    pub fn client(&self) -> Client {
        Client::new(Arc::new(self.clone()))
    }

    pub async fn partition(&self, length: Duration) {
        *self.0.partitioned_until.lock() = self.0.site.history.now() + length;
        sleep(length).await;
    }

    /// Waits until the server has answered 401.
    pub async fn revoked(&self) {
        let mut changes = self.0.is_revoked.subscribe();
        while !*self.0.is_revoked.borrow() {
            changes.changed().await;
        }
    }

    fn partitioned_for(&self) -> Duration {
        self.0.partitioned_until.lock().saturating_sub(self.0.site.history.now())
    }

    fn strikes(&self, fault: &'static str, rate: usize, target: &str) -> bool {
        let Shared { site, actor, dice, .. } = &*self.0;
        let strikes = site.is_stormy() && dice.percent(rate);
        if strikes {
            site.history.note(fault, format!("{actor} {target}"));
        }
        strikes
    }

    /// Whether this event of a watch arrives. If not, the watch breaks.
    async fn passes(&self, store: &Recorded, target: &str) -> bool {
        let rates = &self.0.rates;
        if self.strikes("late event", rates.late_event, target) {
            sleep(self.0.dice.seconds(0, 8)).await;
        }
        // Nothing tells the client of a partition: its watches only fall silent.
        if !self.partitioned_for().is_zero() {
            sleep(self.partitioned_for()).await;
            return false;
        }
        if self.strikes("expired watch", rates.expired_watch, target) {
            store.sqlite.expire_history();
            return false;
        }
        !store.is_dead() && !self.strikes("cut watch", rates.cut_watch, target)
    }

    fn carry(&self, events: Body, store: Arc<Recorded>, target: String) -> Body {
        let state = (self.clone(), events, store, target);
        streamed(futures_util::stream::unfold(state, |(link, mut events, store, target)| async move {
            let frame = events.frame().await;
            let chunk = match link.passes(&store, &target).await {
                true => frame?.map(|frame| frame.into_data().unwrap_or_default()),
                false => Err(BoxError::from("connection reset")),
            };
            Some((chunk, (link, events, store, target)))
        }))
    }
}

#[async_trait]
impl Transport for Link {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, TransportError> {
        let Shared { site, actor, user, rates, dice, .. } = &*self.0;
        site.history.count_request();
        tokio::task::consume_budget().await;
        let refused = || TransportError::Refused("connection refused".into());
        let target = format!("{} {}", request.method(), request.uri().path());
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let is_change = [Method::PUT, Method::PATCH, Method::DELETE].contains(request.method());

        if !self.partitioned_for().is_zero() {
            sleep(TIMEOUT).await;
            return Err(TransportError::TimedOut);
        }
        if self.strikes("slow request", rates.slow, &target) {
            sleep(dice.within(MAX_DELAY)).await;
        }
        let (api, store) = site.server().ok_or_else(refused)?;
        if self.strikes("refused connection", rates.refused, &target) {
            return Err(refused());
        }
        if is_change && self.strikes("conflict", rates.conflict, &target) {
            return Ok(status(StatusCode::CONFLICT, "Conflict"));
        }
        if self.strikes("unavailable", rates.unavailable, &target) {
            return Ok(status(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"));
        }
        let response = ACTOR.scope(actor.clone(), api.transport(user.clone()).send(request)).await?;
        if store.is_dead() || self.strikes("lost reply", rates.lost_reply, &target) {
            return Err(TransportError::Reset("connection reset".into()));
        }
        match response.status() {
            StatusCode::UNAUTHORIZED => self.0.is_revoked.send_modify(|is_revoked| *is_revoked = true),
            code if code.is_client_error() && ![404, 409].contains(&code.as_u16()) => {
                site.history.note("refusal", format!("{actor} {target} gets {code}"));
            }
            _ => {}
        }
        Ok(if is_watch { response.map(|events| self.carry(events, store, target)) } else { response })
    }
}

fn status(code: StatusCode, reason: &str) -> Response<Body> {
    let status = json!({"kind": "Status", "code": code.as_u16(), "reason": reason, "message": "injected"});
    let mut response = Response::new(full(status.to_string()));
    *response.status_mut() = code;
    response
}

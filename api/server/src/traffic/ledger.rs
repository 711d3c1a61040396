//! Who holds how much of each load.

use std::{collections::BTreeMap, sync::Arc};

use coracle_client::transport::Body;
use http::StatusCode;
use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::{Load, Traffic, limits::RETRY_AFTER};
use crate::{Failure, User, access::MASTERS};

/// Whose share a request takes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Account {
    /// A part of this process. It is never refused.
    Own,
    Node(Arc<str>),
    /// A member of `system:masters`, who must get in whatever the other users hold.
    Master(Arc<str>),
    User(Arc<str>),
}

impl Account {
    pub(crate) fn of(user: &User, in_process: bool) -> Self {
        let is_master = user.groups.iter().any(|group| group == MASTERS);
        match user.node_name() {
            Some(name) if user.key.is_some() => Self::Node(name.into()),
            _ if is_master && in_process => Self::Own,
            _ if is_master => Self::Master(user.name.as_str().into()),
            _ => Self::User(user.name.as_str().into()),
        }
    }

    pub(crate) fn is_node(&self) -> bool {
        matches!(self, Self::Node(_))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    One(Account),
    AllMasters,
    AllUsers,
}

/// What is held, if anything.
#[derive(Default)]
pub(super) struct Ledger(Mutex<BTreeMap<(Load, Holder), usize>>);

/// An amount of one load, which is given back when this is dropped.
pub(crate) struct Share {
    ledger: Arc<Ledger>,
    load: Load,
    pub account: Account,
    amount: usize,
}

impl Traffic {
    pub(crate) fn take(&self, account: &Account, load: Load, amount: usize) -> Result<Share, Failure> {
        let mut share = Share { ledger: self.ledger.clone(), load, account: account.clone(), amount: 0 };
        share.grow(amount)?;
        Ok(share)
    }
}

impl Share {
    pub(super) fn grow(&mut self, amount: usize) -> Result<(), Failure> {
        if amount == 0 || self.account == Account::Own {
            return Ok(());
        }
        let mut held = self.ledger.0.lock();
        for (key, limit, whose) in self.entries() {
            if held.get(&key).unwrap_or(&0) + amount > limit {
                let what = self.load.limit().what;
                return Err(refusal(format_args!("the limit for {whose} is {limit} {what}")));
            }
        }
        self.entries().for_each(|(key, ..)| *held.entry(key).or_default() += amount);
        self.amount += amount;
        Ok(())
    }

    /// Grows to `amount`, but to no more than three quarters of the account's limit. So any one request passes when it
    /// is alone, and leaves room for small ones.
    pub(crate) fn raise_to(&mut self, amount: usize) -> Result<(), Failure> {
        let most = self.entries().next().map_or(0, |(_, limit, _)| limit / 4 * 3);
        self.grow(amount.min(most).saturating_sub(self.amount))
    }

    fn entries(&self) -> impl Iterator<Item = ((Load, Holder), usize, &'static str)> {
        entries(&self.account, self.load).map(|(holder, limit, whose)| ((self.load, holder), limit, whose))
    }
}

/// The holders that an account's load counts towards, each with its limit.
pub(super) fn entries(account: &Account, load: Load) -> impl Iterator<Item = (Holder, usize, &'static str)> {
    let limit = load.limit();
    let pool = |holder, whose| Some((holder, limit.all_users, whose));
    let (most, whose, pool) = match account {
        Account::Node(_) => (limit.one_node, "one node", None),
        Account::Master(_) => (limit.one_user, "one user", pool(Holder::AllMasters, "all administrators")),
        Account::User(_) | Account::Own => (limit.one_user, "one user", pool(Holder::AllUsers, "all users")),
    };
    std::iter::once((Holder::One(account.clone()), most, whose)).chain(pool)
}

pub(super) fn refusal(why: std::fmt::Arguments) -> Failure {
    let message = format_args!("Too many requests: {why}; try again later");
    Failure::new(StatusCode::TOO_MANY_REQUESTS, message).retry_after(RETRY_AFTER)
}

/// Keeps a share or a room for as long as the body lives.
pub(crate) fn tied(body: Body, held: impl Send + 'static) -> Body {
    // Unlike the other adapters, this one keeps the body's length known.
    let hold = move |error| {
        let _held = &held;
        error
    };
    body.map_err(hold).boxed_unsync()
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount == 0 {
            return;
        }
        let mut held = self.ledger.0.lock();
        for (key, ..) in self.entries() {
            match held.get_mut(&key) {
                Some(amount) if *amount > self.amount => *amount -= self.amount,
                _ => drop(held.remove(&key)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_who_fill_their_pool_leave_the_administrators_theirs() {
        let user = |name: &str| Account::of(&User { name: name.into(), ..User::default() }, false);
        let (traffic, admin) = (Traffic::default(), Account::of(&User::system("admin"), false));
        for load in [Load::Connections, Load::Reads, Load::Writes, Load::Streams, Load::BodyBytes, Load::Unfolded] {
            let limit = load.limit();
            let _held = ["a", "b"].map(|name| traffic.take(&user(name), load, limit.all_users / 2).unwrap());
            assert!(traffic.take(&user("c"), load, 1).is_err(), "{load:?}");
            let _own = traffic.take(&admin, load, limit.one_user).unwrap();
            assert!(traffic.take(&admin, load, 1).is_err(), "{load:?}");
        }
    }
}

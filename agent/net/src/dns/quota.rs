//! Bounds how much of something all clients together, and each alone, may hold.

use std::{net::Ipv4Addr, sync::Arc};

use parking_lot::Mutex;

pub struct Quota {
    total: usize,
    each: usize,
    /// Once for each share.
    holders: Arc<Mutex<Vec<Ipv4Addr>>>,
}

/// Given back when it is dropped.
pub struct Share {
    client: Ipv4Addr,
    holders: Arc<Mutex<Vec<Ipv4Addr>>>,
}

impl Quota {
    pub fn new(total: usize, each: usize) -> Self {
        Self { total, each, holders: Arc::default() }
    }

    pub fn take(&self, client: Ipv4Addr) -> Option<Share> {
        let mut holders = self.holders.lock();
        if holders.len() >= self.total || holders.iter().filter(|it| **it == client).count() >= self.each {
            return None;
        }
        holders.push(client);
        Some(Share { client, holders: self.holders.clone() })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut holders = self.holders.lock();
        if let Some(index) = holders.iter().position(|it| *it == self.client) {
            holders.swap_remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_client_cannot_take_everything_and_shares_come_back() {
        let quota = Quota::new(3, 2);
        let take = |last| quota.take(Ipv4Addr::new(10, 0, 0, last));
        let shares = [1, 1, 1, 2, 3].map(take);
        assert_eq!(shares.each_ref().map(Option::is_some), [true, true, false, true, false]);
        drop(shares);
        assert!([1, 1, 3].map(take).iter().all(Option::is_some));
    }
}

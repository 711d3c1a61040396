//! The contract on a real etcd, and what only several processes can show.

use std::{sync::Arc, time::Duration};

use coracle_store::{
    Error, Hold, Revision, Store, Write,
    etcd::{Charter, Contents, Datastore, Etcd},
};
use coracle_testkit::Etcd as Member;
use tokio::time::{sleep, timeout};

use crate::{contract::Harness, shorthand::*};

const LONG: Duration = Duration::from_secs(60);

struct Site {
    store: Arc<Etcd>,
    member: Member,
}

fn charter(cluster: &str) -> Charter {
    Charter { cluster: cluster.into(), sealed: "keys".into() }
}

fn datastore(member: &Member) -> Datastore {
    Datastore::new(vec![member.url().parse().unwrap()], None)
}

async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T, Error>) -> T {
    let persist = async {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    };
    timeout(LONG, persist).await.expect("etcd comes back")
}

async fn create_under(store: &dyn Store, hold: &dyn Hold, name: &str) -> Result<Revision, Error> {
    store.write_if(&key(name), Write::Create("".into()), hold.guard().as_slice()).await
}

impl Site {
    fn join(&self, holder: &str) -> Etcd {
        Etcd::open(datastore(&self.member), "ours", holder)
    }
}

impl Harness for Site {
    fn is_available() -> bool {
        Member::is_available()
    }

    async fn open() -> Self {
        let member = Member::start(&[]);
        eventually(async || datastore(&member).found(&charter("ours")).await).await;
        Self { store: Arc::new(Etcd::open(datastore(&member), "ours", "one")), member }
    }

    fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    async fn restart(mut self) -> Self {
        self.member.restart(true);
        self.store = Arc::new(self.join("one"));
        eventually(async || self.store.catch_up().await).await;
        self
    }

    async fn compact(&self) {
        self.store.expire_history().await.unwrap();
    }
}

crate::contract::suite!(contract, super::Site, tokio::test(flavor = "multi_thread", worker_threads = 2));

macro_rules! site {
    () => {
        if Member::is_available() { Site::open().await } else { return }
    };
}

#[tokio::test]
async fn a_write_shows_at_once_in_another_process_and_a_watch_can_move_there() {
    let site = site!();
    let (one, first) = (&*site.store, put(&*site.store, "c:a", "1").await);
    let second = put(one, "c:a", "2").await;
    let two = site.join("two");
    assert_eq!(replay(&two, "c:", first, second).await, Ok(vec![second]));
    let mut watch = two.watch(&range("c:"), None).await.unwrap();
    for _ in 0..50 {
        let written = put(one, "c:a", "3").await;
        two.catch_up().await.unwrap();
        assert_eq!(waiting(&mut *watch), [written]);
    }
    // Holds take revisions of etcd, which must not reach a bookmark.
    drop(two.hold("a").await.unwrap());
    drop(two.hold("a").await.unwrap());
    one.watch(&range("c:"), Some(watch.progress())).await.unwrap();
}

#[tokio::test]
async fn a_holder_that_was_replaced_writes_nothing_and_the_line_keeps_its_order() {
    let site = site!();
    let (one, two) = (&*site.store, site.join("two"));
    let first = one.hold("lead").await.unwrap();
    let mut second = two.hold("lead");
    assert!(timeout(Duration::from_secs(1), &mut second).await.is_err());
    create_under(one, &*first, "c:a").await.unwrap();

    // The first process has restarted, as far as etcd can tell.
    let again = site.join("one");
    let mut third = again.hold("lead");
    let second = tokio::select! {
        hold = &mut second => hold.unwrap(),
        _ = &mut third => panic!("it jumped the line"),
    };
    assert!(matches!(create_under(one, &*first, "c:b").await, Err(Error::Unavailable(_))));
    assert_eq!(two.get(&key("c:b")).await, Ok(None));
    timeout(LONG, first.lost()).await.unwrap();
    create_under(&two, &*second, "c:b").await.unwrap();
    drop(second);
    timeout(LONG, third).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_process_that_ends_leaves_the_members_and_its_holds() {
    let site = site!();
    for is_orderly in [true, false] {
        let (one, two) = (&*site.store, site.join("two"));
        one.announce("one", "".into());
        two.announce("two", "".into());
        let hold = two.hold("lead").await.unwrap();
        assert_eq!(members_once(one, |members| members.len() == 2).await, ["one", "two"]);
        if is_orderly {
            two.leave().await;
            assert_eq!(datastore(&site.member).members().await.unwrap(), ["one"]);
        }
        drop(two);
        timeout(LONG, one.hold("lead")).await.unwrap().unwrap();
        assert_eq!(members_once(one, |members| members.len() == 1).await, ["one"]);
        timeout(LONG, hold.lost()).await.unwrap();
    }
}

#[tokio::test]
async fn without_etcd_everything_fails_and_then_resumes_but_an_unanswered_write_ends_its_hold() {
    let site = site!();
    let store = &*site.store;
    let (before, hold) = (put(store, "c:a", "").await, store.hold("lead").await.unwrap());
    let mut watch = store.watch(&range("quiet:"), None).await.unwrap();
    site.member.pause(true);
    let name = key("c:a");
    let (written, read, watched) = tokio::join!(create_under(store, &*hold, "c:late"), store.get(&name), watch.next());
    for error in [written.unwrap_err(), read.unwrap_err(), watched.unwrap_err()] {
        assert!(matches!(&error, Error::Unavailable(why) if why.contains(&site.member.url())), "{error}");
    }
    site.member.pause(false);
    let after = eventually(async || store.write(&key("c:b"), Write::Create("".into())).await).await;
    assert!(matches!(create_under(store, &*hold, "c:c").await, Err(Error::Unavailable(_))));
    timeout(LONG, hold.lost()).await.unwrap();
    assert_eq!(replay(store, "c:b", before, after).await, Ok(vec![after]));
}

#[tokio::test]
async fn a_member_that_refuses_is_silent_or_is_empty_is_passed_over() {
    let (site, empty) = (site!(), Member::start(&[]));
    eventually(async || datastore(&empty).contents().await).await;
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_url = format!("http://{}", silent.local_addr().unwrap());
    let urls = ["http://127.0.0.1:1".into(), silent_url, empty.url(), site.member.url()];
    let store = Etcd::open(Datastore::new(urls.map(|url| url.parse().unwrap()).into(), None), "ours", "two");
    let written = put(&store, "c:a", "1").await;
    assert_eq!(site.store.get(&key("c:a")).await, Ok(Some(version("1", written))));
}

#[tokio::test]
async fn an_emptied_etcd_or_another_clusters_is_never_taken_for_ours() {
    let mut site = site!();
    put(&*site.store, "c:a", "").await;
    datastore(&site.member).found(&charter("theirs")).await.unwrap();
    assert_eq!(datastore(&site.member).contents().await, Ok(Contents::Cluster(charter("ours"))));
    site.member.restart(false);
    assert_eq!(eventually(async || datastore(&site.member).contents().await).await, Contents::Nothing);
    assert!(site.store.scan(&all("c:")).await.unwrap_err().to_string().contains("has lost this cluster's data"));
    datastore(&site.member).found(&charter("theirs")).await.unwrap();
    assert!(site.store.get(&key("c:a")).await.unwrap_err().to_string().contains("another cluster"));
    site.store.write(&key("c:a"), Write::Create("".into())).await.unwrap_err();
}

#[tokio::test]
async fn a_replacement_counts_only_when_whole_and_lies_above_every_earlier_revision() {
    let site = site!();
    let (store, datastore) = (&*site.store, datastore(&site.member));
    let large = vec![7; 1 << 20];
    for name in ["c:a", "c:b", "c:c", "c:d", "d:e"] {
        put(store, name, large.clone()).await;
    }
    let mut entries = Vec::new();
    let mut keep = |key, version| {
        entries.push((key, version));
        Ok::<_, Error>(())
    };
    let newest = datastore.export("ours", &mut keep).await.unwrap();
    put(store, "c:after", "").await;

    let abandoned = datastore.replace(charter("ours"), Revision(0)).await.unwrap();
    assert!(matches!(datastore.contents().await, Ok(Contents::Unusable(_))));
    assert!(store.scan(&all("c:")).await.unwrap_err().to_string().contains("a restore has not finished"));
    let start = Revision(1 << 40);
    let mut replacement = datastore.replace(charter("ours"), start).await.unwrap();
    abandoned.finish().await.unwrap_err();
    for (key, version) in entries {
        replacement.add(&key, version.value).await.unwrap();
    }
    replacement.finish().await.unwrap();

    eventually(async || store.catch_up().await).await;
    let (revision, entries) = pages(store, all("c:")).await;
    assert_eq!(Vec::from_iter(entries.iter().map(|(name, _)| name)), ["a", "b", "c", "d"]);
    assert!(entries.iter().all(|(_, version)| version.value == large && version.revision > start));
    let next = put(store, "c:a", "").await;
    assert_eq!(replay(store, "c:", revision, next).await, Ok(vec![next]));
    assert_eq!(replay(store, "c:", newest, next).await, Err(Error::Gone(newest)));
}

#[tokio::test]
async fn a_watch_that_missed_what_was_compacted_ends_rather_than_skips() {
    let site = site!();
    let (store, old) = (&*site.store, put(&*site.store, "c:a", "1").await);
    put(store, "c:a", "2").await;
    let kept = put(store, "c:a", "3").await;
    site.compact().await;
    let (next, two) = (put(store, "c:a", "4").await, site.join("two"));
    assert_eq!(replay(&two, "c:", old, next).await, Err(Error::Gone(old)));
    assert_eq!(replay(&two, "c:", kept, next).await, Ok(vec![next]));
}

#[tokio::test]
async fn a_backlog_is_followed_in_pieces_as_large_as_etcd_makes_them() {
    if !Member::is_available() {
        return;
    }
    let member = Member::start(&["--max-request-bytes=10000000"]);
    eventually(async || datastore(&member).found(&charter("ours")).await).await;
    let store = Etcd::open(datastore(&member), "ours", "one");
    for name in 0..8 {
        put(&store, &format!("c:{name}"), vec![0; 1 << 20]).await;
    }
    let (before, last) = (put(&store, "d:a", "1").await, put(&store, "d:a", "2").await);
    let two = Etcd::open(datastore(&member), "ours", "two");
    eventually(async || two.catch_up().await).await;
    assert_eq!(replay(&two, "d:", before, last).await, Ok(vec![last]));
}

#[tokio::test]
async fn a_full_etcd_refuses_with_the_remedy_and_still_reads() {
    if !Member::is_available() {
        return;
    }
    let member = Member::start(&["--quota-backend-bytes=1000000"]);
    eventually(async || datastore(&member).found(&charter("ours")).await).await;
    let store = Etcd::open(datastore(&member), "ours", "one");
    let kept = put(&store, "c:a", "1").await;
    let refusal = store.write(&key("c:b"), Write::Create(vec![0; 1 << 20].into())).await;
    assert!(matches!(&refusal, Err(Error::Full(why)) if why.contains("alarm disarm")), "{refusal:?}");
    assert_eq!(store.get(&key("c:a")).await, Ok(Some(version("1", kept))));
    store.catch_up().await.unwrap();
}

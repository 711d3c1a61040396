//! Containers on a disk that is full, or that must be spared.

use std::fs;

use coracle_runtime::{Room, Stop};

use crate::{fixture::Fixture, machine::mount_fresh};

pub async fn a_crashed_container_starts_again_on_a_full_disk(f: Fixture) {
    mount_fresh("tmpfs", &f.folders.data, "size=20m");
    f.start("first", "exit 3").await;
    assert_eq!(f.runtime.wait("first").await.unwrap().code, 3);
    for id in ["second", "third"] {
        let refused = fs::write(f.folders.data.join(format!("filler-{id}")), vec![0; 20 << 20]).unwrap_err();
        assert_eq!(refused.kind(), std::io::ErrorKind::StorageFull);
        f.start(id, "exit 4").await;
        assert_eq!(f.runtime.wait(id).await.unwrap().code, 4);
    }
}

pub async fn only_an_ended_container_gives_up_its_log_and_it_keeps_its_exit(f: Fixture) {
    f.start("c", "say words pause").await;
    f.first_output("c").await;
    assert_eq!(f.runtime.threads("c").await, 1);
    assert!(f.runtime.discard_log("c").await.is_err());
    f.runtime.stop("c", Stop::Kill).await.unwrap();
    let exit = f.runtime.wait("c").await.unwrap();
    assert_eq!(f.runtime.log_room("c").await.inodes, 1);

    f.runtime.discard_log("c").await.unwrap();
    assert_eq!((f.runtime.log_room("c").await, f.log("c").await), (Room::default(), String::new()));
    assert_eq!(f.runtime.wait("c").await, Ok(exit));
}

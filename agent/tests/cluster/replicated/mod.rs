//! Several servers on etcd.

mod failover;
mod faults;
mod links;
mod moving;
mod starting;

//! Several servers on etcd.

mod faults;
mod links;
mod moving;
mod starting;

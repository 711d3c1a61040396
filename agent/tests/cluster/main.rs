//! The real binary, driven over HTTPS by a client that is not ours.

mod access;
mod air_gap;
mod backup;
mod cleanup;
mod containers;
mod doctor;
mod formats;
mod full_disk;
mod harness;
mod host;
mod images;
mod isolation;
mod joining;
mod lifecycle;
mod mounts;
mod names;
mod network;
mod packaging;
mod persistent;
mod power;
mod pressure;
mod renewal;
#[cfg(feature = "etcd")]
mod replicated;
mod resources;
mod seccomp;
mod security_modules;
mod services;
mod site;
mod start;
mod streams;
mod users;
mod vitals;
mod volumes;

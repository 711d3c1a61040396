//! The real binary, driven over HTTPS by a client that is not ours.

mod access;
mod containers;
mod harness;
mod host;
mod images;
mod isolation;
mod joining;
mod lifecycle;
mod mounts;
mod network;
mod packaging;
mod resources;
mod seccomp;
mod security_modules;
mod start;
mod streams;
mod users;
mod volumes;

//! The API as a client sees it, on the real store, without a socket.

mod admission;
mod apply;
mod client;
mod custom;
mod debugging;
mod events;
mod evictions;
mod harness;
mod named_images;
mod nodes;
mod rbac;
mod reads;
mod services;
mod storage;
mod tokens;
mod traffic;
mod vitals;
mod writes;

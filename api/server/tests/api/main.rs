//! The API as a client sees it, on the real store, without a socket.

mod admission;
mod client;
mod evictions;
mod harness;
mod nodes;
mod reads;
mod writes;

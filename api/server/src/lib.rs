//! The Kubernetes API: TLS, identity, admission, the REST verbs, watches and discovery.
//!
//! One set of handlers serves every row of the table of kinds. This crate knows no controller, and not how a pod runs.

mod access;
mod admission;
mod api;
mod bootstrap;
mod catalog;
mod default_class;
mod discovery;
mod failure;
mod filter;
pub mod https;
mod join;
mod link;
mod named_images;
mod nodes;
mod objects;
mod parameters;
pub mod pki;
mod present;
mod relay;
mod route;
mod settings;
mod streams;
mod tokens;
mod traffic;
mod verbs;
mod vitals;

pub use access::User;
pub use api::Api;
pub use discovery::git_version;
pub use failure::Failure;
pub use relay::offer_nodes;
pub use settings::Settings;

//! How a node learns which images the cluster's workloads name, so that it collects none of them.
//!
//! It is told only hashes. It can recognise its own images by them and test a guess, but cannot read off what runs
//! elsewhere.

use coracle_model::names::stable_hash;

/// Takes a GET, and answers with a JSON array that has [`hash_named`] of each image.
pub const PATH: &str = "/coracle/v1/images";

pub fn hash(name: &str) -> u64 {
    stable_hash(&[name.as_bytes()])
}

/// The hash of an image as a container names it: of its digest if it has one, and else of the name as it is written.
pub fn hash_named(image: &str) -> u64 {
    hash(image.rsplit('@').next().unwrap_or(image))
}

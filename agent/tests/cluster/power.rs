//! What a power cut or a damaged file leaves of a cluster.

mod agents;
mod cuts;
mod damage;
mod device;
mod disk;
mod ledger;
mod switch;
mod workload;

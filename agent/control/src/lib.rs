//! The scheduler and the controllers: pure planners, and one loop that runs them.
//!
//! Everything here reads one shared cache and writes through the API client. It knows nothing of SQLite, HTTP or Linux.

pub mod driver;

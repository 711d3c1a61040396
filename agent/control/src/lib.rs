//! The scheduler and the controllers.

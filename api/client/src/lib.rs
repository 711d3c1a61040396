//! The API client, its retry policies and the shared cache.

//! The kinds, their schema and their rules, free of I/O.

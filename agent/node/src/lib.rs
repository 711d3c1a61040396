//! The lifecycle of the pods on one node.

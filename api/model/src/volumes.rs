//! The marks of a provisioned PersistentVolume, on which the controller that makes it and the node that holds it agree.

/// The annotation that names a volume's provisioner.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
pub const PROVISIONER: &str = "coracle/local-path";
/// A volume's path is its name in this folder, which stands for `volumes` in the node's data folder, wherever that is.
pub const FOLDER: &str = "/var/lib/coracle/volumes";
/// Names the node that holds the data.
pub const NODE_LABEL: &str = "coracle/node";
/// Keeps the volume until its node has erased the data, or found that it must stay.
pub const DATA_FINALIZER: &str = "coracle/volume-data";

//! Names by which the controllers and the nodes find each other's part of the cluster's network.

pub const SYSTEM_NAMESPACE: &str = "kube-system";
/// The Service whose cluster IP is the pods' name server. Each node answers there itself, so it has no endpoints.
pub const DNS_SERVICE: &str = "kube-dns";
/// The ConfigMap from which nodes learn of each other, without the traffic of watching every Node. Its keys are
/// `podNetwork`, `serviceNetwork` and `nodes`, which has a line `NAME ADDRESS POD_CIDR` for each node, by name.
pub const NETWORK_MAP: &str = "coracle-network";
/// On an EndpointSlice.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

//! The order of API versions.

use std::cmp::Reverse;

/// Higher for the version that Kubernetes prefers: `v2`, `v1`, `v1beta2`, `v1beta1`, `v1alpha1`, then others by name.
pub fn rank(version: &str) -> impl Ord {
    let numbers = || {
        let rest = version.strip_prefix('v')?;
        let staged = |(word, stage)| rest.split_once(word).map(|(major, minor)| (stage, major, minor));
        let (stage, major, minor) = [("alpha", 0), ("beta", 1)].into_iter().find_map(staged).unwrap_or((2, rest, "0"));
        Some((stage, major.parse::<u64>().ok()?, minor.parse::<u64>().ok()?))
    };
    (numbers(), Reverse(version))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stable_versions_come_before_betas_alphas_and_other_names() {
        let expected = ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta1", "v12alpha1", "v1alpha2", "edge", "v1x"];
        let mut versions = expected;
        versions.reverse();
        versions.sort_by_key(|&version| Reverse(rank(version)));
        assert_eq!(versions, expected);
    }
}

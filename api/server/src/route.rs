//! What a URL's path names.

use coracle_client::{ObjectKey, named_images};
use coracle_model::{Kind, kinds::Subresource, names};
use percent_encoding::percent_decode_str;

use crate::Failure;

#[derive(Debug, PartialEq)]
pub(crate) enum Route {
    Health,
    Metrics,
    /// The images that workloads name, which nodes must not collect.
    NamedImages,
    Version,
    Document(Document),
    Resource(Resource),
}

/// A description of the API.
#[derive(Debug, PartialEq)]
pub(crate) enum Document {
    Root,
    CoreVersions,
    Groups,
    Group(String),
    Resources { group: String, version: String },
    OpenApiV2,
    OpenApiIndex,
    OpenApi(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resource {
    pub kind: &'static Kind,
    /// The name is empty for a collection, and the namespace too for all of them.
    pub key: ObjectKey,
    pub subresource: Option<Subresource>,
    /// The path has the old `watch/` prefix.
    pub watch: bool,
}

impl Route {
    pub(crate) fn parse(path: &str, kinds: &[&'static Kind]) -> Result<Self, Failure> {
        let decoded: Vec<_> =
            path.split_terminator('/').skip(1).map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = decoded.iter().map(AsRef::as_ref).collect();
        let resources =
            |group: &str, version: &str| Document::Resources { group: group.to_owned(), version: version.to_owned() };
        Ok(Self::Document(match segments[..] {
            ["healthz" | "livez" | "readyz"] | ["healthz" | "livez" | "readyz", _] => return Ok(Self::Health),
            ["metrics"] => return Ok(Self::Metrics),
            _ if path == named_images::PATH => return Ok(Self::NamedImages),
            ["version"] => return Ok(Self::Version),
            _ if segments.contains(&"") => return Err(Failure::no_such_path()),
            [] => Document::Root,
            ["api"] => Document::CoreVersions,
            ["apis"] => Document::Groups,
            ["apis", group] => Document::Group(group.to_owned()),
            ["api", version] => resources("", version),
            ["apis", group, version] => resources(group, version),
            ["openapi", "v2"] => Document::OpenApiV2,
            ["openapi", "v3"] => Document::OpenApiIndex,
            ["openapi", "v3", ref rest @ ..] => Document::OpenApi(rest.join("/")),
            ["api", version, ref rest @ ..] => return Resource::parse(kinds, "", version, rest).map(Self::Resource),
            ["apis", group, version, ref rest @ ..] => {
                return Resource::parse(kinds, group, version, rest).map(Self::Resource);
            }
            _ => return Err(Failure::no_such_path()),
        }))
    }
}

impl Resource {
    fn parse(kinds: &[&'static Kind], group: &str, version: &str, segments: &[&str]) -> Result<Self, Failure> {
        let served = |plural| {
            kinds.iter().copied().find(|kind| (kind.plural, kind.group, kind.version) == (plural, group, version))
        };
        let (watch, segments) = segments.strip_prefix(&["watch"]).map_or((false, segments), |rest| (true, rest));
        let (namespace, segments) = match *segments {
            ["namespaces", namespace, plural, ..] if served(plural).is_some_and(|kind| kind.namespaced) => {
                (namespace, &segments[2..])
            }
            _ => ("", segments),
        };
        let (plural, name, subresource) = match *segments {
            [plural] => (plural, "", None),
            [plural, name] => (plural, name, None),
            [plural, name, subresource] if !watch => (plural, name, Some(subresource)),
            _ => return Err(Failure::no_such_path()),
        };
        let kind = served(plural).filter(|kind| !kind.namespaced || !namespace.is_empty() || name.is_empty());
        let kind = kind.ok_or_else(Failure::no_such_path)?;
        let known = |wanted| {
            kind.subresources.iter().copied().find(|known| known.name() == wanted).ok_or_else(Failure::no_such_path)
        };
        let subresource = subresource.map(known).transpose()?;
        for (what, segment) in [("Namespace", namespace), ("Name", name)] {
            if let Some(complaint) = names::path_segment(segment).first() {
                return Err(Failure::bad_request(format_args!("{what} parameter invalid: {segment:?}: {complaint}")));
            }
        }
        Ok(Self { kind, key: ObjectKey::new(namespace, name), subresource, watch })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe(path: &str) -> String {
        match Route::parse(path, coracle_model::KINDS) {
            Ok(Route::Resource(it)) => format!("{:?} {} {:?} {}", it.kind, it.key, it.subresource, it.watch),
            Ok(other) => format!("{other:?}"),
            Err(failure) => failure.code().as_str().to_owned(),
        }
    }

    #[test]
    fn paths_name_kinds_objects_and_subresources() {
        for (path, expected) in [
            ("/version/", "Version"),
            ("/api/v1/pods", "Pod  None false"),
            ("/api/v1/namespaces/a", "Namespace a None false"),
            ("/api/v1/namespaces/a/status", "Namespace a Some(Status) false"),
            ("/api/v1/namespaces/a/pods/b/log", "Pod a/b Some(Log) false"),
            ("/api/v1/watch/namespaces/a/pods", "Pod a/ None true"),
            ("/apis/batch/v1/namespaces/a/jobs/b/", "Job a/b None false"),
            ("/api/v1/pods/b", "404"),
            ("/api/v1/namespaces/a/nodes", "404"),
            ("/api/v1/namespaces//pods", "404"),
            ("/api/v1/namespaces/a/secrets/b/status", "404"),
            ("/apis/batch/v2/jobs", "404"),
            ("/api/v1/namespaces/a%2Fb/pods", "400"),
            ("/api/v1/nodes/..", "400"),
        ] {
            assert_eq!(describe(path), expected, "{path}");
        }
    }
}

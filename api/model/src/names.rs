//! The shapes that names, label keys and label values must have, and names that are made up.
//!
//! Each check returns its complaints, none if the text is valid. They are the API's own strings, odd spacing
//! included, because clients match them.

const LABEL_LENGTH: usize = 63;
const SUBDOMAIN_LENGTH: usize = 253;
/// No vowels, and no digits that look like one, so that a generated name spells no word.
const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;

const DNS_LABEL: &str = "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and \
    must start and end with an alphanumeric character (e.g. 'my-name',  or '123-abc', regex used for validation is \
    '[a-z0-9]([-a-z0-9]*[a-z0-9])?')";
const DNS_SUBDOMAIN: &str = "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' \
    or '.', and must start and end with an alphanumeric character (e.g. 'example.com', regex used for validation is \
    '[a-z0-9]([-a-z0-9]*[a-z0-9])?(\\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*')";
const DNS_1035_LABEL: &str = "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with \
    an alphabetic character, and end with an alphanumeric character (e.g. 'my-name',  or 'abc-123', regex used for \
    validation is '[a-z]([-a-z0-9]*[a-z0-9])?')";
const NAME_PART: &str = "must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an \
    alphanumeric character (e.g. 'MyName',  or 'my.name',  or '123-abc', regex used for validation is \
    '([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]')";
const LABEL_VALUE: &str = "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or \
    '.', and must start and end with an alphanumeric character (e.g. 'MyValue',  or 'my_value',  or '12345', regex \
    used for validation is '(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?')";
const CONFIG_KEY: &str = "a valid config key must consist of alphanumeric characters, '-', '_' or '.' (e.g. \
    'key.name',  or 'KEY_NAME',  or 'key-name', regex used for validation is '[-._a-zA-Z0-9]+')";

/// The name of a namespace or a container.
pub fn dns_label(text: &str) -> Vec<String> {
    let rule = if is_subdomain(text) { "must not contain dots" } else { DNS_LABEL };
    complaints(text, LABEL_LENGTH, is_label(text), rule)
}

/// The name of most objects.
pub fn dns_subdomain(text: &str) -> Vec<String> {
    complaints(text, SUBDOMAIN_LENGTH, is_subdomain(text), DNS_SUBDOMAIN)
}

/// The name of a Service.
pub(crate) fn dns_1035_label(text: &str) -> Vec<String> {
    let valid = is_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase());
    complaints(text, LABEL_LENGTH, valid, DNS_1035_LABEL)
}

/// A label's key: a name, after an optional subdomain and slash.
pub(crate) fn qualified_name(text: &str) -> Vec<String> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    if name.contains('/') {
        return vec![format!(
            "a qualified name {NAME_PART} with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')"
        )];
    }
    let mut all = Vec::new();
    let mut add = |part: &str, text: &str, found: Vec<String>| {
        if text.is_empty() {
            all.push(format!("{part} part must be non-empty"));
        }
        all.extend(found.iter().map(|complaint| format!("{part} part {complaint}")));
    };
    if let Some(prefix) = prefix {
        add("prefix", prefix, if prefix.is_empty() { Vec::new() } else { dns_subdomain(prefix) });
    }
    add("name", name, complaints(name, LABEL_LENGTH, is_name_part(name), NAME_PART));
    all
}

pub fn label_value(text: &str) -> Vec<String> {
    complaints(text, LABEL_LENGTH, text.is_empty() || is_name_part(text), LABEL_VALUE)
}

/// Any name that can stand as one segment of a URL's path.
pub fn path_segment(text: &str) -> Vec<String> {
    if matches!(text, "." | "..") {
        return vec![format!("may not be '{text}'")];
    }
    ['/', '%'].into_iter().filter(|c| text.contains(*c)).map(|c| format!("may not contain '{c}'")).collect()
}

/// A key of a ConfigMap or Secret, which becomes a file's name.
pub(crate) fn config_key(text: &str) -> Vec<String> {
    let valid = !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    let mut all = complaints(text, SUBDOMAIN_LENGTH, valid, CONFIG_KEY);
    if matches!(text, "." | "..") {
        all.push(format!("must not be '{text}'"));
    } else if text.starts_with("..") {
        all.push("must not start with '..'".into());
    }
    all
}

/// The name for a `generateName`: at most 58 bytes of the prefix, and five characters drawn from `entropy`.
pub fn generated(prefix: &str, mut entropy: u64) -> String {
    let mut name = prefix[..prefix.floor_char_boundary(LABEL_LENGTH - SUFFIX_LENGTH)].to_owned();
    for _ in 0..SUFFIX_LENGTH {
        name.push(ALPHABET[(entropy % ALPHABET.len() as u64) as usize].into());
        entropy /= ALPHABET.len() as u64;
    }
    name
}

/// A hash for deriving names. Those names are stored, so it must never change. It is not fit for secrets.
pub fn stable_hash(parts: &[&[u8]]) -> u64 {
    // FNV-1a over each part's length and bytes, then the finalizer of SplitMix64 to spread the last bytes.
    let bytes = parts.iter().flat_map(|part| (part.len() as u64).to_le_bytes().into_iter().chain(part.iter().copied()));
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ hash >> 31
}

fn complaints(text: &str, limit: usize, well_formed: bool, rule: &str) -> Vec<String> {
    let too_long = (text.len() > limit).then(|| format!("must be no more than {limit} characters"));
    too_long.into_iter().chain((!well_formed).then(|| rule.to_owned())).collect()
}

/// Whether `text` starts and ends with an `edge` byte, and has only those and `inner` ones between.
fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|b| edge(b) || inner.contains(b))
}

fn is_label(text: &str) -> bool {
    is_word(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit(), b"-")
}

fn is_subdomain(text: &str) -> bool {
    text.split('.').all(is_label)
}

fn is_name_part(text: &str) -> bool {
    is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    type Check = fn(&str) -> Vec<String>;

    #[test]
    fn each_shape_accepts_and_refuses_its_own_names() {
        let (a63, a64, a253, a254) = (&*"a".repeat(63), &*"a".repeat(64), &*"a".repeat(253), &*"a".repeat(254));
        let table: [(Check, &[&str], &[&str]); 7] = [
            (dns_label, &["a", "1-a", a63], &["", "A", "-a", "a-", "a.b", "a\n", a64]),
            (dns_subdomain, &["a.b-c", a253], &["", "a..b", "a.", "a.-b", "a_b", a254]),
            (dns_1035_label, &["a-1"], &["1a", "", a64]),
            (qualified_name, &["A_b.c", "a.b/C", a63], &["", "/a", "a/", "A/b", "a/b/c", "_a", a64]),
            (label_value, &["", "A_b", a63], &["-", "a/b", "é", a64]),
            (path_segment, &["a:b", "...", "é"], &[".", "..", "a/b", "%"]),
            (config_key, &[".a", "a..", "-", a253], &["", ".", "..", "..a", "a/b", a254]),
        ];
        for (row, (check, valid, invalid)) in table.into_iter().enumerate() {
            valid.iter().for_each(|text| assert_eq!(check(text), [""; 0], "row {row}: {text}"));
            invalid.iter().for_each(|text| assert!(!check(text).is_empty(), "row {row}: {text}"));
        }
    }

    #[test]
    fn complaints_come_in_the_order_of_kubernetes() {
        assert_eq!(dns_label("a.b"), ["must not contain dots"]);
        assert_eq!(dns_label(&"A".repeat(64)), ["must be no more than 63 characters", DNS_LABEL]);
        assert_eq!(qualified_name("/a"), ["prefix part must be non-empty"]);
        assert_eq!(qualified_name("a/"), ["name part must be non-empty", &format!("name part {NAME_PART}")]);
        assert_eq!(path_segment("%/"), ["may not contain '/'", "may not contain '%'"]);
    }

    #[test]
    fn the_hash_never_changes_and_tells_parts_apart() {
        assert_eq!(stable_hash(&[b"job", b"7"]), 0x9bd0_4608_28c4_cc63);
        assert_ne!(stable_hash(&[b"ab", b"c"]), stable_hash(&[b"a", b"bc"]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn generated_names_fit_a_label(valid in "[a-z][-a-z]{0,80}", wild in "\\PC{0,70}", entropy in any::<u64>()) {
            prop_assert!(dns_label(&generated(&valid, entropy)).is_empty());
            prop_assert!(generated(&wild, entropy).len() <= 63);
        }

        #[test]
        fn a_narrower_shape_implies_the_wider_ones(text in "[-a1A._/é]{0,4}") {
            let chain: [Check; 6] = [dns_1035_label, dns_label, dns_subdomain, label_value, path_segment, |_| vec![]];
            prop_assert!(chain.map(|check| check(&text).is_empty()).is_sorted());
        }
    }
}

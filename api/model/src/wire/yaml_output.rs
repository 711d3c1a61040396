//! Writes YAML that readers of versions 1.1 and 1.2 understand alike: when in doubt, a string is quoted.

use serde_json::Value;

/// Readers look only this far ahead for the colon of a key that has no `?`.
const MAX_IMPLICIT_KEY_BYTES: usize = 1000;

/// One document in block style, laid out as kubectl does.
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write_node(&mut out, value, 0);
    out
}

/// Starts where `out` ends, and ends with a line break.
fn write_node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(entries) if !entries.is_empty() => {
            for (key, entry) in entries {
                write_indent(out, indent);
                write_key(out, key, indent);
                match entry {
                    Value::Object(inner) if !inner.is_empty() => out.push('\n'),
                    Value::Array(inner) if !inner.is_empty() => out.push('\n'),
                    _ => out.push(' '),
                }
                write_node(out, entry, if entry.is_array() { indent } else { indent + 2 });
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                write_indent(out, indent);
                out.push_str("- ");
                write_node(out, item, indent + 2);
            }
        }
        _ => {
            match value {
                Value::String(text) => write_string(out, text),
                Value::Number(number) => write_number(out, &number.to_string()),
                _ => out.push_str(&value.to_string()),
            }
            out.push('\n');
        }
    }
}

/// Nothing after a `- `, which stands in for the indentation.
fn write_indent(out: &mut String, indent: usize) {
    if out.ends_with('\n') {
        out.extend(std::iter::repeat_n(' ', indent));
    }
}

fn write_key(out: &mut String, key: &str, indent: usize) {
    let start = out.len();
    write_string(out, key);
    if out.len() - start > MAX_IMPLICIT_KEY_BYTES {
        out.insert_str(start, "? ");
        out.push('\n');
        write_indent(out, indent);
    }
    out.push(':');
}

/// In YAML 1.1, a number with an exponent needs a point and a signed exponent.
fn write_number(out: &mut String, text: &str) {
    let Some((mantissa, exponent)) = text.split_once('e') else { return out.push_str(text) };
    let point = if mantissa.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['+', '-']) { "" } else { "+" };
    out.extend([mantissa, point, "e", sign, exponent]);
}

fn write_string(out: &mut String, text: &str) {
    if is_safe_unquoted(text) {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}') => {
                out.push_str(&format!("\\u{:04X}", u32::from(c)));
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}

fn is_safe_unquoted(text: &str) -> bool {
    const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -./:=@_".contains(&byte))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !KEYWORDS.iter().any(|keyword| text.eq_ignore_ascii_case(keyword))
}

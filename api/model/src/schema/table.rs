//! Reads `table.txt`, which `api/model/generate` writes. A type's fields are parsed when first asked for.
//!
//! A type is a line `package.Name openapi.name [fact=value ...]`, then a line for each field that starts
//! with a tab: `name number shape [flag | fact=value ...]`. Types and fields are sorted by name.
//!
//! - `number` is the protobuf field number: `1.2` inside an inlined struct, `-` for none.
//! - `shape` is a scalar or a type, after `*` for a pointer, `[]` for a list or `{}` for a map.
//! - The flags are `omitempty`, `omitzero` and `required`.
//! - The facts are `apiVersion`, `patch`, `mergekey`, `list`, `keys`, `map`, and in JSON `default` and `enum`.

use std::{fmt, sync::OnceLock};

use crate::wire::Path;

static TABLE: &str = include_str!("table.txt");

/// A struct of the Kubernetes API.
#[derive(Clone, Copy)]
pub struct Type(&'static Entry);

struct Entry {
    id: &'static str,
    /// The rest of the first line, and the lines of the fields.
    text: &'static str,
    fields: OnceLock<Box<[Field]>>,
}

pub(crate) struct Field {
    pub name: &'static str,
    /// The protobuf numbers of the inlined structs that hold the field, then its own.
    pub numbers: Box<[u32]>,
    pub shape: Shape,
    pub pointer: bool,
    pub omit_empty: bool,
    pub required: bool,
    facts: &'static str,
}

pub(crate) enum Shape {
    Bool,
    Int32,
    Int64,
    Float64,
    String,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// Any JSON, kept as it is.
    Raw,
    /// A custom resource's schema, or what its field allows instead: see [`Alternative`].
    Union,
    Struct(Type),
    List(Box<Shape>),
    Map(Box<Shape>),
}

/// What a [`Shape::Union`] may be, if not a schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Alternative {
    Bool,
    Schemas,
    Strings,
}

impl Alternative {
    /// For the union at `path`, with the shape of a schema, which is that of the struct that holds the union.
    pub fn at(path: &Path) -> Option<(Self, Shape)> {
        match *path {
            Path::Field(_, schema, "items") => Some((Self::Schemas, Shape::Struct(schema))),
            Path::Field(_, schema, "dependencies") => Some((Self::Strings, Shape::Struct(schema))),
            Path::Field(_, schema, _) => Some((Self::Bool, Shape::Struct(schema))),
            Path::Key(parent, _) | Path::Index(parent, _) => Self::at(parent),
            Path::Root => None,
        }
    }
}

fn entries() -> &'static [Entry] {
    static ENTRIES: OnceLock<Box<[Entry]>> = OnceLock::new();
    ENTRIES.get_or_init(|| {
        // The first line is a comment, and the last break ends the last type.
        let breaks = TABLE.match_indices('\n').map(|(at, _)| at + 1);
        let starts: Vec<usize> = breaks.filter(|&at| !TABLE[at..].starts_with('\t')).collect();
        let blocks = starts.windows(2).filter_map(|bounds| TABLE[bounds[0]..bounds[1]].split_once(' '));
        blocks.map(|(id, text)| Entry { id, text, fields: OnceLock::new() }).collect()
    })
}

fn fact(words: &'static str, key: &str) -> Option<&'static str> {
    words.split(' ').find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

impl Type {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        entries().iter().map(Self)
    }

    pub(super) fn with_id(id: &str) -> Option<Self> {
        let entries = entries();
        entries.binary_search_by(|entry| entry.id.cmp(id)).ok().map(|at| Self(&entries[at]))
    }

    /// Such as `DaemonSet`.
    pub fn name(self) -> &'static str {
        self.0.id.rsplit('.').next().unwrap_or_default()
    }

    pub(super) fn is_named(self, name: &str) -> bool {
        self.0.id.strip_suffix(name).is_some_and(|package| package.ends_with('.'))
    }

    fn header(self) -> &'static str {
        self.0.text.lines().next().unwrap_or_default()
    }

    /// Such as `io.k8s.api.apps.v1.DaemonSet`.
    pub(crate) fn openapi_name(self) -> &'static str {
        self.header().split(' ').next().unwrap_or_default()
    }

    /// None for a type that is only ever part of another.
    pub(crate) fn api_version(self) -> Option<&'static str> {
        self.fact("apiVersion")
    }

    pub(crate) fn fact(self, key: &str) -> Option<&'static str> {
        fact(self.header(), key)
    }

    pub(crate) fn fields(self) -> &'static [Field] {
        self.0.fields.get_or_init(|| {
            self.0.text.lines().skip(1).map(|line| Field::parse(line).expect("the table is well formed")).collect()
        })
    }

    pub(crate) fn field(self, name: &str) -> Option<&'static Field> {
        let fields = self.fields();
        fields.binary_search_by(|field| field.name.cmp(name)).ok().map(|at| &fields[at])
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.id)
    }
}

impl Field {
    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.trim_start().splitn(4, ' ');
        let (name, numbers, shape) = (words.next()?, words.next()?, words.next()?);
        let facts = words.next().unwrap_or_default();
        let flag = |flag| facts.split(' ').any(|word| word == flag);
        Some(Self {
            name,
            numbers: numbers.split('.').filter_map(|number| number.parse().ok()).collect(),
            shape: Shape::parse(shape.trim_start_matches('*'))?,
            pointer: shape.starts_with('*'),
            omit_empty: flag("omitempty"),
            required: flag("required"),
            facts,
        })
    }

    pub fn fact(&self, key: &str) -> Option<&'static str> {
        fact(self.facts, key)
    }

    /// Whether Go prints the field as null when it has no value.
    pub fn is_null_when_unset(&self) -> bool {
        match self.shape {
            _ if self.pointer => !self.omit_empty,
            Shape::Bytes | Shape::List(_) | Shape::Map(_) => !self.omit_empty,
            Shape::Time | Shape::MicroTime | Shape::Raw => !self.facts.contains("omitzero"),
            _ => false,
        }
    }

    /// Whether a strategic patch treats the field by `merge`, `replace` or `retainKeys`.
    pub fn patched_by(&self, strategy: &str) -> bool {
        self.fact("patch").is_some_and(|strategies| strategies.split(',').any(|each| each == strategy))
    }
}

impl Shape {
    fn parse(text: &str) -> Option<Self> {
        Some(match text {
            "bool" => Self::Bool,
            "int32" => Self::Int32,
            "int64" => Self::Int64,
            "float64" => Self::Float64,
            "string" => Self::String,
            "bytes" => Self::Bytes,
            "time" => Self::Time,
            "microtime" => Self::MicroTime,
            "quantity" => Self::Quantity,
            "intorstring" => Self::IntOrString,
            "raw" => Self::Raw,
            "union" => Self::Union,
            _ => match text.split_at_checked(2)? {
                ("[]", element) => Self::List(Box::new(Self::parse(element)?)),
                ("{}", element) => Self::Map(Box::new(Self::parse(element)?)),
                _ => Self::Struct(Type::with_id(text)?),
            },
        })
    }

    /// The struct that this is, or is a list of.
    pub fn struct_type(&self) -> Option<Type> {
        match self {
            Self::Struct(ty) => Some(*ty),
            Self::List(element) => element.struct_type(),
            _ => None,
        }
    }
}

//! The way to a value, kept on the stack so that it costs nothing until an error prints it.

use std::fmt;

use crate::schema::Type;

/// Keys come from the input, and paths go into headers.
const MAX_KEY_BYTES: usize = 320;

#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    /// A field of a struct of this type.
    Field(&'a Path<'a>, Type, &'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    /// The complaint about a key that is given twice.
    pub fn duplicate(&self) -> String {
        format!("duplicate field {:?}", self.to_string())
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Root => Ok(()),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
            Self::Field(parent, _, key) | Self::Key(parent, key) => {
                let dot = if matches!(parent, Self::Root) { "" } else { "." };
                write!(f, "{parent}{dot}{}", &key[..key.floor_char_boundary(MAX_KEY_BYTES)])
            }
        }
    }
}

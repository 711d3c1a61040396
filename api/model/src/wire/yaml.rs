//! Builds JSON values from YAML as Kubernetes does: aliases expanded, merge keys applied, keys made strings.
//!
//! It works on the parser's events, because what a scalar means depends on its quoting and tag, and
//! Kubernetes' rules for that are neither YAML 1.1's nor 1.2's.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Options, Parser, StrInput};

use super::{Budget, DecodeError, Decoded, MAX_COMPLAINTS, Path, yaml_scalar};

/// As in Kubernetes, whatever follows the first document of a request is not read.
pub(super) fn first_document(text: &[u8]) -> Result<Decoded, DecodeError> {
    let mut reader = Reader::new(text, Some(Vec::new()))?;
    let object = reader.document()?.ok_or_else(|| DecodeError::new("yaml: the body holds no document"))?;
    Ok(Decoded { object, complaints: reader.duplicates.unwrap_or_default() })
}

/// All documents that are not empty. A repeated key is an error.
pub(super) fn documents(text: &[u8]) -> Result<Vec<Value>, DecodeError> {
    let mut reader = Reader::new(text, None)?;
    let mut documents = Vec::new();
    while let Some(document) = reader.document()? {
        if !document.is_null() {
            documents.push(document);
        }
    }
    Ok(documents)
}

fn error_at(line: usize, why: impl Display) -> DecodeError {
    DecodeError::new(format!("yaml: line {line}: {why}"))
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// Of the latest event.
    line: usize,
    anchors: BTreeMap<usize, Value>,
    budget: Budget,
    /// Where repeated keys are noted, if they are allowed.
    duplicates: Option<Vec<String>>,
}

impl<'a> Reader<'a> {
    fn new(text: &'a [u8], duplicates: Option<Vec<String>>) -> Result<Self, DecodeError> {
        let text = str::from_utf8(text).map_err(|error| {
            let line = text[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            error_at(line, "the text is not UTF-8")
        })?;
        let mut options = Options::default();
        options.emit_comments = false;
        // As libyaml, and so Go, reads it.
        options.block_scalar_eof_without_line_feed = true;
        let parser = Parser::new_from_str_with_options(text, options);
        Ok(Self { parser, line: 1, anchors: BTreeMap::new(), budget: Budget::default(), duplicates })
    }

    fn error(&self, why: impl Display) -> DecodeError {
        error_at(self.line, why)
    }

    fn next(&mut self) -> Result<Event<'a>, DecodeError> {
        let next = self.parser.next_event().ok_or_else(|| self.error("the text ends too soon"))?;
        let (event, span) = next.map_err(|error| error_at(error.marker().line(), error.info()))?;
        self.line = span.start.line();
        Ok(event)
    }

    fn document(&mut self) -> Result<Option<Value>, DecodeError> {
        self.anchors.clear();
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(None),
                event if event.is_node() => {
                    let document = self.node(event, &Path::Root, 0)?;
                    // Stray text after the root shows only when the document's end is asked for.
                    self.next()?;
                    return Ok(Some(document));
                }
                _ => {}
            }
        }
    }

    fn node(&mut self, event: Event<'a>, path: &Path, depth: usize) -> Result<Value, DecodeError> {
        let value = match &event {
            Event::Scalar { value, style, tag, .. } => {
                self.budget.value(depth, value.len()).map_err(|why| self.error(why))?;
                yaml_scalar::resolve(value, style.is_plain(), tag.as_deref()).map_err(|why| self.error(why))?
            }
            Event::SequenceStart { .. } => self.sequence(path, depth)?,
            Event::MappingStart { .. } => self.mapping(path, depth)?,
            Event::Alias { anchor_id, .. } => {
                let value =
                    self.anchors.get(anchor_id).ok_or_else(|| self.error("an anchor's value contains itself"))?;
                self.budget.copy(depth, value).map_err(|why| self.error(why))?;
                return Ok(value.clone());
            }
            _ => return Err(self.error("a value is missing")),
        };
        if let Some(anchor) = event.anchor_id() {
            self.budget.copy(depth, &value).map_err(|why| self.error(why))?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self, path: &Path, depth: usize) -> Result<Value, DecodeError> {
        self.budget.value(depth, 0).map_err(|why| self.error(why))?;
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(Value::Array(items)),
                event => items.push(self.node(event, &Path::Index(path, items.len()), depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, path: &Path, depth: usize) -> Result<Value, DecodeError> {
        self.budget.object(depth).map_err(|why| self.error(why))?;
        let mut entries = Map::new();
        // Keys that came from a merge, which are there to be overridden.
        let mut inherited = BTreeSet::new();
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(Value::Object(entries));
            }
            let is_merge = event.scalar().is_some_and(|(text, style)| text == "<<" && style.is_plain());
            let key = match self.node(event, path, depth + 1)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err(self.error("a key must be a string, a number or a boolean")),
            };
            let path = Path::Key(path, &key);
            if entries.contains_key(&key) && !inherited.remove(&key) && !is_merge {
                self.note_duplicate(&path)?;
            }
            let event = self.next()?;
            let value = self.node(event, &path, depth + 1)?;
            if !is_merge {
                entries.insert(key, value);
                continue;
            }
            // The first of several sources wins. Unlike in the YAML specification, it also beats keys above it.
            let sources = if let Value::Array(sources) = value { sources } else { vec![value] };
            for source in sources.into_iter().rev() {
                let Value::Object(source) = source else {
                    return Err(self.error("map merge requires map or sequence of maps as the value"));
                };
                inherited.extend(source.keys().cloned());
                entries.extend(source);
            }
        }
    }

    fn note_duplicate(&mut self, path: &Path) -> Result<(), DecodeError> {
        match &mut self.duplicates {
            None => return Err(self.error(path.duplicate())),
            Some(duplicates) if duplicates.len() < MAX_COMPLAINTS => duplicates.push(path.duplicate()),
            Some(_) => {}
        }
        Ok(())
    }
}

//! Python's pickles, read as data. A call is recorded and never made, and no module is imported.
//!
//! The objects lie in one arena and refer to each other by index, so cycles, sharing and depth cost
//! nothing.

mod machine;
mod numpy;
mod payloads;
#[cfg(test)]
mod tests;
mod text;

use std::fmt::Display;

pub use payloads::Payload;
use unmoor_graph::Blob;

pub use crate::magic::has_pickle_header as has_header;
use crate::{Error, Result};

/// The most objects that a pickle may hold.
const MAX_OBJECTS: usize = 20_000_000;

type Id = u32;

enum Node {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// UTF-8, unchecked.
    Text(Box<Blob>),
    Bytes(Box<Blob>),
    /// A class or function, by its module and name.
    Global(Id, Id),
    Tuple(Vec<Id>),
    /// A list or a set.
    List(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Object(Box<Object>),
    /// A long integer, or something that lies outside the file.
    Opaque,
}

/// What a call would have made, and what was done to it afterwards.
#[derive(Default)]
struct Object {
    callable: Id,
    arguments: Id,
    state: Option<Id>,
    items: Vec<Id>,
    entries: Vec<Id>,
    /// The elements that joblib wrote after an array's description.
    raw: Option<Id>,
}

/// A parsed pickle.
pub struct Pickle {
    nodes: Vec<Node>,
    root: Id,
}

impl Pickle {
    /// Parses a file. `None` if it is no pickle. Several pickles in a row are read as one list.
    pub fn parse(place: impl Display, blob: &Blob) -> Result<Option<Self>> {
        // Protocols 0 and 1 have no header: they show only by making sense to the end.
        if !has_header(blob) && !matches!(blob.first(), Some(b'c' | b'(' | b'}' | b']')) {
            return Ok(None);
        }
        let mut machine = machine::Machine::new(blob);
        match machine.run() {
            _ if machine.is_overfull() => Err(Error::TooLarge {
                place: place.to_string(),
                cause: format!(
                    "the pickle holds over {MAX_OBJECTS} objects, or more than fit in memory"
                ),
                advice: "Pickle the model alone, without the data around it.",
            }),
            Ok(root) if has_header(blob) || blob[machine.position..].trim_ascii().is_empty() => {
                Ok(Some(Self {
                    nodes: machine.nodes,
                    root,
                }))
            }
            Err(cause) if has_header(blob) => Err(Error::damaged(
                place,
                format!("the pickle breaks at byte {}: {cause}", machine.start),
            )),
            _ => Ok(None),
        }
    }

    /// The object that was pickled.
    pub fn root(&self) -> Value<'_> {
        Value {
            nodes: &self.nodes,
            id: self.root,
        }
    }

    /// The dotted names of the classes and functions that it refers to, in the order of the file.
    pub fn globals(&self) -> impl Iterator<Item = String> {
        (0..self.nodes.len() as Id).filter_map(|id| self.root().at(id).global())
    }
}

/// An object in a [`Pickle`]. It may contain itself, so a walk needs a bound.
#[derive(Clone, Copy)]
pub struct Value<'p> {
    nodes: &'p [Node],
    id: Id,
}

impl<'p> Value<'p> {
    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    fn node(self) -> &'p Node {
        &self.nodes[self.id as usize]
    }

    fn object(self) -> Option<&'p Object> {
        if let Node::Object(object) = self.node() {
            Some(object)
        } else {
            None
        }
    }

    fn state(self) -> Option<Self> {
        Some(self.at(self.object()?.state?))
    }

    fn argument(self, position: usize) -> Option<Self> {
        self.at(self.object()?.arguments).item(position)
    }

    fn item(self, position: usize) -> Option<Self> {
        self.items()?.nth(position)
    }

    /// Whether it is `None`.
    pub fn is_none(self) -> bool {
        matches!(self.node(), Node::None)
    }

    /// Its value, if it is a number or a bool, of Python or NumPy.
    pub fn number(self) -> Option<f64> {
        match self.node() {
            Node::Bool(truth) => Some((*truth).into()),
            Node::Int(int) => Some(*int as f64),
            Node::Float(float) => Some(*float),
            _ => self.numpy_scalar(),
        }
    }

    /// Its value, if it is a whole number that is not negative.
    pub fn size(self) -> Option<usize> {
        self.number()
            .filter(|number| *number >= 0.0 && number.fract() == 0.0)
            .map(|number| number as usize)
    }

    /// Its text, if it is a string of Python 2 or 3 that is short enough to be a name.
    pub fn name(self) -> Option<&'p str> {
        match self.node() {
            Node::Text(text) | Node::Bytes(text) if text.len() <= 512 => str::from_utf8(text).ok(),
            _ => None,
        }
    }

    /// Its content, if it is `bytes` or a `bytearray`, however the protocol spells them. Text that
    /// is too long for so many bytes is not decoded, since many objects can share it.
    fn bytes(self, expected: usize) -> Option<Blob> {
        let inner = match self.class().as_deref() {
            Some(
                "builtins.bytes"
                | "__builtin__.bytes"
                | "builtins.bytearray"
                | "__builtin__.bytearray",
            ) => {
                let Some(argument) = self.argument(0) else {
                    return Some(Blob::default());
                };
                argument
            }
            _ => self,
        };
        let is_encoded = inner.class().as_deref() == Some("_codecs.encode");
        let content = if is_encoded {
            inner.argument(0)?
        } else {
            inner
        };
        match content.node() {
            Node::Bytes(bytes) => Some((**bytes).clone()),
            Node::Text(text) if self.object().is_some() && text.len() / 2 <= expected => {
                text::latin1(text).map(Blob::from)
            }
            _ => None,
        }
    }

    /// The dotted name of the class or function that it refers to.
    pub fn global(self) -> Option<String> {
        let Node::Global(module, name) = *self.node() else {
            return None;
        };
        Some(format!(
            "{}.{}",
            self.at(module).name()?,
            self.at(name).name()?
        ))
    }

    /// The dotted name of its class, or of the function that would have made it.
    pub fn class(self) -> Option<String> {
        let callable = self.at(self.object()?.callable).global()?;
        match callable
            .strip_prefix("copyreg.")
            .or(callable.strip_prefix("copy_reg."))
        {
            Some("_reconstructor" | "__newobj__") => self.argument(0)?.global(),
            _ => Some(callable),
        }
    }

    /// Its class without the module.
    pub fn class_name(self) -> Option<String> {
        self.class()?.rsplit('.').next().map(str::to_owned)
    }

    /// Its elements, if it is a tuple, a list or a set.
    pub fn items(self) -> Option<impl ExactSizeIterator<Item = Self>> {
        let (Node::Tuple(ids) | Node::List(ids)) = self.node() else {
            return None;
        };
        Some(ids.iter().map(move |&id| self.at(id)))
    }

    /// Its keys and values in order, if it is a dict, or its attributes, if it is a plain object.
    pub fn entries(
        self,
    ) -> Option<impl DoubleEndedIterator<Item = (Self, Self)> + ExactSizeIterator> {
        let ids = match (self.node(), self.state().map(Self::node)) {
            (Node::Object(object), _) if !object.entries.is_empty() => &object.entries,
            (Node::Dict(ids), _) | (_, Some(Node::Dict(ids))) => ids,
            _ => return None,
        };
        Some(
            ids.chunks_exact(2)
                .map(move |pair| (self.at(pair[0]), self.at(pair[1]))),
        )
    }

    /// The value of one key or attribute.
    pub fn get(self, name: &str) -> Option<Self> {
        self.entries()?
            .rfind(|(key, _)| key.name() == Some(name))
            .map(|(_, value)| value)
    }

    /// What it is, in a few words.
    pub fn describe(self) -> String {
        match self.node() {
            Node::Tuple(_) => "a tuple".into(),
            Node::List(_) => "a list".into(),
            Node::Dict(_) => "a dict".into(),
            Node::Text(_) | Node::Bytes(_) => "a string".into(),
            Node::Global(..) => "a reference to a class or function".into(),
            Node::Object(_) if self.array().is_some() => "a NumPy array".into(),
            Node::Object(_) => self.class().map_or("an object".into(), |class| {
                format!("a {}", class.escape_debug())
            }),
            _ => "a plain value".into(),
        }
    }
}

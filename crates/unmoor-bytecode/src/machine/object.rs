//! Python's values. Those that hold others live in the machine's heap, so that nothing has to
//! follow a deep or circular one in order to drop it.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde_json::Value as Json;
use unmoor_formats::marshal::Constant;
use unmoor_model::{Code, Finding};

use crate::instruction::Kind;
use crate::{Result, refusal};

/// How many instructions and items of lists one evaluation may go through.
pub const MAX_WORK: usize = 1_000_000;
/// How deep lists and calls may nest.
pub const MAX_DEPTH: usize = 32;

/// A text, by its position in the heap. Equal texts have equal positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text(usize);

/// A value. Equality is Python's `is`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Object {
    /// No value at all: an unset variable, or a gap on the stack.
    Null,
    None,
    Ellipsis,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A string. It also stands for a type of tensors, by its name.
    Text(Text),
    /// A module or a function of a library, by its dotted path.
    Name(Text),
    /// A tensor, by its position in the trace.
    Tensor(usize),
    Code(usize),
    Group(Kind, usize),
}

impl Object {
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Group(kind, _) => Some(kind),
            _ => None,
        }
    }

    /// Whether it has a length, and items by position.
    pub fn is_sequence(self) -> bool {
        matches!(
            self.kind(),
            Some(Kind::Tuple | Kind::List | Kind::Shape | Kind::Array)
        )
    }

    pub fn is_tensor(self) -> bool {
        matches!(self, Self::Tensor(_))
    }

    pub fn as_int(self) -> Option<i64> {
        match self {
            Self::Int(int) => Some(int),
            Self::Bool(truth) => Some(truth.into()),
            _ => None,
        }
    }

    pub fn as_number(self) -> Option<f64> {
        match self {
            Self::Float(float) => Some(float),
            other => other.as_int().map(|int| int as f64),
        }
    }

    pub fn int(self) -> Result<i64> {
        self.as_int().ok_or_else(|| self.misused("a whole number"))
    }

    pub fn number(self) -> Result<f64> {
        self.as_number().ok_or_else(|| self.misused("a number"))
    }

    /// What it is, for a message.
    pub fn description(self) -> &'static str {
        match self {
            Self::Null => "a variable that has no value",
            Self::None => "None (or a size that is not fixed)",
            Self::Ellipsis => "an ellipsis",
            Self::Bool(_) | Self::Int(_) | Self::Float(_) => "a number",
            Self::Text(_) => "a string",
            Self::Name(_) => "a module or a function",
            Self::Tensor(_) => "a tensor",
            Self::Code(_) | Self::Group(Kind::Function | Kind::Method, _) => "a function",
            Self::Group(Kind::Dict, _) => "a dict",
            Self::Group(Kind::Array, _) => "an array",
            Self::Group(..) => "a list",
        }
    }

    /// The refusal of a value that stands where another kind is needed.
    pub fn misused(self, needed: &str) -> Finding {
        refusal(format!("uses {} as {needed}", self.description()))
    }
}

#[derive(Default)]
pub struct Heap {
    groups: Vec<Vec<Object>>,
    texts: Vec<Rc<str>>,
    positions: FxHashMap<Rc<str>, usize>,
    work: Cell<usize>,
}

impl Heap {
    pub fn work(&self) -> usize {
        self.work.get()
    }

    fn count(&self, steps: usize) {
        self.work.set(self.work.get().saturating_add(steps));
    }

    /// Counts work that is about to be done, and refuses it past the budget.
    pub fn spend(&self, steps: usize) -> Result<()> {
        self.count(steps);
        if self.work() > MAX_WORK {
            let cause = format!("takes over {MAX_WORK} steps to read");
            return Err(Finding::new(Code::TooLarge, cause, ""));
        }
        Ok(())
    }

    /// The same for one step of a walk that has come to this depth.
    pub fn descend(&self, depth: usize) -> Result<usize> {
        if depth >= MAX_DEPTH {
            let cause = format!("nests lists or calls over {MAX_DEPTH} deep");
            return Err(Finding::new(Code::TooLarge, cause, ""));
        }
        self.spend(1)?;
        Ok(depth + 1)
    }

    fn intern(&mut self, text: &str) -> Text {
        self.count(text.len() / 8);
        let position = *self
            .positions
            .entry(text.into())
            .or_insert(self.texts.len());
        if position == self.texts.len() {
            self.texts.push(text.into());
        }
        Text(position)
    }

    pub fn text(&mut self, text: &str) -> Object {
        Object::Text(self.intern(text))
    }

    pub fn name(&mut self, path: &str) -> Object {
        Object::Name(self.intern(path))
    }

    pub fn read(&self, Text(position): Text) -> Rc<str> {
        self.count(self.texts[position].len() / 8);
        self.texts[position].clone()
    }

    pub fn string(&self, object: Object) -> Result<Rc<str>> {
        match object {
            Object::Text(text) => Ok(self.read(text)),
            other => Err(other.misused("a string")),
        }
    }

    pub fn group(&mut self, kind: Kind, items: Vec<Object>) -> Object {
        self.count(items.len());
        self.groups.push(items);
        Object::Group(kind, self.groups.len() - 1)
    }

    pub fn list(&mut self, items: impl IntoIterator<Item = Object>) -> Object {
        self.group(Kind::List, items.into_iter().collect())
    }

    pub fn ints(&mut self, ints: impl IntoIterator<Item = i64>) -> Object {
        self.list(ints.into_iter().map(Object::Int))
    }

    /// What a group holds. Any other value holds nothing.
    pub fn view(&self, object: Object) -> &[Object] {
        match object {
            Object::Group(_, position) => &self.groups[position],
            _ => &[],
        }
    }

    /// A copy of that.
    pub fn items(&self, object: Object) -> Vec<Object> {
        self.count(self.view(object).len());
        self.view(object).to_vec()
    }

    /// What a group of this kind holds, to be changed.
    pub fn items_mut(&mut self, object: Object, kind: Kind) -> Result<&mut Vec<Object>> {
        match object {
            Object::Group(own, position) if own == kind => Ok(&mut self.groups[position]),
            other => Err(other.misused("something that can be changed")),
        }
    }

    /// A constant of some code.
    pub fn constant(&mut self, constant: &Constant) -> Result<Object> {
        self.spend(1)?;
        let (kind, items) = match constant {
            Constant::None => return Ok(Object::None),
            Constant::Ellipsis => return Ok(Object::Ellipsis),
            Constant::Bool(truth) => return Ok(Object::Bool(*truth)),
            Constant::Int(int) => return Ok(Object::Int(*int)),
            Constant::Float(float) => return Ok(Object::Float(*float)),
            Constant::Text(bytes) => return Ok(self.text(&String::from_utf8_lossy(bytes))),
            Constant::Code(position) => return Ok(Object::Code(*position)),
            Constant::Other => return Err(refusal("holds a complex or a very large number")),
            Constant::Tuple(items) => (Kind::Tuple, items),
            Constant::Slice(bounds) => (Kind::Slice, bounds),
        };
        let items = items.iter().map(|item| self.constant(item));
        let items = items.collect::<Result<_>>()?;
        Ok(self.group(kind, items))
    }

    /// A value that the file stores as JSON, where a tuple or an array has become a list.
    pub fn stored(&mut self, json: &Json) -> Object {
        match json {
            Json::Null => Object::None,
            Json::Bool(truth) => Object::Bool(*truth),
            Json::Number(number) => match number.as_i64() {
                Some(int) => Object::Int(int),
                None => Object::Float(number.as_f64().unwrap_or(f64::NAN)),
            },
            Json::String(text) if unmoor_formats::json::SPECIALS.contains(&&**text) => {
                Object::Float(text.parse().unwrap_or(f64::NAN))
            }
            Json::String(text) => self.text(text),
            Json::Array(items) => {
                let items = items.iter().map(|item| self.stored(item)).collect();
                self.group(Kind::List, items)
            }
            Json::Object(entries) => {
                let mut items = Vec::new();
                for (key, value) in entries {
                    items.extend([self.text(key), self.stored(value)]);
                }
                self.group(Kind::Dict, items)
            }
        }
    }
}

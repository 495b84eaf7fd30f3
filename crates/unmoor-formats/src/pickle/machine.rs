//! The stack machine of protocols 0 to 5. Each opcode takes time in proportion to what it reads or
//! pops.

use std::collections::HashMap;

use unmoor_graph::Blob;

use super::numpy::Trailer;
use super::{Id, MAX_OBJECTS, Node, Object, Value, has_header, text};

type Step<T = ()> = Result<T, &'static str>;

const CUT_SHORT: &str = "the file ends too soon";
const EMPTY_STACK: &str = "an opcode lacks its operands";
const BAD_NUMBER: &str = "a number is malformed";
/// How deep joblib's pickles of object arrays may nest.
const MAX_NESTING: usize = 64;
const STEPS_BETWEEN_CHECKS: usize = 256;

/// The state of one pickle. joblib writes an array of objects as a pickle within the pickle.
#[derive(Default)]
struct Frame {
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<usize, Id>,
}

pub(super) struct Machine<'a> {
    blob: &'a Blob,
    pub position: usize,
    /// Where the opcode in hand starts.
    pub start: usize,
    pub nodes: Vec<Node>,
    frame: Frame,
    suspended: Vec<Frame>,
}

impl<'a> Machine<'a> {
    pub fn new(blob: &'a Blob) -> Self {
        Self {
            blob,
            position: 0,
            start: 0,
            nodes: Vec::new(),
            frame: Frame::default(),
            suspended: Vec::new(),
        }
    }

    /// Runs to the end, and gives the root.
    pub fn run(&mut self) -> Step<Id> {
        let mut roots = Vec::new();
        for steps in 0usize.. {
            if steps % STEPS_BETWEEN_CHECKS == 0 && self.is_overfull() {
                break;
            }
            self.start = self.position;
            let [opcode] = self.fixed()?;
            if opcode != b'.' {
                self.step(opcode)?;
                continue;
            }
            let result = self.pop()?;
            if let Some(outer) = self.suspended.pop() {
                self.frame = outer;
                self.top_object()?.raw = Some(result);
                continue;
            }
            roots.push(result);
            if !has_header(&self.blob[self.position..]) {
                return Ok(if roots.len() == 1 {
                    result
                } else {
                    self.add(Node::List(roots))
                });
            }
            self.frame = Frame::default();
        }
        Err("there are too many objects")
    }

    /// Whether it is past the limit, or has no memory for the next steps.
    pub fn is_overfull(&mut self) -> bool {
        let Frame { stack, marks, memo } = &mut self.frame;
        let room = 4 * STEPS_BETWEEN_CHECKS;
        let grown = [
            self.nodes.try_reserve(room),
            stack.try_reserve(room),
            marks.try_reserve(room),
            memo.try_reserve(room),
        ];
        let counts = [self.nodes.len(), stack.len(), marks.len(), memo.len()];
        grown.iter().any(Result::is_err) || counts.iter().any(|&count| count > MAX_OBJECTS)
    }

    fn step(&mut self, opcode: u8) -> Step {
        let node = match opcode {
            b'N' => Node::None,
            0x88 | 0x89 => Node::Bool(opcode == 0x88),
            b'I' | b'L' => text::integer(self.line()?).ok_or(BAD_NUMBER)?,
            b'J' => Node::Int(i32::from_le_bytes(self.fixed()?).into()),
            b'K' => Node::Int(self.unsigned(1)? as i64),
            b'M' => Node::Int(self.unsigned(2)? as i64),
            0x8a => long(&self.counted(1)?),
            0x8b => long(&self.counted(4)?),
            b'F' => Node::Float(text::parse(self.line()?).ok_or(BAD_NUMBER)?),
            b'G' => Node::Float(f64::from_be_bytes(self.fixed()?)),
            b'S' => Node::Bytes(owned(
                text::quoted(self.line()?).ok_or("a string is malformed")?,
            )),
            b'V' => Node::Text(owned(
                text::escaped(self.line()?).ok_or("a string is malformed")?,
            )),
            b'U' | b'C' => Node::Bytes(self.counted(1)?),
            b'T' | b'B' => Node::Bytes(self.counted(4)?),
            0x8e | 0x96 => Node::Bytes(self.counted(8)?),
            0x8c => Node::Text(self.counted(1)?),
            b'X' => Node::Text(self.counted(4)?),
            0x8d => Node::Text(self.counted(8)?),
            b')' => Node::Tuple(Vec::new()),
            0x85..=0x87 => Node::Tuple(self.pop_last(usize::from(opcode - 0x84))?),
            b't' => Node::Tuple(self.pop_marked()?),
            b']' | 0x8f => Node::List(Vec::new()),
            b'l' | 0x91 => Node::List(self.pop_marked()?),
            b'}' => Node::Dict(Vec::new()),
            b'd' => Node::Dict(pairs(self.pop_marked()?)?),
            b'c' => self.global()?,
            0x93 => self.pop_last(2).map(|ids| Node::Global(ids[0], ids[1]))?,
            // REDUCE, NEWOBJ and NEWOBJ_EX, whose keyword arguments are kept as items.
            b'R' | 0x81 | 0x92 => {
                let ids = self.pop_last(if opcode == 0x92 { 3 } else { 2 })?;
                Node::Object(Box::new(Object {
                    callable: ids[0],
                    arguments: ids[1],
                    items: ids[2..].to_vec(),
                    ..Object::default()
                }))
            }
            // INST and OBJ, the classes of Python 2.
            b'i' | b'o' => {
                let mut ids = self.pop_marked()?;
                let callable = match opcode {
                    b'i' => self.global().map(|global| self.add(global))?,
                    _ if ids.is_empty() => return Err(EMPTY_STACK),
                    _ => ids.remove(0),
                };
                let arguments = self.add(Node::Tuple(ids));
                Node::Object(Box::new(Object {
                    callable,
                    arguments,
                    ..Object::default()
                }))
            }
            // Persistent ids, extension codes and out-of-band buffers.
            b'P' => self.line().map(|_| Node::Opaque)?,
            b'Q' => self.pop().map(|_| Node::Opaque)?,
            0x82..=0x84 => self.unsigned(1 << (opcode - 0x82)).map(|_| Node::Opaque)?,
            0x97 => Node::Opaque,
            _ => return self.rearrange(opcode),
        };
        let id = self.add(node);
        self.frame.stack.push(id);
        Ok(())
    }

    /// The opcodes that make no object.
    fn rearrange(&mut self, opcode: u8) -> Step {
        match opcode {
            0x80 if self.unsigned(1)? > 5 => return Err("the protocol is later than 5"),
            0x80 | 0x98 => {}
            // A frame only helps a reader to buffer.
            0x95 => _ = self.unsigned(8)?,
            b'(' => self.frame.marks.push(self.frame.stack.len()),
            b'0' if self.frame.marks.last() == Some(&self.frame.stack.len()) => {
                _ = self.frame.marks.pop()
            }
            b'0' => _ = self.pop()?,
            b'1' => _ = self.pop_marked()?,
            b'2' => self.frame.stack.push(self.top()?),
            b'p' | b'q' | b'r' | 0x94 => {
                let key = match opcode {
                    0x94 => self.frame.memo.len(),
                    _ => self.memo_key(opcode == b'p', opcode == b'q')?,
                };
                self.frame.memo.insert(key, self.top()?);
            }
            b'g' | b'h' | b'j' => {
                let key = self.memo_key(opcode == b'g', opcode == b'h')?;
                let id = self
                    .frame
                    .memo
                    .get(&key)
                    .ok_or("a reference leads nowhere")?;
                self.frame.stack.push(*id);
            }
            b'a' | b'e' | 0x90 => {
                let ids = if opcode == b'a' {
                    self.pop_last(1)?
                } else {
                    self.pop_marked()?
                };
                match self.top_mut()? {
                    Node::List(items) => items.extend(ids),
                    _ => self.top_object()?.items.extend(ids),
                }
            }
            b's' | b'u' => {
                let ids = pairs(if opcode == b's' {
                    self.pop_last(2)?
                } else {
                    self.pop_marked()?
                })?;
                match self.top_mut()? {
                    Node::Dict(entries) => entries.extend(ids),
                    _ => self.top_object()?.entries.extend(ids),
                }
            }
            b'b' => self.build()?,
            _ => return Err("an opcode is unknown"),
        }
        Ok(())
    }

    fn build(&mut self) -> Step {
        let state = self.pop()?;
        // dill sets the state of classes and functions too, which tells nothing that we read.
        let Ok(object) = self.top_object() else {
            return self.top().map(|_| ());
        };
        object.state = Some(state);
        let built = Value {
            nodes: &self.nodes,
            id: self.top()?,
        };
        match built.joblib_trailer()? {
            Trailer::None => {}
            Trailer::Pickle if self.suspended.len() >= MAX_NESTING => {
                return Err("arrays nest too deep");
            }
            Trailer::Pickle => self.suspended.push(std::mem::take(&mut self.frame)),
            Trailer::Elements { padded, length } => {
                if padded {
                    self.counted(1)?;
                }
                let elements = Node::Bytes(self.take(length)?);
                self.top_object()?.raw = Some(self.add(elements));
            }
        }
        Ok(())
    }

    fn add(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        self.nodes.len() as Id - 1
    }

    fn global(&mut self) -> Step<Node> {
        let mut name = || {
            self.line()
                .map(|line| self.add(Node::Text(owned(line.to_vec()))))
        };
        Ok(Node::Global(name()?, name()?))
    }

    fn memo_key(&mut self, is_text: bool, is_short: bool) -> Step<usize> {
        if is_text {
            return text::parse(self.line()?).ok_or(BAD_NUMBER);
        }
        let width = if is_short { 1 } else { 4 };
        Ok(self.unsigned(width)? as usize)
    }

    fn top(&self) -> Step<Id> {
        self.frame.stack.last().copied().ok_or(EMPTY_STACK)
    }

    fn top_mut(&mut self) -> Step<&mut Node> {
        let id = self.top()?;
        Ok(&mut self.nodes[id as usize])
    }

    fn top_object(&mut self) -> Step<&mut Object> {
        match self.top_mut()? {
            Node::Object(object) => Ok(object),
            _ => Err("items are added to something that cannot hold them"),
        }
    }

    fn pop(&mut self) -> Step<Id> {
        self.frame.stack.pop().ok_or(EMPTY_STACK)
    }

    fn pop_last(&mut self, count: usize) -> Step<Vec<Id>> {
        let start = self
            .frame
            .stack
            .len()
            .checked_sub(count)
            .ok_or(EMPTY_STACK)?;
        Ok(self.frame.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> Step<Vec<Id>> {
        let mark = self.frame.marks.pop().ok_or(EMPTY_STACK)?;
        let count = self.frame.stack.len().checked_sub(mark);
        self.pop_last(count.ok_or(EMPTY_STACK)?)
    }

    fn read(&mut self, length: usize) -> Step<&'a [u8]> {
        let bytes = self.blob[self.position..].get(..length).ok_or(CUT_SHORT)?;
        self.position += length;
        Ok(bytes)
    }

    fn fixed<const N: usize>(&mut self) -> Step<[u8; N]> {
        self.read(N)?.try_into().map_err(|_| CUT_SHORT)
    }

    fn unsigned(&mut self, width: usize) -> Step<u64> {
        Ok(self
            .read(width)?
            .iter()
            .rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// The next bytes, without a copy.
    fn take(&mut self, length: u64) -> Step<Box<Blob>> {
        let part = self
            .blob
            .part(self.position as u64, length)
            .ok_or(CUT_SHORT)?;
        self.position += part.len();
        Ok(Box::new(part))
    }

    /// The bytes that follow a length of this width.
    fn counted(&mut self, width: usize) -> Step<Box<Blob>> {
        self.unsigned(width).and_then(|length| self.take(length))
    }

    fn line(&mut self) -> Step<&'a [u8]> {
        let length = self.blob[self.position..]
            .iter()
            .position(|&byte| byte == b'\n')
            .ok_or(CUT_SHORT)?;
        let line = &self.read(length + 1)?[..length];
        Ok(line.strip_suffix(b"\r").unwrap_or(line))
    }
}

fn owned(bytes: Vec<u8>) -> Box<Blob> {
    Box::new(bytes.into())
}

fn pairs(ids: Vec<Id>) -> Step<Vec<Id>> {
    if !ids.len().is_multiple_of(2) {
        return Err("a key lacks its value");
    }
    Ok(ids)
}

/// A little-endian integer in two's complement.
fn long(bytes: &[u8]) -> Node {
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) {
        -1
    } else {
        0
    };
    match bytes.len() {
        0..=8 => Node::Int(
            bytes
                .iter()
                .rfold(sign, |number, &byte| number << 8 | i64::from(byte)),
        ),
        _ => Node::Opaque,
    }
}

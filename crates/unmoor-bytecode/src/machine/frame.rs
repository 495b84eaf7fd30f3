//! Runs the instructions of one call.

use itertools::Itertools;

use super::{Arguments, Machine, Object, malformed};
use crate::instruction::{CallLayout, Instruction, Kind, Operator, Part};
use crate::{Result, refusal};

/// The flag of a function that yields.
const GENERATOR: u32 = 0x20;

#[derive(Default)]
struct Frame {
    code: usize,
    locals: Vec<Object>,
    stack: Vec<Object>,
    /// The position of the next instruction.
    next: usize,
    /// For each loop that was entered, the height of the stack and where `break` goes.
    loops: Vec<(usize, usize)>,
    /// A generator runs to its end at once.
    yielded: Vec<Object>,
}

impl Frame {
    fn pop(&mut self) -> Result<Object> {
        self.stack.pop().ok_or_else(malformed)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Object>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_if(&mut self, is_there: bool) -> Result<Object> {
        if is_there {
            self.pop()
        } else {
            Ok(Object::Null)
        }
    }

    /// The position in the stack of the value at a depth.
    fn position(&self, depth: usize) -> Result<usize> {
        match self.stack.len().checked_sub(depth) {
            Some(position) if depth > 0 => Ok(position),
            _ => Err(malformed()),
        }
    }

    fn peek(&self, depth: usize) -> Result<Object> {
        Ok(self.stack[self.position(depth)?])
    }
}

fn unless_unset(value: Option<&Object>) -> Result<Object> {
    match value {
        None | Some(Object::Null) => Err(Object::Null.misused("if it had one")),
        Some(value) => Ok(*value),
    }
}

impl Machine<'_, '_> {
    /// Runs the code at a position, whose parameters and free variables are set.
    pub(super) fn run(&mut self, code: usize, locals: Vec<Object>) -> Result<Object> {
        let program = self.program;
        let mut frame = Frame {
            code,
            locals,
            ..Frame::default()
        };
        loop {
            self.heap.spend(1)?;
            let instruction = program.instructions[code].get(frame.next);
            let instruction = instruction.ok_or_else(malformed)?;
            frame.next += 1;
            if *instruction == Instruction::Return {
                break;
            }
            if let Some(result) = self.step(&mut frame, instruction)? {
                frame.stack.push(result);
            }
        }
        if program.codes[code].flags & GENERATOR != 0 {
            return Ok(self.heap.list(frame.yielded));
        }
        frame.pop()
    }

    /// Carries out an instruction, and gives the value that it pushes last, if any.
    fn step(&mut self, frame: &mut Frame, instruction: &Instruction) -> Result<Option<Object>> {
        use Instruction::*;
        Ok(Some(match *instruction {
            Copy(depth) => frame.peek(depth)?,
            PushNull => Object::Null,
            PushNone => Object::None,
            PushInt(int) => Object::Int(int),
            PushConstant(position) => {
                let constants = &self.program.codes[frame.code].constants;
                self.heap.constant(&constants[position])?
            }
            PushBuiltIn(name) => self.heap.name(&format!("builtins.{name}")),
            LoadGlobal(ref name) => self.modules.global(self, name)?,
            LoadLocal(local) => unless_unset(frame.locals.get(local))?,
            TakeLocal(local) => std::mem::replace(&mut frame.locals[local], Object::Null),
            LoadCell(local) => unless_unset(self.heap.view(frame.locals[local]).first())?,
            Attribute(ref name) => self.attribute(frame.pop()?, name)?,
            Import(ref path) => {
                // `import a.b` gives `a`, and `from a.b import c` needs `a.b`.
                let takes_names = frame.pop_many(2)?[1] != Object::None;
                let package = path.split('.').next().unwrap_or(path);
                self.modules
                    .member(self, if takes_names { path } else { package })?
            }
            Prefix(prefix) => self.prefix(prefix, frame.pop()?)?,
            Binary(operator) => {
                let right = frame.pop()?;
                self.binary(operator, frame.pop()?, right)?
            }
            AddInPlace => {
                let right = frame.pop()?;
                let left = frame.pop()?;
                if left.kind() == Some(Kind::List) && right.is_sequence() {
                    self.extend(left, right)?;
                    left
                } else {
                    self.binary(Operator::Add, left, right)?
                }
            }
            Subscript => {
                let key = frame.pop()?;
                self.subscript(frame.pop()?, key)?
            }
            Build(kind, count) => {
                let mut items = frame.pop_many(count)?;
                if kind == Kind::Slice {
                    items.resize(3, Object::None);
                }
                self.heap.group(kind, items)
            }
            Join(kind, count) => {
                let mut items = Vec::new();
                for part in frame.pop_many(count)? {
                    self.heap.spend(1)?;
                    items.extend(self.spread(part, kind)?);
                }
                self.heap.group(kind, items)
            }
            BuildWithKeys(count) => {
                let keys = self.heap.items(frame.pop()?);
                if keys.len() != count {
                    return Err(malformed());
                }
                let items = keys.into_iter().interleave(frame.pop_many(count)?);
                self.heap.group(Kind::Dict, items.collect())
            }
            Format(count) => frame.pop_many(count).map(|_| self.formatted_text())?,
            MakeFunction => {
                let mut parts = vec![Object::None; Part::Closure as usize + 1];
                parts[Part::Code as usize] = frame.pop()?;
                self.heap.group(Kind::Function, parts)
            }
            SetPart(part) => {
                let function = frame.pop()?;
                self.heap.items_mut(function, Kind::Function)?[part as usize] = frame.pop()?;
                function
            }
            Call(layout) => {
                let (function, arguments) = self.pop_call(frame, layout)?;
                self.call(function, arguments)?
            }
            Iterate => self.iterator(frame.pop()?)?,
            Next(exit) => {
                // From Python 3.13, a generator may be handed the sequence itself.
                let iterator = self.iterator(frame.pop()?)?;
                frame.stack.push(iterator);
                let item = self.heap.items_mut(iterator, Kind::Iterator)?.pop();
                if item.is_none() {
                    frame.next = exit;
                }
                item.unwrap_or(Object::Null)
            }
            Yield => {
                let item = frame.pop()?;
                frame.yielded.push(item);
                Object::None
            }
            _ => return self.step_without_result(frame, instruction).and(Ok(None)),
        }))
    }

    fn step_without_result(&mut self, frame: &mut Frame, instruction: &Instruction) -> Result<()> {
        use Instruction::*;
        match *instruction {
            Pop => _ = frame.pop()?,
            Swap(depth) => {
                let (other, top) = (frame.position(depth)?, frame.position(1)?);
                frame.stack.swap(other, top);
            }
            Sink(depth) => {
                self.heap.spend(depth / 8)?;
                let position = frame.position(depth)?;
                frame.stack[position..].rotate_right(1);
            }
            StoreLocal(local) => frame.locals[local] = frame.pop()?,
            MakeCell(local) => {
                frame.locals[local] = self.heap.group(Kind::Cell, vec![frame.locals[local]]);
            }
            StoreCell(local) => {
                *self.heap.items_mut(frame.locals[local], Kind::Cell)? = vec![frame.pop()?];
            }
            StoreItem => {
                let key = frame.pop()?;
                let container = frame.pop()?;
                self.store_item(container, key, frame.pop()?)?;
            }
            Append { count, depth } => {
                let items = frame.pop_many(count)?;
                let kind = if count == 2 { Kind::Dict } else { Kind::List };
                self.heap.items_mut(frame.peek(depth)?, kind)?.extend(items);
            }
            Extend(depth) => {
                let more = frame.pop()?;
                self.extend(frame.peek(depth)?, more)?;
            }
            Unpack { before, after } => {
                let items = self.unpack(frame.pop()?, before, after)?;
                frame.stack.extend(items.into_iter().rev());
            }
            JumpIf(truth, target) => {
                if self.truth(frame.pop()?)? == truth {
                    frame.next = target;
                }
            }
            Jump(target) => frame.next = target,
            EnterLoop(target) => frame.loops.push((frame.stack.len(), target)),
            LeaveLoop => _ = frame.loops.pop(),
            Break => {
                let (height, target) = frame.loops.pop().ok_or_else(malformed)?;
                frame.stack.truncate(height);
                frame.next = target;
            }
            _ => return Err(refusal("raises an exception for inputs of these shapes")),
        }
        Ok(())
    }

    /// Takes a function and its arguments off the stack.
    fn pop_call(&mut self, frame: &mut Frame, layout: CallLayout) -> Result<(Object, Arguments)> {
        let names = self.heap.items(frame.pop_if(layout.has_names)?);
        let mapping = frame.pop_if(layout.has_mapping)?;
        let sequence = frame.pop_if(layout.has_sequence)?;
        let mut pairs = frame.pop_many(2 * layout.pairs)?;
        let named_values = frame.pop_many(names.len())?;
        let unnamed_count = layout.values.checked_sub(names.len());
        let function_count = 1 + usize::from(layout.has_neighbour);
        let mut positional =
            frame.pop_many(unnamed_count.ok_or_else(malformed)? + function_count)?;
        positional.retain(|&value| value != Object::Null);
        if positional.is_empty() {
            return Err(malformed());
        }
        let function = positional.remove(0);
        if sequence != Object::Null {
            positional.extend(self.iterate(sequence)?);
        }
        pairs.extend(names.into_iter().interleave(named_values));
        if mapping != Object::Null {
            pairs.extend(self.spread(mapping, Kind::Dict)?);
        }
        let mut keywords = Vec::new();
        for (key, value) in pairs.into_iter().tuples() {
            keywords.push((self.heap.string(key)?, value));
        }
        Ok((
            function,
            Arguments {
                positional,
                keywords,
            },
        ))
    }
}

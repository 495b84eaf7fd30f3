//! Writes instructions out as one Python expression.

use itertools::Itertools;
use unmoor_formats::marshal::Constant;

use crate::instruction::{CallLayout, Instruction, Kind, Prefix};
use crate::reading::Program;

/// How many instructions are followed, and how long any part of the text may grow.
const MAX_STEPS: usize = 4_000;
const MAX_CHARACTERS: usize = 400;
/// How deep branches and inner functions may nest.
const MAX_DEPTH: usize = 12;

#[derive(Clone, Default)]
struct Term {
    text: String,
    /// Whether it needs parentheses as an operand.
    is_compound: bool,
    /// The items, if it is a tuple that is written out.
    items: Vec<String>,
    /// The code that it is, or of which it is a function.
    code: Option<usize>,
}

impl Term {
    fn atom(text: impl Into<String>) -> Self {
        let mut text: String = text.into();
        if let Some((end, _)) = text.char_indices().nth(MAX_CHARACTERS) {
            text.replace_range(end.., "…");
        }
        Self {
            text,
            ..Self::default()
        }
    }

    fn compound(text: String) -> Self {
        Self {
            is_compound: true,
            ..Self::atom(text)
        }
    }

    fn group(kind: Kind, items: Vec<String>) -> Self {
        let bound = |item: &String| {
            if item == "None" {
                String::new()
            } else {
                item.clone()
            }
        };
        let pair = |(key, value)| format!("{key}: {value}");
        let text = match (kind, &items[..]) {
            (Kind::Slice, [start, stop, step]) if step == "None" => {
                format!("{}:{}", bound(start), bound(stop))
            }
            (Kind::Slice, bounds) => bounds.iter().map(bound).join(":"),
            (Kind::Dict, _) => format!("{{{}}}", items.iter().tuples().map(pair).join(", ")),
            (Kind::Tuple, [sole]) => format!("({sole},)"),
            (Kind::Tuple, _) => format!("({})", items.join(", ")),
            _ => format!("[{}]", items.join(", ")),
        };
        let items = if kind == Kind::Tuple && items.len() <= 64 {
            items
        } else {
            Vec::new()
        };
        Self {
            items,
            ..Self::atom(text)
        }
    }

    fn operand(&self) -> String {
        if self.is_compound {
            format!("({})", self.text)
        } else {
            self.text.clone()
        }
    }
}

#[derive(Clone)]
struct State {
    stack: Vec<Term>,
    /// What was assigned to each variable, if anything.
    assigned: Vec<Option<Term>>,
}

impl State {
    fn pop_many(&mut self, count: usize) -> Option<Vec<Term>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_texts(&mut self, count: usize) -> Option<Vec<String>> {
        Some(
            self.pop_many(count)?
                .into_iter()
                .map(|term| term.text)
                .collect(),
        )
    }

    fn position(&self, depth: usize) -> Option<usize> {
        self.stack.len().checked_sub(depth).filter(|_| depth > 0)
    }
}

struct Writer<'a> {
    program: &'a Program,
    steps: usize,
}

impl Writer<'_> {
    fn constant(&mut self, constant: &Constant) -> Option<Term> {
        self.steps = self.steps.checked_sub(1)?;
        let (kind, items) = match constant {
            Constant::Tuple(items) => (Kind::Tuple, items),
            Constant::Slice(bounds) => (Kind::Slice, bounds),
            Constant::Code(position) => {
                let code = Some(*position);
                return Some(Term {
                    code,
                    ..Term::default()
                });
            }
            Constant::None => return Some(Term::atom("None")),
            Constant::Ellipsis | Constant::Other => return Some(Term::atom("...")),
            Constant::Bool(truth) => {
                return Some(Term::atom(if *truth { "True" } else { "False" }));
            }
            Constant::Int(int) => return Some(Term::atom(int.to_string())),
            Constant::Float(float) => return Some(Term::atom(format!("{float:?}"))),
            Constant::Text(bytes) => {
                let start = &bytes[..bytes.len().min(MAX_CHARACTERS)];
                return Some(Term::atom(format!("'{}'", start.escape_ascii())));
            }
        };
        let items = items.iter().map(|item| Some(self.constant(item)?.text));
        Some(Term::group(kind, items.collect::<Option<_>>()?))
    }

    fn function(&mut self, position: usize, depth: usize) -> Option<Term> {
        let code = &self.program.codes[position];
        let state = State {
            stack: Vec::new(),
            assigned: vec![None; code.locals.len()],
        };
        let body = self.follow(position, 0, state, depth + 1)?;
        let parameters = code.locals.iter().take(code.positional_count).join(", ");
        Some(Term::compound(
            format!("lambda {parameters}: {}", body.text).replace("lambda :", "lambda:"),
        ))
    }

    /// What some code returns, from one instruction on. `None` if no expression says that.
    fn follow(
        &mut self,
        code: usize,
        start: usize,
        mut state: State,
        depth: usize,
    ) -> Option<Term> {
        let program = self.program;
        let mut next = start;
        loop {
            self.steps = self.steps.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
            let instruction = program.instructions[code].get(next)?;
            next += 1;
            match *instruction {
                Instruction::Return => return state.stack.pop(),
                Instruction::Raise => return Some(Term::default()),
                Instruction::Jump(target) => next = target,
                Instruction::JumpIf(truth, target) => {
                    let condition = state.stack.pop()?;
                    let starts = if truth {
                        [target, next]
                    } else {
                        [next, target]
                    };
                    let then = self.follow(code, starts[0], state.clone(), depth + 1)?;
                    let otherwise = self.follow(code, starts[1], state, depth + 1)?;
                    return Some(choice(then, &condition, otherwise));
                }
                _ => self.step(code, instruction, &mut state, depth)?,
            }
        }
    }

    fn step(
        &mut self,
        code: usize,
        instruction: &Instruction,
        state: &mut State,
        depth: usize,
    ) -> Option<()> {
        use Instruction::*;
        let own = &self.program.codes[code];
        let result = match *instruction {
            MakeCell(_) => return Some(()),
            Pop => return state.stack.pop().map(drop),
            Swap(depth) => {
                let (other, top) = (state.position(depth)?, state.position(1)?);
                state.stack.swap(other, top);
                return Some(());
            }
            Sink(depth) => {
                let position = state.position(depth)?;
                state.stack[position..].rotate_right(1);
                return Some(());
            }
            StoreLocal(local) | StoreCell(local) => {
                state.assigned[local] = Some(state.stack.pop()?);
                return Some(());
            }
            Unpack {
                before,
                after: None,
            } if before <= 64 => {
                let whole = state.stack.pop()?;
                for at in (0..before).rev() {
                    let item = whole.items.get(at).cloned();
                    let item = item.unwrap_or_else(|| format!("{}[{at}]", whole.operand()));
                    state.stack.push(Term::atom(item));
                }
                return Some(());
            }
            Copy(depth) => state.stack[state.position(depth)?].clone(),
            PushNull => Term::default(),
            PushNone => Term::atom("None"),
            PushInt(int) => Term::atom(int.to_string()),
            PushConstant(position) => self.constant(&own.constants[position])?,
            PushBuiltIn(name) => Term::atom(name),
            LoadGlobal(ref name) => Term::atom(&**name),
            LoadLocal(local) | TakeLocal(local) | LoadCell(local) => {
                let assigned = state.assigned[local].clone();
                assigned.unwrap_or_else(|| Term::atom(&*own.locals[local]))
            }
            Attribute(ref name) => Term::atom(format!("{}.{name}", state.stack.pop()?.operand())),
            Import(ref path) if state.pop_texts(2)?[1] == "None" => {
                Term::atom(path.split('.').next()?)
            }
            Import(ref path) => Term::atom(&**path),
            Prefix(prefix) => prefixed(prefix, &state.stack.pop()?),
            Binary(operator) => infix(operator.symbol(), &state.pop_many(2)?),
            AddInPlace => infix("+", &state.pop_many(2)?),
            Subscript => subscript(&state.pop_many(2)?),
            Build(kind, count) => Term::group(kind, state.pop_texts(count)?),
            Extend(1) => extended(&state.pop_many(2)?)?,
            MakeFunction => self.function(state.stack.pop()?.code?, depth)?,
            SetPart(_) => state.pop_many(2)?.pop()?,
            Call(layout) => call(state, layout)?,
            _ => return None,
        };
        state.stack.push(result);
        Some(())
    }
}

/// A branch that raises an exception has no text.
fn choice(then: Term, condition: &Term, otherwise: Term) -> Term {
    if otherwise.text.is_empty() || then.text == otherwise.text {
        return then;
    }
    if then.text.is_empty() {
        return otherwise;
    }
    let [then, condition] = [&then, condition].map(Term::operand);
    Term::compound(format!("{then} if {condition} else {}", otherwise.text))
}

fn prefixed(prefix: Prefix, term: &Term) -> Term {
    let symbol = match prefix {
        Prefix::Minus => "-",
        Prefix::Invert => "~",
        Prefix::Not => "not ",
    };
    Term::compound(format!("{symbol}{}", term.operand()))
}

fn infix(symbol: &str, terms: &[Term]) -> Term {
    Term::compound(format!(
        "{} {symbol} {}",
        terms[0].operand(),
        terms[1].operand()
    ))
}

fn subscript(terms: &[Term]) -> Term {
    let key = match &terms[1].items[..] {
        items @ [_, _, ..] => items.join(", "),
        _ => terms[1].text.clone(),
    };
    Term::atom(format!("{}[{key}]", terms[0].operand()))
}

/// Python builds a list of constants by adding a tuple to an empty one.
fn extended(terms: &[Term]) -> Option<Term> {
    let is_constant_list = terms[0].text == "[]" && !terms[1].items.is_empty();
    is_constant_list.then(|| Term::group(Kind::List, terms[1].items.clone()))
}

fn call(state: &mut State, layout: CallLayout) -> Option<Term> {
    let names = match layout.has_names {
        true => state.stack.pop()?.items,
        false => Vec::new(),
    };
    let mapping = state.pop_many(layout.has_mapping.into())?;
    let sequence = state.pop_many(layout.has_sequence.into())?;
    let mut pairs = state.pop_texts(2 * layout.pairs)?;
    let named_values = state.pop_texts(names.len())?;
    let count = layout.values.checked_sub(names.len())? + 1 + usize::from(layout.has_neighbour);
    let mut given = state
        .pop_many(count)?
        .into_iter()
        .filter(|term| !term.text.is_empty());
    let function = given.next()?.operand();
    let mut arguments = given.map(|term| term.text).collect_vec();
    arguments.extend(sequence.iter().map(|term| format!("*{}", term.operand())));
    pairs.extend(names.into_iter().interleave(named_values));
    for (keyword, value) in pairs.iter().tuples() {
        arguments.push(format!("{}={value}", keyword.trim_matches('\'')));
    }
    let mapping = mapping.iter().filter(|term| !term.text.is_empty());
    arguments.extend(mapping.map(|term| format!("**{}", term.operand())));
    Some(Term::atom(format!("{function}({})", arguments.join(", "))))
}

/// The function as a `lambda`, unless it has loops or other statements that no expression has.
pub fn expression(program: &Program) -> Option<String> {
    let mut writer = Writer {
        program,
        steps: MAX_STEPS,
    };
    Some(writer.function(program.codes.len() - 1, 0)?.text)
}

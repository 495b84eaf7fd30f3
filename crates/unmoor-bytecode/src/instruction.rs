//! One set of instructions for the bytecode of every Python.

use std::rc::Rc;

/// An operator between two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Python 2's `/`, which rounds down for integers.
    OldDivide,
    FloorDivide,
    Modulo,
    Power,
    MatrixMultiply,
    And,
    Or,
    Xor,
    Less,
    LessEqual,
    Equal,
    NotEqual,
    Greater,
    GreaterEqual,
    Is,
    In,
}

/// An operator before one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefix {
    Minus,
    Invert,
    Not,
}

/// A value that holds others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tuple,
    List,
    /// Keys and values in turn.
    Dict,
    /// A start, a stop and a step.
    Slice,
    /// A tensor's static shape.
    Shape,
    /// A NumPy array, as its rows.
    Array,
    /// What is still to come, with the next item last.
    Iterator,
    /// The one value of a variable that functions share.
    Cell,
    /// An object and the name of its method.
    Method,
    /// One value for each [`Part`].
    Function,
}

/// What a function is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Code,
    Defaults,
    KeywordDefaults,
    Annotations,
    Closure,
}

/// What lies on the stack for a call, above the function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallLayout {
    /// Whether the function has a neighbour, which is null or else its first argument.
    pub has_neighbour: bool,
    /// First come so many values.
    pub values: usize,
    /// Then so many pairs of a keyword and a value.
    pub pairs: usize,
    /// Then perhaps `*args`.
    pub has_sequence: bool,
    /// Then perhaps `**kwargs`, or null.
    pub has_mapping: bool,
    /// Or else a tuple with the keywords of the last values.
    pub has_names: bool,
}

/// One step of a stack machine. A depth counts from the top, which is 1. A target is a position
/// among the instructions.
#[derive(Clone, Debug, PartialEq)]
pub enum Instruction {
    Pop,
    /// Pushes the value at this depth again.
    Copy(usize),
    /// Exchanges the top with the value at this depth.
    Swap(usize),
    /// Moves the top down to this depth.
    Sink(usize),
    PushNull,
    PushNone,
    PushInt(i64),
    PushConstant(usize),
    /// Pushes what the name means in Python itself, whatever the user defines.
    PushBuiltIn(&'static str),
    LoadGlobal(Rc<str>),
    LoadLocal(usize),
    /// Pushes a variable, which may be unset, and unsets it.
    TakeLocal(usize),
    StoreLocal(usize),
    /// Puts a variable's value into a new cell.
    MakeCell(usize),
    LoadCell(usize),
    StoreCell(usize),
    Attribute(Rc<str>),
    /// Pops the level and the names to take, and pushes a module.
    Import(Rc<str>),
    Prefix(Prefix),
    Binary(Operator),
    /// `+=`, which changes a list in place.
    AddInPlace,
    Subscript,
    /// Pops a key, a container and a value.
    StoreItem,
    /// Pops so many values into a new container.
    Build(Kind, usize),
    /// Pops so many containers, and joins their items.
    Join(Kind, usize),
    /// Pops a tuple of keys, and then so many values.
    BuildWithKeys(usize),
    /// Pops so many values, and appends them to the container that is then at this depth.
    Append {
        count: usize,
        depth: usize,
    },
    /// Pops a container, and appends its items to the one that is then at this depth.
    Extend(usize),
    /// Pops so many pieces of a formatted string.
    Format(usize),
    /// Spreads a sequence. With `after`, a list of the middle items lies between the two groups.
    Unpack {
        before: usize,
        after: Option<usize>,
    },
    MakeFunction,
    /// Gives the function on top the value below it.
    SetPart(Part),
    Call(CallLayout),
    Iterate,
    /// Pushes the next item of the iterator on top. If there is none, it pushes null and jumps.
    Next(usize),
    /// Pops a value, and jumps if its truth is this one.
    JumpIf(bool, usize),
    Jump(usize),
    /// Up to Python 3.7, notes where `Break` goes.
    EnterLoop(usize),
    LeaveLoop,
    Break,
    Yield,
    Return,
    Raise,
}

impl Instruction {
    pub fn target_mut(&mut self) -> Option<&mut usize> {
        match self {
            Self::Next(target)
            | Self::JumpIf(_, target)
            | Self::Jump(target)
            | Self::EnterLoop(target) => Some(target),
            _ => None,
        }
    }
}

impl Operator {
    /// As it is written in Python.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide | Self::OldDivide => "/",
            Self::FloorDivide => "//",
            Self::Modulo => "%",
            Self::Power => "**",
            Self::MatrixMultiply => "@",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Less => "<",
            Self::LessEqual => "<=",
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::Greater => ">",
            Self::GreaterEqual => ">=",
            Self::Is => "is",
            Self::In => "in",
        }
    }
}

//! Evaluates instructions on symbols. Numbers, lists and loops are worked out at once, and what is
//! done to tensors becomes calls of the op table. Nothing here can reach beyond its own heap.

mod attributes;
mod calls;
mod containers;
mod frame;
mod object;
mod operators;
mod tensors;

pub use calls::Arguments;
pub use object::{Heap, MAX_WORK, Object};
use unmoor_model::{Builder, Finding};
use unmoor_ops::Data;

use crate::reading::Program;
use crate::{Result, Setting, Step};

/// The modules and the built-in functions that code can use.
pub trait Modules {
    /// What a global name means.
    fn global(&self, m: &mut Machine, name: &str) -> Result<Object>;

    /// What a dotted path means: a constant, or else a module or a function.
    fn member(&self, m: &mut Machine, path: &str) -> Result<Object>;

    /// Calls the function at a dotted path.
    fn call(&self, m: &mut Machine, path: &str, arguments: Arguments) -> Result<Object>;
}

pub struct Machine<'a, 'b> {
    pub b: &'b Builder,
    pub setting: &'a Setting,
    pub program: &'a Program,
    pub modules: &'a dyn Modules,
    pub heap: Heap,
    /// The inputs, and then what each step gave.
    pub tensors: Vec<Data<'b>>,
    pub steps: Vec<Step>,
    /// Whether `tf` is TensorFlow 1.
    pub is_tensorflow_1: bool,
    /// Whether any call so far would mean something else if that were otherwise.
    pub depends_on_tensorflow: bool,
    /// How many calls are under way.
    pub depth: usize,
}

impl Machine<'_, '_> {
    /// Whether `tf` is TensorFlow 1, for something whose meaning depends on that.
    pub fn asks_if_tensorflow_1(&mut self) -> bool {
        self.depends_on_tensorflow = true;
        self.is_tensorflow_1
    }
}

/// The refusal of instructions that no Python would have written.
fn malformed() -> Finding {
    crate::refusal("has bytecode that is damaged")
}

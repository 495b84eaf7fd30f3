//! Folding a transpose, a reshape or a scaling of a weight makes a copy of it. The builder notes
//! how each copy was made, so that a weight which is needed in several forms can still be stored
//! once.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use unmoor_graph::{DType, Tensor, Value};

use super::Builder;
use crate::ops::{Binary, Op};
use crate::{Expr, Live};

/// A copy of no more elements takes about as much room as the nodes that would make it.
const MAX_CHEAP: usize = 256;

/// The step that made a copy.
#[derive(Clone)]
struct Step {
    op: Op,
    inputs: Vec<Value>,
    /// The position of the input that it copied.
    source: usize,
    /// The weight at the start of all steps.
    original: Value,
}

#[derive(Default)]
pub(super) struct Copies {
    steps: FxHashMap<Value, Step>,
}

/// For each weight that has copies, those of its forms that a model needs.
pub(crate) type Forms = FxHashMap<Value, Vec<Value>>;

impl Copies {
    fn original(&self, value: Value) -> Value {
        self.steps.get(&value).map_or(value, |step| step.original)
    }
}

/// Whether copies of a tensor could swell the file. Those of a bias or another vector cannot.
fn is_bulky(tensor: &Tensor) -> bool {
    let long_axes = tensor.shape().iter().filter(|&&size| size > 1).count();
    tensor.dtype().is_float() && tensor.len() > MAX_CHEAP && long_axes > 1
}

impl Builder {
    /// Notes that folding an op has just made a new constant.
    pub(super) fn note_copy(&self, op: &Op, inputs: &[Expr], constants: &[&Tensor], copy: Expr) {
        let source = match op {
            Op::Binary(Binary::Mul) if constants[0].dtype() == DType::F32 => {
                usize::from(constants[0].len() < constants[1].len())
            }
            Op::Transpose(_) => 0,
            _ if op.is_reshape() => 0,
            _ => return,
        };
        // A product with another weight, such as a mask, is smaller than the two of them.
        let mut others = constants.iter().enumerate().filter(|(at, _)| *at != source);
        if others.any(|(_, other)| is_bulky(other)) {
            return;
        }
        let copies = &mut self.state.borrow_mut().copies;
        let copied = inputs[source].id();
        let original = copies.original(copied);
        if original != copied || is_bulky(constants[source]) {
            let inputs = inputs.iter().map(|input| input.id()).collect();
            let step = Step {
                op: op.clone(),
                inputs,
                source,
                original,
            };
            copies.steps.insert(copy.id(), step);
        }
    }

    pub(crate) fn live_forms(&self, live: &Live) -> Forms {
        let mut forms = Forms::default();
        let is_live = |form: &Value| live.uses(*form) > 0;
        for (copy, step) in &self.state.borrow().copies.steps {
            let with_original = || Vec::from_iter(Some(step.original).filter(is_live));
            let known = forms.entry(step.original).or_insert_with(with_original);
            if is_live(copy) {
                known.push(*copy);
            }
        }
        forms
    }

    /// Whether more than one node needs a bulky weight, in whatever form.
    pub(crate) fn is_shared_weight(&self, weight: Expr, live: &Live, forms: &Forms) -> bool {
        if !weight.constant().is_some_and(|tensor| is_bulky(&tensor)) {
            return false;
        }
        let original = self.state.borrow().copies.original(weight.id());
        match forms.get(&original).map(Vec::as_slice) {
            None => live.uses(original) > 1,
            Some(&[only]) => live.uses(only) > 1,
            Some(several) => several.len() > 1,
        }
    }

    /// For each weight that is needed in several forms, nodes that make those forms from it.
    pub(crate) fn unfold_copies(&self, live: &Live) -> Vec<(Value, Expr<'_>)> {
        let mut pending = Vec::new();
        for forms in self.live_forms(live).into_values() {
            if forms.len() > 1 {
                pending.extend(forms);
            }
        }
        // Each copy needs the one that it was made from.
        let step_of = |copy: Value| self.state.borrow().copies.steps.get(&copy).cloned();
        let mut needed = FxHashSet::default();
        while let Some(copy) = pending.pop() {
            if let Some(step) = step_of(copy)
                && needed.insert(copy)
            {
                pending.push(step.inputs[step.source]);
            }
        }

        let mut unfolded = FxHashMap::default();
        for copy in needed.into_iter().sorted_unstable() {
            let step = step_of(copy).expect("it is a copy");
            let current = |input: &Value| *unfolded.get(input).unwrap_or(&self.expr(*input));
            let inputs = step.inputs.iter().map(current).collect_vec();
            let folded = self.expr(copy);
            self.set_origin(folded.origin());
            let outputs = self.add(step.op, &inputs, Vec::new(), vec![folded.fact().outline()]);
            unfolded.insert(copy, outputs[0]);
        }
        unfolded.into_iter().collect()
    }
}

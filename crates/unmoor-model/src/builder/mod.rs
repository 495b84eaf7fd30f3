//! The builder that importers and passes share. Adding an op infers its facts, folds it if it can,
//! puts it in its simplest form, and reuses an equal node.
//!
//! Building never fails. What cannot be built becomes a refused value that carries the finding, and
//! does harm only if an output turns out to need it.

mod budget;
mod canonical;
mod common;
mod control;
pub(crate) mod copies;
pub(crate) mod expr;
mod fold;
mod lists;
pub(crate) mod live;

use std::cell::{RefCell, RefMut};
use std::hash::BuildHasher;
use std::rc::Rc;

use bytes::Bytes;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use unmoor_graph::{
    DType, Dim, Fact, Graph, Kind, Node, NodeId, Origin, Region, Scope, Symbols, Tensor, Value,
};

use crate::ops::Op;
use crate::{Applied, Expr, Finding, Live};

/// How many consecutive values make a group.
const GROUP: usize = 256;

/// An op and its inputs.
type Call = (Op, Vec<Value>);
/// What each call gave.
type Computed = FxHashMap<Call, Vec<Value>>;

fn group_of((_, inputs): &Call) -> usize {
    let latest = inputs.iter().max();
    latest.map_or(0, |&latest| usize::from(latest) / GROUP)
}

struct OpenScope {
    scope: Scope,
    is_loop: bool,
}

#[derive(Default)]
struct State {
    graph: Graph<Op>,
    /// The regions being built, outermost first.
    open: Vec<OpenScope>,
    origin: Rc<Origin>,
    /// By the hash of their tensor, or by the next number that was free.
    constants: FxHashMap<u64, Value>,
    /// By the group of their latest input, so that a step along the graph stays in the cache.
    computed: FxHashMap<usize, Computed>,
    /// For each size that an input of the model has, the first such input and axis.
    input_sizes: FxHashMap<Dim, (Value, usize)>,
    /// The float constants that came from the source, each with the node or layer that first used
    /// it.
    weights: FxHashMap<Value, Option<Rc<Origin>>>,
    /// Values that several nodes or layers of the source compute alike.
    shared: FxHashSet<Value>,
    /// What held of the values that each deeply nested loop carried, when it was last built.
    settled: control::Settled,
    copies: copies::Copies,
    absent: Option<Value>,
    warnings: Vec<(Value, Finding)>,
}

/// A graph under construction.
#[derive(Default)]
pub struct Builder {
    state: RefCell<State>,
    symbols: RefCell<Symbols>,
    budget: budget::Budget,
    pub(crate) recorder: RefCell<Option<crate::outline::Recorder>>,
    /// The named parameters of a source that holds no graph.
    pub(crate) parameters: RefCell<Vec<(String, Tensor)>>,
    /// The roots that [`Live::of`] was last asked about, and its answer.
    pub(crate) last_live: RefCell<Option<(Vec<Value>, Rc<Live>)>>,
}

impl State {
    fn scope_at(&self, depth: usize) -> Option<Scope> {
        match depth {
            0 => Some(Scope::ROOT),
            _ => Some(self.open.get(depth - 1)?.scope),
        }
    }

    fn sees(&self, value: Value) -> bool {
        let scope = self.graph.scope(value);
        self.scope_at(scope.depth()) == Some(scope)
    }

    fn note_uses(&mut self, inputs: &[Expr]) {
        for input in inputs {
            if let Some(user) = self.weights.get_mut(&input.id()) {
                user.get_or_insert_with(|| self.origin.clone());
            }
        }
    }

    /// Where a node goes: before the loops that it does not depend on, but never out of a branch.
    fn place(&self, op: &Op, inputs: &[Value]) -> Scope {
        let mut depth = self.open.len();
        if op.is_hoistable() && !matches!(op, Op::If | Op::Loop) {
            let depths = inputs.iter().map(|&input| self.graph.scope(input).depth());
            let needed = depths.max().unwrap_or(0);
            let innermost_branch = self.open.iter().rposition(|open| !open.is_loop);
            let branch_depth = innermost_branch.map_or(0, |at| at + 1);
            depth = depth.min(needed.max(branch_depth));
        }
        self.scope_at(depth).unwrap_or(Scope::ROOT)
    }
}

impl Builder {
    /// A handle on a value.
    pub fn expr(&self, value: Value) -> Expr<'_> {
        Expr::new(self, value)
    }

    /// A handle on a node.
    pub fn applied(&self, id: NodeId) -> Applied<'_> {
        Applied::new(self, id, self.read(|graph| graph.node(id).clone()))
    }

    pub(crate) fn read<R>(&self, reader: impl FnOnce(&Graph<Op>) -> R) -> R {
        reader(&self.state.borrow().graph)
    }

    /// The sizes that are known only at run time.
    pub fn symbols(&self) -> RefMut<'_, Symbols> {
        self.symbols.borrow_mut()
    }

    /// What new nodes and constants are attributed to.
    pub fn origin(&self) -> Rc<Origin> {
        self.state.borrow().origin.clone()
    }

    /// Attributes what is built from now on.
    pub fn set_origin(&self, origin: Rc<Origin>) {
        self.state.borrow_mut().origin = origin;
    }

    /// Attributes what is built from now on to a node or layer of this name and kind.
    pub fn enter(&self, name: impl Into<String>, kind: impl Into<String>) {
        self.set_origin(Rc::new(Origin {
            name: name.into(),
            kind: kind.into(),
        }));
    }

    /// Records a warning at the current origin. It is shown if the outputs need `subject`.
    pub fn warn(&self, subject: Expr, warning: Finding) {
        let warning = warning.at_node(&self.origin());
        self.state
            .borrow_mut()
            .warnings
            .push((subject.id(), warning));
    }

    /// Takes the recorded warnings whose subjects pass a test.
    pub(crate) fn take_warnings(&self, matters: impl Fn(Value) -> bool) -> Vec<Finding> {
        let warnings = std::mem::take(&mut self.state.borrow_mut().warnings);
        warnings
            .into_iter()
            .filter(|(subject, _)| matters(*subject))
            .map(|(_, warning)| warning)
            .collect()
    }

    fn given(&self, fact: Fact, scope: Scope) -> Expr<'_> {
        let origin = self.origin();
        self.expr(self.state.borrow_mut().graph.add_given(fact, scope, origin))
    }

    /// A new input of the model. Negative sizes are unknown.
    pub fn input(&self, dtype: DType, sizes: Option<&[i64]>) -> Expr<'_> {
        let dim = |&size: &i64| self.symbols().or_fresh(Some(Dim::Known(size)));
        self.input_like(Fact::new(
            dtype,
            sizes.map(|sizes| sizes.iter().map(dim).collect()),
        ))
    }

    /// A new input of the model, with these facts.
    pub fn input_like(&self, fact: Fact) -> Expr<'_> {
        if let Err(cause) = crate::ops::check_shape(&fact) {
            return self.refuse(Finding::invalid(cause));
        }
        let input = self.given(fact, Scope::ROOT);
        for (axis, dim) in input.dims().into_iter().flatten().enumerate() {
            if dim.known().is_none() {
                let sizes = &mut self.state.borrow_mut().input_sizes;
                sizes.entry(dim).or_insert((input.id(), axis));
            }
        }
        input
    }

    /// Stops reading sizes from an input that is about to be replaced.
    pub fn forget_input(&self, input: Value) {
        self.state
            .borrow_mut()
            .input_sizes
            .retain(|_, (source, _)| *source != input);
    }

    /// The input and axis that a size comes from, if it is one of theirs.
    pub fn input_with(&self, size: Dim) -> Option<(Expr<'_>, usize)> {
        self.state
            .borrow()
            .input_sizes
            .get(&size)
            .map(|&(input, axis)| (self.expr(input), axis))
    }

    /// An optional input that is left out.
    pub fn absent(&self) -> Expr<'_> {
        if let Some(absent) = self.state.borrow().absent {
            return self.expr(absent);
        }
        let fact = Fact::of(Tensor::zeros(DType::I64, &[0])).with_kind(Kind::Absent);
        let absent = self.given(fact, Scope::ROOT);
        self.state.borrow_mut().absent = Some(absent.id());
        absent
    }

    /// A constant. One of floats counts as a weight of the model, unless it is a scalar.
    pub fn constant(&self, tensor: Tensor) -> Expr<'_> {
        let is_weight = tensor.dtype().is_float() && !tensor.shape().is_empty();
        self.stored(tensor, is_weight)
    }

    /// Constant integers that stand for a weight of the model.
    pub fn quantised_weight(&self, integers: Tensor) -> Expr<'_> {
        self.stored(integers, true)
    }

    fn stored(&self, tensor: Tensor, is_weight: bool) -> Expr<'_> {
        let count = self.read(Graph::value_count);
        let constant = self.derived(tensor.clone());
        if self.read(Graph::value_count) > count {
            self.budget.allow_for_weight(&tensor);
        }
        if is_weight {
            self.state
                .borrow_mut()
                .weights
                .entry(constant.id())
                .or_default();
        }
        constant
    }

    /// The weights that were used, oldest first, each with the node or layer that first used it.
    pub(crate) fn weights(&self) -> Vec<(Expr<'_>, Rc<Origin>)> {
        let state = self.state.borrow();
        let used = |weight: Value| Some((self.expr(weight), state.weights[&weight].clone()?));
        let weights = state.weights.keys().copied().sorted_unstable();
        weights.filter_map(used).collect()
    }

    pub(crate) fn is_shared(&self, value: Expr) -> bool {
        self.state.borrow().shared.contains(&value.id())
    }

    /// A constant that is no weight of its own.
    fn derived(&self, tensor: Tensor) -> Expr<'_> {
        let state = &mut *self.state.borrow_mut();
        let mut key = FxBuildHasher.hash_one(&tensor);
        while let Some(&known) = state.constants.get(&key) {
            if state.graph.fact(known).constant.as_ref() == Some(&tensor) {
                return self.expr(known);
            }
            key = key.wrapping_add(1);
        }
        let added = state
            .graph
            .add_given(Fact::of(tensor), Scope::ROOT, state.origin.clone());
        state.constants.insert(key, added);
        self.expr(added)
    }

    /// A numeric scalar.
    pub fn scalar(&self, dtype: DType, number: f64) -> Expr<'_> {
        let (least, greatest) = dtype.bounds();
        let tensor = match dtype {
            DType::Str => Tensor::zeros(dtype, &[]),
            DType::I64 if number >= greatest => Tensor::from_ints(dtype, [i64::MAX]),
            DType::U64 if number >= greatest => Tensor::from_ints(dtype, [u64::MAX]),
            _ => Tensor::from_floats(dtype, &[number.clamp(least, greatest)]),
        };
        self.constant(tensor.reshape(&[]))
    }

    /// An int64 scalar.
    pub fn int(&self, number: i64) -> Expr<'_> {
        self.constant(Tensor::from_ints(DType::I64, [number]).reshape(&[]))
    }

    /// An int64 vector.
    pub fn ints(&self, numbers: &[i64]) -> Expr<'_> {
        self.constant(Tensor::from_ints(DType::I64, numbers.iter().copied()))
    }

    /// A numeric vector.
    pub fn floats(&self, dtype: DType, numbers: &[f64]) -> Expr<'_> {
        self.derived(Tensor::from_floats(dtype, numbers))
    }

    /// A boolean scalar.
    pub fn truth(&self, truth: bool) -> Expr<'_> {
        self.scalar(DType::Bool, truth.into())
    }

    /// A string scalar.
    pub fn text(&self, text: impl Into<Bytes>) -> Expr<'_> {
        self.constant(Tensor::from_strings(vec![text.into()]).reshape(&[]))
    }

    /// A value that cannot be converted, for this reason.
    pub fn refuse(&self, finding: Finding) -> Expr<'_> {
        self.refuse_after(Some(finding), &[])
    }

    /// The same for a node with inputs, whose own refusals are then reported too.
    pub fn refuse_after<'b>(&'b self, finding: Option<Finding>, inputs: &[Expr<'b>]) -> Expr<'b> {
        self.state.borrow_mut().note_uses(inputs);
        let op = Op::Refused(finding.map(|finding| Rc::new(finding.at_node(&self.origin()))));
        self.add(
            op,
            inputs,
            Vec::new(),
            vec![Fact::new(DType::F32, None).with_kind(Kind::Refused)],
        )[0]
    }

    fn add<'b>(
        &'b self,
        op: Op,
        inputs: &[Expr<'b>],
        regions: Vec<Region>,
        facts: Vec<Fact>,
    ) -> Vec<Expr<'b>> {
        let inputs: Vec<Value> = inputs.iter().map(|input| input.id()).collect();
        let mut state = self.state.borrow_mut();
        let scope = state.place(&op, &inputs);
        let origin = state.origin.clone();
        let outputs = state.graph.add_node(
            Node {
                op,
                inputs,
                outputs: Vec::new(),
                regions,
                scope,
                origin,
            },
            facts,
        );
        outputs
            .into_iter()
            .map(|output| self.expr(output))
            .collect()
    }

    /// Applies an op that has one output.
    pub fn emit<'b>(&'b self, op: Op, inputs: &[Expr<'b>]) -> Expr<'b> {
        self.emit_all(op, inputs)[0]
    }

    /// Applies an op that has `N` outputs.
    pub fn emit_n<'b, const N: usize>(&'b self, op: Op, inputs: &[Expr<'b>]) -> [Expr<'b>; N] {
        let outputs = self.emit_all(op, inputs);
        std::array::from_fn(|position| outputs[position.min(outputs.len() - 1)])
    }

    /// Applies an op. If it is refused, one value stands for all its outputs.
    pub fn emit_all<'b>(&'b self, mut op: Op, inputs: &[Expr<'b>]) -> Vec<Expr<'b>> {
        self.count_work(1 + inputs.len() / 8);
        if let Some(refusal) = self.past_budget() {
            return vec![refusal];
        }
        self.state.borrow_mut().note_uses(inputs);
        if let Op::Refused(finding) = &op {
            return vec![self.refuse_after(finding.as_deref().cloned(), inputs)];
        }
        if inputs.iter().any(|input| input.is_refused()) {
            return vec![self.refuse_after(None, inputs)];
        }
        let facts: Vec<_> = inputs.iter().map(|input| input.fact()).collect();
        op.count_axes_from_start(&facts);
        let call = (op, inputs.iter().map(|input| input.id()).collect());
        if let Some(outputs) = self.recall(&call) {
            return outputs;
        }
        let op = &call.0;
        self.symbols().unconditional = self.state.borrow().open.is_empty();
        let inferred = op.infer(&facts, &mut self.symbols());
        let inferred = match inferred {
            Ok(inferred) => inferred,
            Err(cause) => return vec![self.refuse_after(Some(Finding::invalid(cause)), inputs)],
        };
        let mut outputs = if let Some(folded) = self.fold(op, inputs, &facts, &inferred) {
            folded
        } else if let Some(simpler) = canonical::simpler(op, inputs, &inferred) {
            vec![simpler]
        } else {
            self.add(op.clone(), inputs, Vec::new(), inferred)
        };
        for output in &mut outputs {
            *output = self.known_sizes(*output).unwrap_or(*output);
        }
        if op.is_pure() {
            self.remember(call, &outputs);
        }
        outputs
    }

    /// What an equal call gave before, if the current scope can see it.
    fn recall(&self, call: &Call) -> Option<Vec<Expr<'_>>> {
        let state = self.state.borrow();
        let known = state.computed.get(&group_of(call))?.get(call)?;
        if !known.iter().all(|&output| state.sees(output)) {
            return None;
        }
        let outputs = known.iter().map(|&output| self.expr(output)).collect_vec();
        drop(state);
        self.count_work(outputs.len() / 8);
        if let Some(earlier) = outputs[0].def()
            && earlier.node.inputs == call.1
        {
            self.state.borrow_mut().shared.insert(outputs[0].id());
        }
        Some(outputs)
    }

    fn remember(&self, call: Call, outputs: &[Expr]) {
        let ids = outputs.iter().map(|output| output.id()).collect();
        let computed = &mut self.state.borrow_mut().computed;
        computed
            .entry(group_of(&call))
            .or_default()
            .insert(call, ids);
    }
}

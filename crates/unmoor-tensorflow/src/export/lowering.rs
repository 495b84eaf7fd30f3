//! Turns values into wires, each when it is first asked for.

use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use unmoor_formats::proto::DataType;
use unmoor_formats::proto::tensorflow::{AttrEntry, FunctionDef};
use unmoor_graph::{DType, Scope, Tensor, Value};
use unmoor_model::ops::{Custom, Op};
use unmoor_model::{Applied, Builder, Expr, Finding, Live};

use super::body::{Body, MAX_SETTING, Wire};
use super::kernels::Kernel;
use super::unwritable;

/// A constant of more elements is a weight: it is stored once, in the graph, and handed to
/// functions.
const MAX_INLINE: usize = 256;

pub(super) type Lowered<T> = Result<T, Finding>;

/// A value as TensorFlow holds it. A transposition waits here, since the next one may undo it.
#[derive(Clone)]
pub(super) struct Held {
    pub wire: Wire,
    pub order: Option<Vec<usize>>,
}

/// The graph, or a function in the making.
#[derive(Default)]
pub(super) struct Frame {
    pub body: Body,
    /// The wires of the enclosing frame that it uses, each with its parameter.
    pub captured: Vec<(Wire, Wire)>,
    parameters: FxHashMap<Wire, Wire>,
    held: FxHashMap<Value, Held>,
    transposed: FxHashMap<(Wire, Vec<usize>), Wire>,
}

impl Frame {
    pub fn capture(&mut self, outer: Wire) -> Wire {
        *self.parameters.entry(outer).or_insert_with(|| {
            let inner = self.body.parameter(outer.dtype);
            self.captured.push((outer, inner));
            inner
        })
    }
}

pub(super) struct Lowering<'b> {
    pub b: &'b Builder,
    pub live: Rc<Live>,
    pub frame: Frame,
    /// The frames around it, outermost first.
    pub outer: Vec<Frame>,
    pub functions: Vec<FunctionDef>,
    /// The counters of loops, which are never negative.
    pub steps: FxHashSet<Value>,
    pub refusals: Vec<Finding>,
}

impl<'b> Lowering<'b> {
    pub fn new(b: &'b Builder, live: Rc<Live>) -> Self {
        Self {
            b,
            live,
            frame: Frame::default(),
            outer: Vec::new(),
            functions: Vec::new(),
            steps: FxHashSet::default(),
            refusals: Vec::new(),
        }
    }

    pub fn run(&mut self, scope: Scope) {
        for id in self.live.nodes_in(scope).to_vec() {
            let applied = self.b.applied(id);
            if !applied
                .node
                .outputs
                .iter()
                .any(|output| self.frame.held.contains_key(output))
            {
                self.visit(&applied);
            }
        }
    }

    fn visit(&mut self, applied: &Applied<'b>) {
        let outer_origin = self.b.origin();
        self.b.set_origin(applied.node.origin.clone());
        let results = self.rule(applied).unwrap_or_else(|finding| {
            self.refuse(finding);
            Vec::new()
        });
        for (at, output) in applied.outputs().into_iter().enumerate() {
            let result = results.get(at).copied();
            let held = self.held(result.unwrap_or_else(|| self.stand_in(output)));
            self.frame.held.insert(output.id(), held);
        }
        self.b.set_origin(outer_origin);
    }

    pub fn refuse(&mut self, finding: Finding) {
        self.refusals.push(finding.at_node(&self.b.origin()));
    }

    /// Takes the place of a value that nothing needs, or that was refused, so that other refusals
    /// are found too.
    pub fn stand_in(&self, like: Expr<'b>) -> Expr<'b> {
        self.b.scalar(like.dtype(), 0.0)
    }

    /// An int32 scalar.
    pub fn int(&self, number: i64) -> Expr<'b> {
        narrow(self.b.int(number))
    }

    pub fn bind(&mut self, value: Value, wire: Wire) {
        self.frame.held.insert(value, Held { wire, order: None });
    }

    /// A value for formulas to use, of which only the type is known.
    pub fn lift(&mut self, held: Held) -> Expr<'b> {
        let outputs = vec![held.wire.dtype.plain().unwrap_or(DType::F32)];
        let opaque = Custom {
            domain: String::new(),
            name: String::new(),
            attributes: Vec::new(),
            outputs,
        };
        let value = self.b.emit(Op::Custom(Rc::new(opaque)), &[]);
        self.frame.held.insert(value.id(), held);
        value
    }

    pub fn lift_wire(&mut self, wire: Wire) -> Expr<'b> {
        self.lift(Held { wire, order: None })
    }

    pub fn held(&mut self, value: Expr<'b>) -> Held {
        let id = value.id();
        if let Some(held) = self.frame.held.get(&id) {
            return held.clone();
        }
        if let Some(tensor) = value.constant() {
            let is_weight = tensor.len() > MAX_INLINE;
            let home = match self.outer.first_mut() {
                Some(graph) if is_weight => graph,
                _ => &mut self.frame,
            };
            let name = if tensor.len() > MAX_SETTING {
                &value.origin().name
            } else {
                "Const"
            };
            home.held.entry(id).or_insert_with(|| Held {
                wire: home.body.constant(name, tensor),
                order: None,
            });
        }
        if let Some(held) = self.frame.held.get(&id) {
            return held.clone();
        }
        if let Some(depth) = self
            .outer
            .iter()
            .rposition(|frame| frame.held.contains_key(&id))
        {
            let Held { wire, order } = self.outer[depth].held[&id].clone();
            let inner = self.outer[depth + 1..].iter_mut().chain([&mut self.frame]);
            return Held {
                wire: inner.fold(wire, |wire, frame| frame.capture(wire)),
                order,
            };
        }
        match value.def() {
            Some(applied) => self.visit(&applied),
            None => {
                self.refuse(unwritable(
                    "this op needs the size of a tensor that is not among the model's inputs",
                ));
                return self.held(self.stand_in(value));
            }
        }
        self.frame.held[&id].clone()
    }

    /// The wire that carries a value with its axes in their own order.
    pub fn wire(&mut self, value: Expr<'b>) -> Wire {
        let Held { wire, order } = self.held(value);
        let Some(order) = order else { return wire };
        if let Some(&transposed) = self.frame.transposed.get(&(wire, order.clone())) {
            return transposed;
        }
        let axes = self.b.constant(Tensor::from_ints(
            DType::I32,
            order.iter().map(|&axis| axis as i64),
        ));
        let inputs = vec![wire, self.wire(axes)];
        let transposed = self.apply("Transpose", inputs, attrs![], 1)[0];
        self.frame.transposed.insert((wire, order), transposed);
        transposed
    }

    /// The first output of a TensorFlow op.
    pub fn op(&mut self, op: &str, inputs: &[Expr<'b>], attr: Vec<AttrEntry>) -> Expr<'b> {
        self.op_n(op, inputs, attr, 1)[0]
    }

    /// The first `count` outputs of a TensorFlow op.
    pub fn op_n(
        &mut self,
        op: &str,
        inputs: &[Expr<'b>],
        attr: Vec<AttrEntry>,
        count: usize,
    ) -> Vec<Expr<'b>> {
        let inputs = inputs.iter().map(|&input| self.wire(input)).collect();
        self.apply(op, inputs, attr, count)
            .into_iter()
            .map(|wire| self.lift_wire(wire))
            .collect()
    }

    /// Adds a node with the type attributes that its inputs imply, between casts if it has no
    /// kernel for them.
    fn apply(
        &mut self,
        op: &str,
        mut inputs: Vec<Wire>,
        mut attr: Vec<AttrEntry>,
        count: usize,
    ) -> Vec<Wire> {
        let kernel = Kernel::of(op).expect("each op that we write is in the table");
        let keys = (0..inputs.len())
            .map(|at| kernel.input_type(at, inputs.len()))
            .collect_vec();
        let typed = keys
            .iter()
            .zip(&inputs)
            .filter(|(key, _)| **key != "-")
            .unique_by(|(key, _)| **key);
        attr.extend(typed.map(|(&key, wire)| AttrEntry {
            key: key.into(),
            value: wire.dtype.into(),
        }));
        let type_in = |attr: &[AttrEntry], key: &str| {
            let declared = || attr.iter().find(|entry| entry.key == key)?.value.r#type;
            key.parse().ok().or_else(declared).map(DataType)
        };
        let output_types = |attr: &[AttrEntry]| {
            let key = |at: usize| kernel.outputs[at.min(kernel.outputs.len() - 1)].1;
            (0..count)
                .map(|at| type_in(attr, key(at)).expect("each output's type is given"))
                .collect_vec()
        };
        let wanted = output_types(&attr);
        if let Some(dtype) = type_in(&attr, kernel.main).and_then(DataType::plain) {
            let working = kernel.working_type(dtype).unwrap_or_else(|| {
                self.refuse(unwritable(format!(
                    "TensorFlow 1.15 cannot run {op} on {dtype}"
                )));
                dtype
            });
            for (wire, _) in inputs
                .iter_mut()
                .zip(&keys)
                .filter(|(_, key)| **key == kernel.main)
            {
                *wire = self.convert(*wire, working.into());
            }
            for entry in attr.iter_mut().filter(|entry| entry.key == kernel.main) {
                entry.value = working.into();
            }
        }
        let computed = output_types(&attr);
        let origin = self.b.origin();
        let is_named = origin
            .name
            .rsplit('/')
            .next()
            .is_some_and(|last| last.starts_with(op));
        let name = if is_named {
            origin.name.clone()
        } else {
            format!("{}/{op}", origin.name)
        };
        let node = self
            .frame
            .body
            .add(&name, kernel.op, inputs, attr, computed[0])
            .node;
        let result = |output: usize| {
            let wire = Wire {
                node,
                output,
                dtype: computed[output],
            };
            self.convert(wire, wanted[output])
        };
        (0..count).map(result).collect()
    }

    fn convert(&mut self, wire: Wire, dtype: DataType) -> Wire {
        if wire.dtype == dtype {
            wire
        } else {
            self.apply("Cast", vec![wire], attrs![DstT = dtype], 1)[0]
        }
    }
}

/// Sizes or positions in int32, which is what TensorFlow's kernels and tools expect.
pub(super) fn narrow(sizes: Expr) -> Expr {
    sizes.cast(DType::I32)
}

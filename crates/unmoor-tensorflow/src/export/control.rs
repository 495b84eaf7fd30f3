//! Branches and loops, as If and While with their functions, and the lists that loops fill.

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::{AttrEntry, NameAttrList, TensorShapeProto};
use unmoor_graph::{DType, Dim};
use unmoor_model::ops::Op;
use unmoor_model::{Applied, Expr};

use super::body::Wire;
use super::lowering::{Frame, Lowering, narrow};

/// The shape of the tensor that carries a value. A list travels as a scalar.
pub(super) fn shape_of(value: Expr) -> TensorShapeProto {
    let sizes = |dims: Vec<Dim>| {
        dims.iter()
            .map(|dim| dim.known().unwrap_or(-1))
            .collect_vec()
    };
    TensorShapeProto::of(if value.is_list() {
        Some(Vec::new())
    } else {
        value.dims().map(sizes)
    })
}

impl<'b> Lowering<'b> {
    /// Builds a function, whose first parameters have the types of `like`.
    fn function(
        &mut self,
        like: &[Wire],
        build: impl FnOnce(&mut Self, &[Wire]) -> Vec<Expr<'b>>,
    ) -> (Frame, Vec<Wire>) {
        self.outer.push(std::mem::take(&mut self.frame));
        let parameters = like
            .iter()
            .map(|wire| self.frame.body.parameter(wire.dtype))
            .collect_vec();
        // In a scope, so that the builder does not take what holds here to hold everywhere.
        let (_, results) = self.b.side(|| {
            build(self, &parameters)
                .into_iter()
                .map(|result| self.wire(result))
                .collect()
        });
        let outer = self.outer.pop().unwrap_or_default();
        (std::mem::replace(&mut self.frame, outer), results)
    }

    fn define(&mut self, role: &str, frame: Frame, results: &[Wire]) -> NameAttrList {
        let name = format!("unmoor_{role}_{}", self.functions.len());
        self.functions
            .push(frame.body.into_function(name.clone(), results));
        NameAttrList { name }
    }

    fn call(
        &mut self,
        op: &'static str,
        inputs: Vec<Wire>,
        mut attr: Vec<AttrEntry>,
        like: &[Wire],
    ) -> Vec<Expr<'b>> {
        // TensorFlow then runs it as part of the graph, which is quicker than calling the functions.
        attr.extend(attrs![_lower_using_switch_merge = true]);
        let name = format!("{}/{op}", self.b.origin().name);
        let node = self
            .frame
            .body
            .add(&name, op, inputs, attr, DType::Bool.into())
            .node;
        like.iter()
            .enumerate()
            .map(|(output, like)| {
                self.lift_wire(Wire {
                    node,
                    output,
                    ..*like
                })
            })
            .collect()
    }

    /// The positions of the outputs that are needed.
    fn kept(&self, applied: &Applied) -> Vec<usize> {
        (0..applied.node.outputs.len())
            .filter(|&at| self.live.keeps(applied.id, at))
            .collect()
    }

    fn in_place(&self, applied: &Applied<'b>, results: Vec<Expr<'b>>) -> Vec<Expr<'b>> {
        let mut outputs = applied
            .outputs()
            .into_iter()
            .map(|output| self.stand_in(output))
            .collect_vec();
        self.kept(applied)
            .into_iter()
            .zip(results)
            .for_each(|(at, result)| outputs[at] = result);
        outputs
    }

    pub(super) fn branch(&mut self, applied: &Applied<'b>) -> Vec<Expr<'b>> {
        let (b, kept) = (self.b, self.kept(applied));
        let mut side = |side: usize, shared: &[(Wire, Wire)]| {
            let region = &applied.node.regions[side];
            self.function(&[], |inner, _| {
                shared
                    .iter()
                    .for_each(|&(outer, _)| _ = inner.frame.capture(outer));
                inner.run(region.scope);
                kept.iter().map(|&at| b.expr(region.results[at])).collect()
            })
        };
        // Both functions must take the same parameters.
        let (mut first, first_results) = side(0, &[]);
        let (second, results) = side(1, &first.captured);
        let captured = second
            .captured
            .iter()
            .map(|&(outer, _)| outer)
            .collect_vec();
        captured.iter().for_each(|&outer| _ = first.capture(outer));
        let attr = attrs![
            Tcond = DType::Bool,
            Tin = captured.iter().map(|wire| wire.dtype).collect_vec(),
            Tout = results.iter().map(|wire| wire.dtype).collect_vec(),
            then_branch = self.define("then", first, &first_results),
            else_branch = self.define("else", second, &results),
            output_shapes = kept
                .iter()
                .map(|&at| shape_of(b.expr(applied.node.outputs[at])))
                .collect_vec()
        ];
        let inputs = [vec![self.wire(applied.inputs()[0].sole())], captured].concat();
        let results = self.call("If", inputs, attr, &results);
        self.in_place(applied, results)
    }

    /// The variables of the While are the step, its limit, the condition, the carried values, a list for each
    /// stack, and whatever else the body reads.
    pub(super) fn repeat(&mut self, applied: &Applied<'b>) -> Vec<Expr<'b>> {
        let (b, x, outputs, body) = (
            self.b,
            applied.inputs(),
            applied.outputs(),
            &applied.node.regions[0],
        );
        let (carried, stacked): (Vec<_>, Vec<_>) = self
            .kept(applied)
            .into_iter()
            .partition(|at| 2 + at < x.len());
        let mut initial = vec![b.int(0), x[0].sole().long(), x[1].sole()];
        initial.extend(carried.iter().map(|at| x[2 + at]));
        for &at in &stacked {
            let attr = attrs![element_dtype = outputs[at].dtype()];
            initial.push(self.op("EmptyTensorList", &[self.int(-1), self.int(-1)], attr));
        }
        let mut inputs = initial
            .into_iter()
            .map(|value| self.wire(value))
            .collect_vec();
        let mut shapes = vec![TensorShapeProto::default(); inputs.len()];
        shapes[3..]
            .iter_mut()
            .zip(&carried)
            .for_each(|(shape, &at)| *shape = shape_of(outputs[at]));

        let (frame, mut results) = self.function(&inputs, |inner, variables| {
            inner.steps.insert(body.params[0]);
            inner.bind(body.params[0], variables[0]);
            carried
                .iter()
                .zip(&variables[3..])
                .for_each(|(at, &wire)| inner.bind(body.params[1 + at], wire));
            inner.run(body.scope);
            let result = |at: &usize| b.expr(body.results[1 + at]);
            let mut next = vec![b.expr(body.params[0]) + 1, inner.lift_wire(variables[1])];
            next.extend(
                [b.expr(body.results[0]).sole()]
                    .into_iter()
                    .chain(carried.iter().map(result)),
            );
            for (at, &list) in stacked.iter().zip(&variables[3 + carried.len()..]) {
                let list = inner.lift_wire(list);
                next.push(inner.op("TensorListPushBack", &[list, result(at)], attrs![]));
            }
            next
        });
        inputs.extend(frame.captured.iter().map(|&(outer, _)| outer));
        results.extend(frame.captured.iter().map(|&(_, inner)| inner));
        shapes.resize(inputs.len(), TensorShapeProto::of(None));
        let (test, verdict) = self.function(&inputs, |inner, variables| {
            let [step, limit, condition] = [0, 1, 2].map(|at| inner.lift_wire(variables[at]));
            vec![step.less(limit) & condition]
        });
        let attr = attrs![
            T = inputs.iter().map(|wire| wire.dtype).collect_vec(),
            cond = self.define("condition", test, &verdict),
            body = self.define("body", frame, &results),
            output_shapes = shapes
        ];
        let mut last = self.call("While", inputs, attr, &results).split_off(3);
        for (list, &at) in last[carried.len()..].iter_mut().zip(&stacked) {
            *list = self.stack(*list, outputs[at]);
        }
        self.in_place(applied, last)
    }

    pub(super) fn list(&mut self, op: &Op, x: &[Expr<'b>], result: Expr<'b>) -> Expr<'b> {
        let (any_shape, typed) = (self.int(-1), attrs![element_dtype = result.dtype()]);
        match op {
            Op::ListReserve(None) => {
                self.op("TensorListReserve", &[any_shape, narrow(x[0])], typed)
            }
            Op::ListReserve(Some(_)) => {
                let is_filled = x[1].op() == Some(Op::Broadcast) && x[1].input(0).rank() == Some(0);
                let sizes = if is_filled {
                    x[1].input(1)
                } else {
                    x[1].shape()
                }
                .slice(0, 1, i64::MAX);
                // The filler has no elements along an axis of unknown size.
                let shape = sizes.greater(0).select(sizes, -1);
                self.op("TensorListReserve", &[narrow(shape), narrow(x[0])], typed)
            }
            Op::ListFrom if x[1].is_absent() => {
                self.op("TensorListFromTensor", &[x[0], any_shape], attrs![])
            }
            Op::ListFrom => self.op("TensorListSplit", &[x[0], any_shape, x[1]], attrs![]),
            Op::ListStack => self.stack(x[0], result),
            Op::ListConcat => self.op("TensorListConcat", x, typed),
            Op::ListLength => self.length(x[0]).long(),
            Op::ListGet => self.op("TensorListGetItem", &[x[0], narrow(x[1]), any_shape], typed),
            Op::ListSet { grow } => {
                let mut list = x[0];
                if *grow {
                    let length = self.length(list).max(narrow(x[1]) + 1);
                    list = self.op("TensorListResize", &[list, length], attrs![]);
                }
                self.op("TensorListSetItem", &[list, narrow(x[1]), x[2]], attrs![])
            }
            Op::ListPush => self.op("TensorListPushBack", x, attrs![]),
            Op::ListPop => {
                let length = self.length(x[0]) - 1;
                self.op("TensorListResize", &[x[0], length], attrs![])
            }
            _ => unreachable!("{op:?} is no op on lists"),
        }
    }

    fn length(&mut self, list: Expr<'b>) -> Expr<'b> {
        self.op("TensorListLength", &[list], attrs![])
    }

    /// TensorFlow stacks an empty list only if it is told every size of the elements.
    fn stack(&mut self, list: Expr<'b>, result: Expr<'b>) -> Expr<'b> {
        let b = self.b;
        let size = |dim: &Dim| {
            let from_input = || {
                b.input_with(*dim)
                    .map(|(input, axis)| input.size(axis as i64))
            };
            dim.known().map(|size| b.int(size)).or_else(from_input)
        };
        let shape = match result
            .dims()
            .map(|dims| dims[1..].iter().map(size).collect_vec())
        {
            None => self.int(-1),
            Some(sizes) => {
                let told = narrow(
                    b.sizes(
                        &sizes
                            .iter()
                            .map(|size| size.unwrap_or(b.int(-1)))
                            .collect_vec(),
                    ),
                );
                if sizes.iter().all(Option::is_some) {
                    told
                } else {
                    let declared = self.op(
                        "TensorListElementShape",
                        &[list],
                        attrs![shape_type = DType::I32],
                    );
                    self.length(list)
                        .equal(0)
                        .select(told.max(declared).max(0), told)
                }
            }
        };
        self.op(
            "TensorListStack",
            &[list, shape],
            attrs![element_dtype = result.dtype()],
        )
    }
}

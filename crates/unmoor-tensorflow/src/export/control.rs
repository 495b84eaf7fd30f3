//! Branches and loops, as If and While with their functions.

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::{AttrEntry, NameAttrList, TensorShapeProto};
use unmoor_graph::{DType, Dim};

use unmoor_model::{Applied, Expr};

use super::body::Wire;
use super::lowering::{Frame, Lowering};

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
        // TensorFlow then runs it as part of the graph, which is quicker than calling the
        // functions.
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

    fn in_place(&self, applied: &Applied<'b>, results: Vec<Expr<'b>>) -> Vec<Expr<'b>> {
        let mut outputs = applied
            .outputs()
            .into_iter()
            .map(|output| self.stand_in(output))
            .collect_vec();
        for (at, result) in self.live.kept(applied).into_iter().zip(results) {
            outputs[at] = result;
        }
        outputs
    }

    pub(super) fn branch(&mut self, applied: &Applied<'b>) -> Vec<Expr<'b>> {
        let b = self.b;
        let kept = self.live.kept(applied);
        let mut side = |side: usize, shared: &[(Wire, Wire)]| {
            let region = &applied.node.regions[side];
            self.function(&[], |inner, _| {
                for &(outer, _) in shared {
                    inner.frame.capture(outer);
                }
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
        for &outer in &captured {
            first.capture(outer);
        }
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

    /// The variables of the While are the step, its limit, the condition, the carried values, a
    /// list for each stack, and whatever else the body reads.
    pub(super) fn repeat(&mut self, applied: &Applied<'b>) -> Vec<Expr<'b>> {
        let b = self.b;
        let x = applied.inputs();
        let outputs = applied.outputs();
        let body = &applied.node.regions[0];
        let (carried, stacked): (Vec<_>, Vec<_>) = self
            .live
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
        for (shape, &at) in shapes[3..].iter_mut().zip(&carried) {
            *shape = shape_of(outputs[at]);
        }

        let (frame, mut results) = self.function(&inputs, |inner, variables| {
            inner.steps.insert(body.params[0]);
            inner.bind(body.params[0], variables[0]);
            for (at, &wire) in carried.iter().zip(&variables[3..]) {
                inner.bind(body.params[1 + at], wire);
            }
            inner.run(body.scope);
            let result = |at: &usize| b.expr(body.results[1 + at]);
            let mut next = vec![b.expr(body.params[0]) + 1, inner.lift_wire(variables[1])];
            next.push(b.expr(body.results[0]).sole());
            next.extend(carried.iter().map(result));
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
}

//! Branches and loops, with only the results that are needed.

use itertools::Itertools;
use unmoor_formats::proto::onnx::{AttributeProto, ValueInfoProto};
use unmoor_graph::Region;
use unmoor_model::{Applied, Expr};

use super::{Attributes, Lowering};

impl<'b> Lowering<'b> {
    pub(super) fn branch(&mut self, applied: &Applied<'b>) {
        let kept = self.live.kept(applied);
        let mut attributes = Vec::new();
        for (side, key) in applied
            .node
            .regions
            .iter()
            .zip(["then_branch", "else_branch"])
        {
            let name = format!("{}/{key}", applied.node.origin.name);
            attributes.push((key, self.region(side, &name, Vec::new(), &kept)));
        }
        self.push_control("If", applied, applied.inputs(), attributes);
    }

    pub(super) fn repeat(&mut self, applied: &Applied<'b>) {
        let name = &applied.node.origin.name;
        let body = &applied.node.regions[0];
        let given = applied.inputs();
        let mut inputs = given[..2].to_vec();
        let mut params = vec![self.parameter(self.b.expr(body.params[0]))];
        let mut results = vec![0];
        for at in self.live.kept(applied) {
            results.push(1 + at);
            if let Some(&carried) = body.params.get(1 + at) {
                inputs.push(given[2 + at]);
                params.push(self.parameter(self.b.expr(carried)));
            }
        }
        // ONNX hands the body the condition too, which ours never reads.
        let condition = self.names.unique(&format!("{name}/condition"));
        params.insert(1, self.describe(condition, &inputs[1].fact()));
        let body = self.region(body, &format!("{name}/body"), params, &results);
        self.push_control("Loop", applied, inputs, vec![("body", body)]);
    }

    fn parameter(&mut self, value: Expr<'b>) -> ValueInfoProto {
        let name = self.name(value);
        self.describe(name, &value.fact())
    }

    fn region(
        &mut self,
        region: &Region,
        name: &str,
        input: Vec<ValueInfoProto>,
        results: &[usize],
    ) -> AttributeProto {
        let wanted = format!("{name}/result");
        let results = results
            .iter()
            .map(|&at| (&*wanted, self.b.expr(region.results[at])))
            .collect_vec();
        self.graph(region.scope, name, input, &results).into()
    }

    fn push_control(
        &mut self,
        op_type: &str,
        applied: &Applied<'b>,
        inputs: Vec<Expr<'b>>,
        attributes: Attributes,
    ) {
        let input = inputs.into_iter().map(|input| self.name(input)).collect();
        let outputs = applied.outputs();
        let kept = self.live.kept(applied);
        let output = kept.into_iter().map(|at| self.name(outputs[at])).collect();
        self.push(
            op_type,
            &applied.node.origin.name,
            input,
            output,
            attributes,
        );
    }
}

//! The one place that changes a model. Rules only propose: each is shown a node whose inputs are
//! already rewritten, and may build other values to stand for its outputs.

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use unmoor_graph::{Dim, Fact, NodeId, Region, Scope, Value};

use crate::builder::copies::Forms;
use crate::ops::Op;
use crate::{Applied, Builder, Expr, IdMap, Live, Model, Port};

/// How the values seen so far are used by the rest of the model.
pub struct Uses {
    /// What the model needed when the pass began.
    before: Rc<Live>,
    forms: OnceCell<Forms>,
    counts: IdMap<Value, usize>,
    stacked: FxHashSet<Value>,
}

impl Uses {
    /// Whether at most one node needs the value, so that absorbing it into that node duplicates no
    /// work.
    pub fn once(&self, value: Expr) -> bool {
        self.counts[value.id()] <= 1
    }

    /// Whether other nodes need this constant too, so that changing it for one would store it
    /// twice.
    pub fn is_shared(&self, weight: Expr) -> bool {
        let b = weight.builder();
        let forms = self.forms.get_or_init(|| b.live_forms(&self.before));
        b.is_shared_weight(weight, &self.before, forms)
    }

    /// Whether no node needs the value.
    pub fn never(&self, value: Expr) -> bool {
        self.counts[value.id()] == 0
    }

    /// Whether the list is stacked into a tensor.
    pub fn is_stacked(&self, list: Expr) -> bool {
        self.stacked.contains(&list.id())
    }
}

type Rule<'r> = &'r dyn for<'b> Fn(&Applied<'b>, &Uses) -> Option<Vec<Expr<'b>>>;

struct Rewriter<'b, 'r> {
    b: &'b Builder,
    live: Rc<Live>,
    rule: Rule<'r>,
    replaced: IdMap<Value, Option<Value>>,
    uses: Uses,
    changed: bool,
}

impl Model {
    /// Offers every live node to a rule, in order. Tells whether the rule ever answered.
    pub fn rewrite_nodes(&mut self, rule: Rule) -> bool {
        Rewriter::new(&self.builder, self.live(), rule).finish(&mut self.outputs)
    }

    /// The same, for a rule that looks at one value at a time.
    pub fn rewrite(&mut self, rule: impl for<'b> Fn(Expr<'b>, &Uses) -> Option<Expr<'b>>) -> bool {
        self.rewrite_nodes(&|applied, uses| {
            let outputs = applied.outputs();
            let replaced: Vec<_> = outputs
                .iter()
                .map(|&output| rule(output, uses).unwrap_or(output))
                .collect();
            (replaced != outputs).then_some(replaced)
        })
    }

    /// Leaves it to the runtime to make the other forms of a weight that is needed in several, such
    /// as an embedding whose transpose is a kernel. Runtimes do that once, as they load the model.
    pub fn store_weights_once(&mut self) {
        let live = self.live();
        let unfolded = self.builder.unfold_copies(&live);
        if !unfolded.is_empty() {
            let mut rewriter = Rewriter::new(&self.builder, live, &|_, _| None);
            rewriter.replace(unfolded);
            rewriter.finish(&mut self.outputs);
        }
    }

    /// Gives the inputs at some positions narrower shapes, and builds again what follows from them.
    pub fn narrow_inputs(&mut self, shapes: Vec<(usize, Vec<Dim>)>) {
        if shapes.is_empty() {
            return;
        }
        let b = &self.builder;
        let mut rewriter = Rewriter::new(b, self.live(), &|_, _| None);
        for (position, shape) in shapes {
            let port = &mut self.inputs[position];
            let old = b.expr(port.value);
            b.set_origin(old.origin());
            b.forget_input(port.value);
            let new = b.input_like(Fact::new(old.dtype(), shape));
            port.value = new.id();
            rewriter.replace([(old.id(), new)]);
        }
        rewriter.finish(&mut self.outputs);
    }

    /// Makes the input at this position arrive with its axes in another order.
    pub fn transpose_input(&mut self, position: usize, order: &[usize]) {
        let b = &self.builder;
        let port = &mut self.inputs[position];
        let old = b.expr(port.value);
        b.set_origin(old.origin());
        b.forget_input(port.value);
        let new = b.input_like(old.transpose(order).fact().outline());
        port.value = new.id();
        let mut rewriter = Rewriter::new(b, self.live(), &|_, _| None);
        rewriter.replace([(old.id(), new.untranspose(order))]);
        rewriter.finish(&mut self.outputs);
    }
}

impl Builder {
    /// Builds again, in the current scope, what a region computes for `values`, with `args` for its
    /// parameters.
    pub fn inline<'b>(
        &'b self,
        region: &Region,
        args: &[Expr<'b>],
        values: &[Expr<'b>],
    ) -> Vec<Expr<'b>> {
        let mut rewriter = Rewriter::new(
            self,
            Live::inside(region.scope, values.iter().copied()).into(),
            &|_, _| None,
        );
        rewriter.replace(region.params.iter().copied().zip(args.iter().copied()));
        rewriter.run(region.scope);
        values
            .iter()
            .map(|value| rewriter.current(value.id()))
            .collect()
    }
}

impl<'b, 'r> Rewriter<'b, 'r> {
    fn new(b: &'b Builder, live: Rc<Live>, rule: Rule<'r>) -> Self {
        Self {
            b,
            uses: Uses {
                before: live.clone(),
                forms: OnceCell::new(),
                counts: IdMap::default(),
                stacked: FxHashSet::default(),
            },
            live,
            rule,
            replaced: IdMap::default(),
            changed: false,
        }
    }

    fn current(&self, value: Value) -> Expr<'b> {
        self.b.expr(self.replaced[value].unwrap_or(value))
    }

    fn replace(&mut self, pairs: impl IntoIterator<Item = (Value, Expr<'b>)>) {
        for (old, new) in pairs {
            self.replaced[old] = Some(new.id());
        }
    }

    fn finish(mut self, outputs: &mut [Port]) -> bool {
        self.b.allow_for(self.live.node_count());
        self.run(Scope::ROOT);
        for port in outputs {
            port.value = self.current(port.value).id();
        }
        self.changed
    }

    fn run(&mut self, scope: Scope) {
        let outer_origin = self.b.origin();
        for id in self.live.nodes_in(scope).to_vec() {
            self.visit(id);
        }
        self.b.set_origin(outer_origin);
    }

    fn visit(&mut self, id: NodeId) {
        let applied = self.b.applied(id);
        let node = &applied.node;
        self.b.set_origin(node.origin.clone());
        let inputs: Vec<_> = node
            .inputs
            .iter()
            .map(|&input| self.current(input))
            .collect();
        let kept = |&position: &usize| node.regions.is_empty() || self.live.keeps(id, position);
        let kept: Vec<usize> = (0..node.outputs.len()).filter(kept).collect();
        let mut outputs = match node.op {
            Op::If => self.rebuild_branch(&node.regions, inputs[0], &kept),
            Op::Loop => self.rebuild_loop(&node.regions[0], &inputs, &kept),
            _ if node.scope == Scope::ROOT && inputs == applied.inputs() => applied.outputs(),
            _ => self.b.emit_all(node.op.clone(), &inputs),
        };
        let old: Vec<Value> = kept
            .iter()
            .map(|&position| node.outputs[position])
            .collect();
        // A node that fails to build again stands for all its outputs.
        outputs.resize(old.len(), outputs[0]);
        self.hand_over_uses(&old, &outputs);
        if let Some(proposed) = self.propose(id, &outputs) {
            self.hand_over_uses(&old, &proposed);
            self.changed = true;
            outputs = proposed;
        }
        self.replace(old.into_iter().zip(outputs));
    }

    /// What the rule wants in place of the rebuilt outputs of a node, if that differs from them.
    fn propose(&self, id: NodeId, outputs: &[Expr<'b>]) -> Option<Vec<Expr<'b>>> {
        // An output of a loop or branch may have turned out to be an older value.
        let rebuilt = outputs
            .iter()
            .filter_map(|output| output.def())
            .find(|def| def.id >= id)
            .or_else(|| outputs[0].def())?;
        let answer = (self.rule)(&rebuilt, &self.uses)?;
        let swaps: FxHashMap<_, _> = rebuilt.node.outputs.iter().copied().zip(answer).collect();
        let swap = |output: &Expr<'b>| *swaps.get(&output.id()).unwrap_or(output);
        let proposed: Vec<_> = outputs.iter().map(swap).collect();
        (proposed != outputs).then_some(proposed)
    }

    fn hand_over_uses(&mut self, old: &[Value], new: &[Expr<'b>]) {
        for (&old, new) in old.iter().zip(new) {
            self.uses.counts[new.id()] += self.live.uses(old);
            if self.live.is_stacked(old) {
                self.uses.stacked.insert(new.id());
            }
        }
    }

    fn results(
        &mut self,
        region: &Region,
        positions: impl Iterator<Item = usize>,
    ) -> Vec<Expr<'b>> {
        self.run(region.scope);
        positions
            .map(|position| self.current(region.results[position]))
            .collect()
    }

    fn rebuild_branch(
        &mut self,
        regions: &[Region],
        condition: Expr<'b>,
        kept: &[usize],
    ) -> Vec<Expr<'b>> {
        let b = self.b;
        b.branch(condition, |taken| {
            self.results(&regions[usize::from(!taken)], kept.iter().copied())
        })
    }

    fn rebuild_loop(
        &mut self,
        body: &Region,
        inputs: &[Expr<'b>],
        kept: &[usize],
    ) -> Vec<Expr<'b>> {
        let carried: Vec<usize> = kept
            .iter()
            .copied()
            .filter(|position| 2 + position < inputs.len())
            .collect();
        let initial: Vec<_> = carried
            .iter()
            .map(|position| inputs[2 + position])
            .collect();
        let b = self.b;
        b.repeat(inputs[0], inputs[1], &initial, |step, values| {
            self.replace([(body.params[0], step)]);
            let params = carried.iter().map(|position| body.params[1 + position]);
            self.replace(params.zip(values.iter().copied()));
            self.results(
                body,
                std::iter::once(0).chain(kept.iter().map(|position| 1 + position)),
            )
        })
    }
}

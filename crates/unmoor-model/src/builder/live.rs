//! Finds the nodes that some values need. All others are dead.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use unmoor_graph::{NodeId, Scope, Value};

use crate::ops::Op;
use crate::{Applied, Expr, IdMap};

/// What some values need: nodes, and of a loop or branch only the results that matter.
#[derive(Default)]
pub struct Live {
    uses: IdMap<Value, u32>,
    stacked: FxHashSet<Value>,
    by_scope: FxHashMap<Scope, Vec<NodeId>>,
    kept: FxHashSet<(NodeId, usize)>,
}

impl Live {
    /// Everything that these values need. Values never change, so the last answer is given again if
    /// it fits.
    pub fn of<'b>(roots: impl IntoIterator<Item = Expr<'b>>) -> Rc<Self> {
        let roots: Vec<_> = roots.into_iter().collect();
        let Some(first) = roots.first() else {
            return Rc::default();
        };
        let ids: Vec<_> = roots.iter().map(|root| root.id()).collect();
        let mut last = first.builder().last_live.borrow_mut();
        if let Some((known, live)) = &*last
            && *known == ids
        {
            return live.clone();
        }
        // The old answer goes first, so that two are never in memory.
        *last = None;
        let live = Rc::new(Self::inside(Scope::ROOT, roots.iter().copied()));
        *last = Some((ids, live.clone()));
        live
    }

    /// What these values need within a scope. Values from outside are counted, but not followed.
    pub fn inside<'b>(scope: Scope, roots: impl IntoIterator<Item = Expr<'b>>) -> Self {
        let mut live = Self::default();
        let mut pending: Vec<_> = roots.into_iter().collect();
        let mut seen = IdMap::<NodeId, bool>::default();
        // A carried value that is read in a loop's body needs what the loop gives at its position.
        let mut carriers: FxHashMap<Value, (Applied, usize)> = FxHashMap::default();
        while let Some(value) = pending.pop() {
            let uses = &mut live.uses[value.id()];
            *uses += 1;
            if *uses > 1 || value.scope().depth() < scope.depth() {
                continue;
            }
            let Some((applied, position)) = value.source().or_else(|| carriers.remove(&value.id()))
            else {
                continue;
            };
            let node = &applied.node;
            let b = value.builder();
            let mut need =
                |values: &[Value]| pending.extend(values.iter().map(|&value| b.expr(value)));
            if !std::mem::replace(&mut seen[applied.id], true) {
                live.by_scope
                    .entry(node.scope)
                    .or_default()
                    .push(applied.id);
                if let (Op::Loop, [body]) = (&node.op, &node.regions[..]) {
                    need(&[node.inputs[0], node.inputs[1], body.results[0]]);
                    let carried = body.params[1..].iter().enumerate();
                    carriers.extend(
                        carried.map(|(position, &param)| (param, (applied.clone(), position))),
                    );
                } else {
                    need(&node.inputs);
                }
                if node.op == Op::ListStack {
                    live.stacked.insert(node.inputs[0]);
                }
            }
            if !node.regions.is_empty() && live.kept.insert((applied.id, position)) {
                let skipped = usize::from(node.op == Op::Loop);
                for region in &node.regions {
                    need(&[region.results[skipped + position]]);
                }
                if let Some(&initial) = node.inputs.get(2 + position) {
                    need(&[initial]);
                }
            }
        }
        for nodes in live.by_scope.values_mut() {
            nodes.sort_unstable();
        }
        live
    }

    /// How many times a value is used.
    pub fn uses(&self, value: Value) -> usize {
        self.uses[value] as usize
    }

    /// Whether a list is stacked into a tensor, which shows that its elements are all of one shape.
    pub fn is_stacked(&self, list: Value) -> bool {
        self.stacked.contains(&list)
    }

    /// Whether the result at this position of a loop or branch is needed, inside or outside.
    pub fn keeps(&self, node: NodeId, position: usize) -> bool {
        self.kept.contains(&(node, position))
    }

    /// The positions of all such results.
    pub fn kept(&self, applied: &Applied) -> Vec<usize> {
        (0..applied.node.outputs.len())
            .filter(|&at| self.keeps(applied.id, at))
            .collect()
    }

    /// The nodes of one scope, in an order in which they can run.
    pub fn nodes_in(&self, scope: Scope) -> &[NodeId] {
        self.by_scope.get(&scope).map_or(&[], Vec::as_slice)
    }

    /// How many nodes there are in all scopes.
    pub fn node_count(&self) -> usize {
        self.by_scope.values().map(Vec::len).sum()
    }

    /// The nodes of all scopes, oldest first.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        let mut nodes: Vec<_> = self.by_scope.values().flatten().copied().collect();
        nodes.sort_unstable();
        nodes.into_iter()
    }
}

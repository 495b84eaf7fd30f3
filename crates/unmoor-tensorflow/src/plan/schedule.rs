//! Orders the steps of each level of nesting. A step has an id: a node's is its position, and the
//! constructs are numbered after the nodes.

use std::cmp::Ordering;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_model::Finding;

use super::nesting::{Construct, Nesting};
use super::{Branch, Exit, Loop, LoopVariable, Merge, Result, Step, malformed, post_order};
use crate::body::{Body, Edge, Role};

/// How many times, on average, a node may be planned. One that both sides of a branch need is
/// planned twice.
const MAX_REPEATS: usize = 16;

struct Scheduler<'a, 'g> {
    body: &'a Body<'g>,
    nesting: Nesting<'a, 'g>,
    steps_left: usize,
}

/// The steps that compute the roots, which need `node_count` nodes in all.
pub fn schedule<'g>(
    nesting: Nesting<'_, 'g>,
    roots: &[usize],
    node_count: usize,
) -> Result<Vec<Step<'g>>> {
    let mut scheduler = Scheduler {
        body: nesting.body,
        nesting,
        steps_left: MAX_REPEATS * node_count,
    };
    scheduler.level(roots, 0, &mut Vec::new())
}

impl<'g> Scheduler<'_, 'g> {
    /// The steps at one depth that the roots need. Nodes from further out are added to `outside`.
    fn level(
        &mut self,
        roots: &[usize],
        depth: usize,
        outside: &mut Vec<usize>,
    ) -> Result<Vec<Step<'g>>> {
        let roots = self.step_ids(roots, depth, outside)?;
        let mut constructs = FxHashMap::default();
        let mut dependencies = |id| {
            let mut needs = Vec::new();
            if let Some(step) = self.plan_step(id, depth, &mut needs)? {
                constructs.insert(id, step);
            }
            self.step_ids(&needs, depth, outside)
        };
        let cycle = |_| Finding::invalid("a branch or loop depends on its own result");
        let order = post_order(roots, &mut dependencies, &cycle)?;
        let step = |id| constructs.remove(&id).unwrap_or(Step::Node(id));
        Ok(order.into_iter().map(step).collect())
    }

    /// The steps at this depth that give these nodes.
    fn step_ids(
        &self,
        nodes: &[usize],
        depth: usize,
        outside: &mut Vec<usize>,
    ) -> Result<Vec<usize>> {
        let mut ids = Vec::new();
        for &node in nodes {
            match self.nesting.depth(node).cmp(&depth) {
                Ordering::Less => outside.push(node),
                Ordering::Greater => {
                    let cause = "the node is used outside its branch or loop";
                    return Err(malformed(self.body, node, cause));
                }
                // The loop itself supplies these.
                Ordering::Equal if self.body.is_loop_merge(node) => {}
                Ordering::Equal => match self.nesting.construct_of.get(&node) {
                    Some(position) => ids.push(self.body.inputs.len() + position),
                    None => ids.push(node),
                },
            }
        }
        Ok(ids)
    }

    /// Adds the nodes that a step needs, and gives the step if it is a construct.
    fn plan_step(
        &mut self,
        id: usize,
        depth: usize,
        needs: &mut Vec<usize>,
    ) -> Result<Option<Step<'g>>> {
        if self.steps_left == 0 {
            return Err(Finding::invalid(
                "the graph's branches and loops are not properly nested",
            ));
        }
        self.steps_left -= 1;
        let Some(position) = id.checked_sub(self.body.inputs.len()) else {
            let inputs = self.body.inputs[id].edges().map(|edge| edge.node);
            needs.extend(inputs.filter(|&input| self.body.role(input) != Role::LoopCond));
            return Ok(None);
        };
        let (construct, members) = self.nesting.constructs[position].clone();
        let step = match construct {
            Construct::Branch(condition, _) => {
                Step::Branch(self.plan_branch(&members, condition, depth + 1, needs)?)
            }
            Construct::Loop(_) => Step::Loop(self.plan_loop(&members, depth + 1, needs)?),
        };
        Ok(Some(step))
    }

    fn plan_branch(
        &mut self,
        members: &[usize],
        condition: Edge<'g>,
        depth: usize,
        needs: &mut Vec<usize>,
    ) -> Result<Branch<'g>> {
        let mut merges = Vec::new();
        for &node in members {
            if let Some((_, inputs)) = self.nesting.sides_of(node) {
                merges.push(Merge { node, inputs });
            }
        }
        needs.push(condition.node);
        let mut side = |side: usize| {
            let results = merges.iter().map(|merge| merge.inputs[side].node);
            self.level(&results.collect_vec(), depth, needs)
        };
        let sides = [side(0)?, side(1)?];
        Ok(Branch {
            condition,
            merges,
            sides,
        })
    }

    fn plan_loop(
        &mut self,
        members: &[usize],
        depth: usize,
        needs: &mut Vec<usize>,
    ) -> Result<Loop<'g>> {
        let Some(mut repetition) = outline_of_loop(self.body, members) else {
            let cause = "this loop was not built by tf.while_loop";
            return Err(malformed(self.body, members[0], cause));
        };
        let variables = &repetition.variables;
        needs.extend(variables.iter().map(|variable| variable.initial.node));
        let next_values = variables.iter().map(|variable| variable.next.node);
        repetition.test = self.level(&[repetition.condition.node], depth, needs)?;
        repetition.body = self.level(&next_values.collect_vec(), depth, needs)?;
        Ok(repetition)
    }
}

/// A loop with these Merge, Exit and LoopCond nodes, and no steps yet.
fn outline_of_loop<'g>(body: &Body<'g>, members: &[usize]) -> Option<Loop<'g>> {
    let with_role = |role| {
        members
            .iter()
            .copied()
            .filter(move |&node| body.role(node) == role)
    };
    let mut variables = Vec::new();
    let mut positions = FxHashMap::default();
    for merge in with_role(Role::Merge) {
        let mut initial = body.input(merge, 0)?;
        let mut next = body.input(merge, 1)?;
        if body.role(initial.node) == Role::NextIteration {
            std::mem::swap(&mut initial, &mut next);
        }
        positions.insert(merge, variables.len());
        variables.push(LoopVariable {
            merge,
            initial,
            next,
        });
    }
    let mut exits = Vec::new();
    for node in with_role(Role::Exit) {
        let merge = body.behind(body.input(node, 0)?, &[Role::Switch, Role::Identity]);
        let variable = *positions.get(&merge.node)?;
        exits.push(Exit { node, variable });
    }
    let condition = body.input(with_role(Role::LoopCond).next()?, 0)?;
    Some(Loop {
        variables,
        exits,
        condition,
        test: Vec::new(),
        body: Vec::new(),
    })
}

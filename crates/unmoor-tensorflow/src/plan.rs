//! Puts the nodes that some roots need in an order, and recovers the branches and loops that TensorFlow 1
//! spells with Switch, Merge, Enter and Exit.

use rustc_hash::FxHashMap;
use unmoor_model::{Finding, IdMap, MAX_NESTING};

use crate::body::{Body, Edge, Role};

/// How many times, on average, a node may be planned.
const MAX_REPEATS: usize = 16;

pub enum Step<'g> {
    Node(usize),
    Branch(Branch<'g>),
    Loop(Loop<'g>),
}

pub struct Branch<'g> {
    pub condition: Edge<'g>,
    /// Each Merge, with its inputs from the true and from the false side.
    pub merges: Vec<(usize, [Edge<'g>; 2])>,
    pub sides: [Vec<Step<'g>>; 2],
}

pub struct Loop<'g> {
    /// Each Merge, with its first value and its next one.
    pub merges: Vec<(usize, Edge<'g>, Edge<'g>)>,
    /// Each Exit, with the position of its Merge.
    pub exits: Vec<(usize, usize)>,
    pub condition: Edge<'g>,
    pub test: Vec<Step<'g>>,
    pub body: Vec<Step<'g>>,
}

/// A construct that nodes lie in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Construct<'g> {
    Top,
    /// One side of a branch on this condition.
    Side(Edge<'g>, bool),
    Frame(&'g [u8]),
}

#[derive(Clone, Copy)]
struct Context<'g> {
    construct: Construct<'g>,
    parent: usize,
    depth: usize,
}

/// A branch or a loop, which becomes one step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Unit<'g> {
    /// The Merges on this condition whose sides share nodes, by one of those nodes.
    Branch(Edge<'g>, (usize, usize)),
    Loop(usize),
}

struct Planner<'a, 'g> {
    body: &'a Body<'g>,
    contexts: Vec<Context<'g>>,
    known_contexts: FxHashMap<(usize, Construct<'g>), usize>,
    /// For each node, the context that it runs in; for a Merge or an Exit, that of its result.
    context_of: Vec<usize>,
    /// A union-find forest over (node, depth of a branch that it lies in).
    linked: FxHashMap<(usize, usize), (usize, usize)>,
    /// For the results of a branch or loop, its position in `units`.
    unit_of: FxHashMap<usize, usize>,
    known_units: FxHashMap<Unit<'g>, usize>,
    /// Each with its Merge, Exit and LoopCond nodes. As steps, they are numbered after the nodes.
    units: Vec<(Unit<'g>, Vec<usize>)>,
    /// How many more steps may be planned. A node that both sides of a branch need is planned twice.
    steps_left: usize,
}

fn malformed(body: &Body, node: usize, cause: &str) -> Finding {
    Finding::invalid(cause).at(body.nodes.get(node).map_or("", |node| &node.name))
}

/// Visits what the roots depend on before them, without recursion.
fn post_order(
    roots: Vec<usize>,
    mut dependencies: impl FnMut(usize) -> Result<Vec<usize>, Finding>,
    cycle: impl Fn(usize) -> Finding,
) -> Result<Vec<usize>, Finding> {
    let (mut order, mut is_done) = (Vec::new(), IdMap::<usize, Option<bool>>::default());
    let mut pending: Vec<_> = roots.into_iter().map(|root| (root, false)).collect();
    pending.reverse();
    while let Some((item, is_leaving)) = pending.pop() {
        match is_done[item] {
            _ if is_leaving => order.push(item),
            Some(true) => continue,
            Some(false) => return Err(cycle(item)),
            None => {
                pending.push((item, true));
                pending.extend(
                    dependencies(item)?
                        .into_iter()
                        .rev()
                        .map(|dependency| (dependency, false)),
                );
            }
        }
        is_done[item] = Some(is_leaving);
    }
    Ok(order)
}

/// The steps that compute the roots.
pub fn plan<'g>(body: &Body<'g>, roots: &[usize]) -> Result<Vec<Step<'g>>, Finding> {
    let is_back_edge = |node: usize| body.role(node) == Role::NextIteration;
    let (mut all_roots, mut needed) = (roots.to_vec(), IdMap::<usize, bool>::default());
    let mut pending = if body.has(Role::NextIteration) {
        roots.to_vec()
    } else {
        Vec::new()
    };
    while let Some(node) = pending.pop() {
        if !std::mem::replace(&mut needed[node], true) {
            pending.extend(body.inputs[node].edges().map(|edge| edge.node));
            all_roots.extend(is_back_edge(node).then_some(node));
        }
    }
    let forward = |node: usize| {
        Ok(body.inputs[node]
            .edges()
            .map(|edge| edge.node)
            .filter(|&input| !is_back_edge(input))
            .collect())
    };
    let order = post_order(all_roots, forward, |node| {
        malformed(body, node, "the node depends on itself")
    })?;
    if !order
        .iter()
        .any(|&node| matches!(body.role(node), Role::Merge | Role::Exit | Role::Switch))
    {
        return Ok(order.into_iter().map(Step::Node).collect());
    }

    let mut planner = Planner {
        body,
        contexts: vec![Context {
            construct: Construct::Top,
            parent: 0,
            depth: 0,
        }],
        known_contexts: FxHashMap::default(),
        context_of: vec![0; body.inputs.len()],
        linked: FxHashMap::default(),
        unit_of: FxHashMap::default(),
        known_units: FxHashMap::default(),
        units: Vec::new(),
        steps_left: MAX_REPEATS * order.len(),
    };
    order.iter().try_for_each(|&node| planner.place(node))?;
    order.iter().try_for_each(|&node| planner.group(node))?;
    planner.schedule(roots, 0, &mut Vec::new())
}

impl<'g> Planner<'_, 'g> {
    fn is_loop_merge(&self, node: usize) -> bool {
        self.body.role(node) == Role::Merge
            && self.body.inputs[node]
                .edges()
                .any(|edge| self.body.role(edge.node) == Role::NextIteration)
    }

    /// The context in which an edge's value arrives.
    fn arrival(&mut self, edge: Edge<'g>) -> usize {
        let (body, parent) = (self.body, self.context_of[edge.node]);
        let construct = match (body.role(edge.node), body.input(edge.node, 1)) {
            (Role::Switch, Some(condition)) if body.role(condition.node) != Role::LoopCond => {
                let taken = edge.index == 1 || edge.group == Some("output_true");
                Construct::Side(
                    body.behind(condition, &[Role::Identity, Role::Switch, Role::Enter]),
                    taken,
                )
            }
            (Role::Enter, _) => Construct::Frame(
                body.nodes[edge.node]
                    .attr("frame_name")
                    .and_then(|name| name.s.as_deref())
                    .unwrap_or_default(),
            ),
            _ => return parent,
        };
        let key = (
            if matches!(construct, Construct::Frame(_)) {
                0
            } else {
                parent
            },
            construct,
        );
        let context = *self
            .known_contexts
            .entry(key)
            .or_insert(self.contexts.len());
        if context == self.contexts.len() {
            self.contexts.push(Context {
                construct,
                parent,
                depth: self.contexts[parent].depth + 1,
            });
        }
        context
    }

    fn leader(&mut self, mut item: (usize, usize)) -> (usize, usize) {
        while let Some(&parent) = self.linked.get(&item) {
            let grandparent = self.linked.get(&parent).copied().unwrap_or(parent);
            self.linked.insert(item, grandparent);
            item = grandparent;
        }
        item
    }

    /// Works out a node's context from its inputs'.
    fn place(&mut self, node: usize) -> Result<(), Finding> {
        let (body, mut deepest) = (self.body, 0);
        for edge in body.inputs[node]
            .edges()
            .filter(|edge| body.role(edge.node) != Role::NextIteration)
        {
            let context = self.arrival(edge);
            deepest =
                std::cmp::max_by_key(context, deepest, |&context| self.contexts[context].depth);
            for depth in 1..=self.contexts[context].depth {
                let (own, inputs) = (self.leader((node, depth)), self.leader((edge.node, depth)));
                if own != inputs {
                    self.linked.insert(own, inputs);
                }
            }
        }
        let Context { parent, depth, .. } = self.contexts[deepest];
        let leaves = body.role(node) == Role::Exit
            || body.role(node) == Role::Merge
                && body.inputs[node].data.len() > 1
                && !self.is_loop_merge(node);
        self.context_of[node] = if leaves { parent } else { deepest };
        if depth > MAX_NESTING {
            Err(Finding::too_deep().at(body.nodes.get(node).map_or("", |node| &node.name)))
        } else {
            Ok(())
        }
    }

    /// The condition of a branch's Merge, with its true and its false input.
    fn sides_of(&mut self, merge: usize) -> Option<(Edge<'g>, [Edge<'g>; 2])> {
        let [Ok(first), Ok(second)] = self.body.inputs[merge].data[..] else {
            return None;
        };
        let depth = self.contexts[self.context_of[merge]].depth + 1;
        let sides = [first, second].map(|edge| {
            let context = self.arrival(edge);
            Some(self.contexts[context])
                .filter(|context| context.depth == depth)
                .map(|context| context.construct)
        });
        // A side that is just a constant may have lost its control input when the graph was frozen.
        let (condition, first_is_true) = match sides {
            [
                Some(Construct::Side(one, taken)),
                Some(Construct::Side(other, also)),
            ] if one == other && taken != also => (one, taken),
            [Some(Construct::Side(condition, taken)), None] => (condition, taken),
            [None, Some(Construct::Side(condition, taken))] => (condition, !taken),
            _ => return None,
        };
        Some((
            condition,
            if first_is_true {
                [first, second]
            } else {
                [second, first]
            },
        ))
    }

    /// Files a Merge, an Exit or a LoopCond under its construct.
    fn group(&mut self, node: usize) -> Result<(), Finding> {
        let (body, context) = (self.body, self.context_of[node]);
        let stray = || {
            malformed(
                body,
                node,
                "this control flow is not that of tf.cond or tf.while_loop",
            )
        };
        let unit = match body.role(node) {
            Role::Exit => Unit::Loop(self.arrival(body.input(node, 0).ok_or_else(stray)?)),
            Role::LoopCond => Unit::Loop(context),
            Role::Merge if self.is_loop_merge(node) => Unit::Loop(context),
            Role::Merge if body.inputs[node].data.len() > 1 => Unit::Branch(
                self.sides_of(node).ok_or_else(stray)?.0,
                self.leader((node, self.contexts[context].depth + 1)),
            ),
            _ => return Ok(()),
        };
        let position = *self.known_units.entry(unit).or_insert(self.units.len());
        self.units
            .extend((position == self.units.len()).then_some((unit, Vec::new())));
        self.units[position].1.push(node);
        if body.role(node) == Role::Exit || matches!(unit, Unit::Branch(..)) {
            self.unit_of.insert(node, position);
        }
        Ok(())
    }

    /// The steps at one depth that the roots need. Nodes from further out are added to `outside`.
    fn schedule(
        &mut self,
        roots: &[usize],
        depth: usize,
        outside: &mut Vec<usize>,
    ) -> Result<Vec<Step<'g>>, Finding> {
        let (body, mut steps) = (self.body, FxHashMap::default());
        let mut units = |planner: &Self, nodes: &[usize]| -> Result<Vec<usize>, Finding> {
            let mut units = Vec::new();
            for &node in nodes {
                match planner.contexts[planner.context_of[node]].depth.cmp(&depth) {
                    std::cmp::Ordering::Less => outside.push(node),
                    std::cmp::Ordering::Greater => {
                        return Err(malformed(
                            body,
                            node,
                            "the node is used outside its branch or loop",
                        ));
                    }
                    // The loop itself supplies these.
                    _ if planner.is_loop_merge(node) => {}
                    _ => units.push(
                        planner
                            .unit_of
                            .get(&node)
                            .map_or(node, |unit| body.inputs.len() + unit),
                    ),
                }
            }
            Ok(units)
        };
        let roots = units(self, roots)?;
        let dependencies = |id: usize| {
            let tangled =
                || Finding::invalid("the sides of the graph's branches and loops are tangled");
            self.steps_left = self.steps_left.checked_sub(1).ok_or_else(tangled)?;
            let mut needs = Vec::new();
            match id
                .checked_sub(body.inputs.len())
                .map(|position| self.units[position].clone())
            {
                None => {
                    let inputs = body.inputs[id].edges().map(|edge| edge.node);
                    needs.extend(inputs.filter(|&input| body.role(input) != Role::LoopCond));
                }
                Some((Unit::Branch(condition, _), merges)) => {
                    steps.insert(id, self.branch(merges, condition, depth + 1, &mut needs)?);
                }
                Some((Unit::Loop(_), members)) => {
                    _ = steps.insert(id, self.repetition(&members, depth + 1, &mut needs)?)
                }
            }
            units(self, &needs)
        };
        let order = post_order(roots, dependencies, |_| {
            Finding::invalid("a branch or loop depends on its own result")
        })?;
        Ok(order
            .into_iter()
            .map(|id| steps.remove(&id).unwrap_or(Step::Node(id)))
            .collect())
    }

    fn branch(
        &mut self,
        merges: Vec<usize>,
        condition: Edge<'g>,
        depth: usize,
        needs: &mut Vec<usize>,
    ) -> Result<Step<'g>, Finding> {
        let merges: Vec<_> = merges
            .into_iter()
            .filter_map(|merge| Some((merge, self.sides_of(merge)?.1)))
            .collect();
        needs.push(condition.node);
        let mut side = |side: usize| {
            self.schedule(
                &merges
                    .iter()
                    .map(|(_, inputs)| inputs[side].node)
                    .collect::<Vec<_>>(),
                depth,
                needs,
            )
        };
        let sides = [side(0)?, side(1)?];
        Ok(Step::Branch(Branch {
            condition,
            merges,
            sides,
        }))
    }

    fn repetition(
        &mut self,
        members: &[usize],
        depth: usize,
        needs: &mut Vec<usize>,
    ) -> Result<Step<'g>, Finding> {
        let body = self.body;
        let with_role = |role: Role| {
            members
                .iter()
                .copied()
                .filter(move |&node| body.role(node) == role)
        };
        let parts = || {
            let merge = |merge: usize| {
                let mut inputs = [body.input(merge, 0)?, body.input(merge, 1)?];
                inputs.sort_by_key(|edge| body.role(edge.node) == Role::NextIteration);
                Some((merge, inputs[0], inputs[1]))
            };
            let merges = with_role(Role::Merge)
                .map(merge)
                .collect::<Option<Vec<_>>>()?;
            let positions: FxHashMap<_, _> = merges.iter().map(|merge| merge.0).zip(0..).collect();
            let exit = |exit: usize| {
                Some((
                    exit,
                    *positions.get(
                        &body
                            .behind(body.input(exit, 0)?, &[Role::Switch, Role::Identity])
                            .node,
                    )?,
                ))
            };
            Some((
                merges,
                with_role(Role::Exit).map(exit).collect::<Option<_>>()?,
                body.input(with_role(Role::LoopCond).next()?, 0)?,
            ))
        };
        let (merges, exits, condition) = parts()
            .ok_or_else(|| malformed(body, members[0], "this loop is not that of tf.while_loop"))?;
        needs.extend(merges.iter().map(|(_, first, _)| first.node));
        let test = self.schedule(&[condition.node], depth, needs)?;
        let body = self.schedule(
            &merges
                .iter()
                .map(|(_, _, next)| next.node)
                .collect::<Vec<_>>(),
            depth,
            needs,
        )?;
        Ok(Step::Loop(Loop {
            merges,
            exits,
            condition,
            test,
            body,
        }))
    }
}

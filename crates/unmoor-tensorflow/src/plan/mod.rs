//! Puts the nodes that some roots need in an order, and recovers the branches and loops that
//! TensorFlow 1 spells with Switch, Merge, Enter and Exit.

mod nesting;
mod schedule;

use unmoor_model::{Finding, IdMap};

use crate::body::{Body, Edge, Role};

type Result<T> = std::result::Result<T, Finding>;

pub enum Step<'g> {
    Node(usize),
    Branch(Branch<'g>),
    Loop(Loop<'g>),
}

pub struct Branch<'g> {
    pub condition: Edge<'g>,
    pub merges: Vec<Merge<'g>>,
    /// The true side, and then the false side.
    pub sides: [Vec<Step<'g>>; 2],
}

/// A result of a branch.
pub struct Merge<'g> {
    pub node: usize,
    /// From the true side, and then from the false side.
    pub inputs: [Edge<'g>; 2],
}

pub struct Loop<'g> {
    pub variables: Vec<LoopVariable<'g>>,
    pub exits: Vec<Exit>,
    pub condition: Edge<'g>,
    pub test: Vec<Step<'g>>,
    pub body: Vec<Step<'g>>,
}

/// A value that a loop carries from round to round.
pub struct LoopVariable<'g> {
    pub merge: usize,
    pub initial: Edge<'g>,
    pub next: Edge<'g>,
}

/// A result of a loop.
pub struct Exit {
    pub node: usize,
    /// The position of the variable whose last value it gives.
    pub variable: usize,
}

/// The steps that compute the roots.
pub fn plan<'g>(body: &Body<'g>, roots: &[usize]) -> Result<Vec<Step<'g>>> {
    let mut all_roots = roots.to_vec();
    all_roots.extend(back_edges(body, roots));
    let order = post_order(
        all_roots,
        &mut |node| Ok(body.forward_inputs(node).map(|edge| edge.node).collect()),
        &|node| malformed(body, node, "the node depends on itself"),
    )?;
    let is_control =
        |&node: &usize| matches!(body.role(node), Role::Merge | Role::Exit | Role::Switch);
    if !order.iter().any(is_control) {
        return Ok(order.into_iter().map(Step::Node).collect());
    }
    let nesting = nesting::Nesting::of(body, &order)?;
    schedule::schedule(nesting, roots, order.len())
}

/// The NextIteration nodes that the roots need.
fn back_edges(body: &Body, roots: &[usize]) -> Vec<usize> {
    let mut found = Vec::new();
    if !body.has(Role::NextIteration) {
        return found;
    }
    let mut is_seen = IdMap::<usize, bool>::default();
    let mut pending = roots.to_vec();
    while let Some(node) = pending.pop() {
        if is_seen[node] {
            continue;
        }
        is_seen[node] = true;
        pending.extend(body.inputs[node].edges().map(|edge| edge.node));
        if body.role(node) == Role::NextIteration {
            found.push(node);
        }
    }
    found
}

fn name_of<'g>(body: &Body<'g>, node: usize) -> &'g str {
    body.nodes.get(node).map_or("", |node| &node.name)
}

fn malformed(body: &Body, node: usize, cause: &str) -> Finding {
    Finding::invalid(cause).at(name_of(body, node))
}

/// How far a walk has come with one item.
#[derive(Clone, Copy, Default)]
enum Visit {
    #[default]
    NotYet,
    Entered,
    Done,
}

/// Lists what the roots depend on before them, without recursion.
fn post_order(
    roots: Vec<usize>,
    dependencies: &mut dyn FnMut(usize) -> Result<Vec<usize>>,
    cycle: &dyn Fn(usize) -> Finding,
) -> Result<Vec<usize>> {
    let mut order = Vec::new();
    let mut visits = IdMap::<usize, Visit>::default();
    // Each item, and whether its dependencies have been listed.
    let mut pending: Vec<_> = roots.into_iter().rev().map(|root| (root, false)).collect();
    while let Some((item, is_ready)) = pending.pop() {
        if is_ready {
            visits[item] = Visit::Done;
            order.push(item);
            continue;
        }
        match visits[item] {
            Visit::Done => continue,
            Visit::Entered => return Err(cycle(item)),
            Visit::NotYet => visits[item] = Visit::Entered,
        }
        pending.push((item, true));
        for dependency in dependencies(item)?.into_iter().rev() {
            pending.push((dependency, false));
        }
    }
    Ok(order)
}

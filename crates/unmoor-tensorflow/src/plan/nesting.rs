//! Works out which branch or loop each node lies in, and which nodes give the results of each.

use rustc_hash::FxHashMap;
use unmoor_model::{Finding, MAX_NESTING};

use super::{Result, malformed, name_of};
use crate::body::{Body, Edge, Role};

/// The position of the context that lies in no other.
const TOP: usize = 0;

/// What a node lies in directly.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Enclosure<'g> {
    Top,
    /// The true or the false side of a branch on this condition.
    Side(Edge<'g>, bool),
    /// The loop with this frame name.
    Frame(&'g [u8]),
}

#[derive(Clone, Copy)]
struct Context<'g> {
    enclosure: Enclosure<'g>,
    parent: usize,
    depth: usize,
}

/// A node, and the depth of one of the branches around it.
type Member = (usize, usize);

/// A branch or a loop, which becomes one step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Construct<'g> {
    /// The Merges on this condition whose sides share nodes, known by one of those nodes.
    Branch(Edge<'g>, Member),
    /// The loop with this context.
    Loop(usize),
}

pub struct Nesting<'a, 'g> {
    pub body: &'a Body<'g>,
    contexts: Vec<Context<'g>>,
    known_contexts: FxHashMap<(usize, Enclosure<'g>), usize>,
    /// For each node, the context that it runs in. For a Merge or an Exit, that of its result.
    context_of: Vec<usize>,
    /// A union-find forest that joins the members which an edge connects.
    linked: FxHashMap<Member, Member>,
    /// Each construct with its Merge, Exit and LoopCond nodes.
    pub constructs: Vec<(Construct<'g>, Vec<usize>)>,
    known_constructs: FxHashMap<Construct<'g>, usize>,
    /// For each node that gives a result of a construct, the construct's position.
    pub construct_of: FxHashMap<usize, usize>,
}

impl<'a, 'g> Nesting<'a, 'g> {
    /// For the nodes in `order`, where each stands after its inputs.
    pub fn of(body: &'a Body<'g>, order: &[usize]) -> Result<Self> {
        let top = Context {
            enclosure: Enclosure::Top,
            parent: TOP,
            depth: 0,
        };
        let mut nesting = Self {
            body,
            contexts: vec![top],
            known_contexts: FxHashMap::default(),
            context_of: vec![TOP; body.inputs.len()],
            linked: FxHashMap::default(),
            constructs: Vec::new(),
            known_constructs: FxHashMap::default(),
            construct_of: FxHashMap::default(),
        };
        for &node in order {
            nesting.place(node)?;
        }
        for &node in order {
            nesting.group(node)?;
        }
        Ok(nesting)
    }

    /// How many branches and loops lie around a node.
    pub fn depth(&self, node: usize) -> usize {
        self.contexts[self.context_of[node]].depth
    }

    /// The side of a branch, or the loop, that an edge leads into.
    fn entered_by(&self, edge: Edge<'g>) -> Option<Enclosure<'g>> {
        let body = self.body;
        match body.role(edge.node) {
            Role::Enter => {
                let frame = body.nodes[edge.node].attr("frame_name");
                let name = frame.and_then(|name| name.s.as_deref());
                Some(Enclosure::Frame(name.unwrap_or_default()))
            }
            Role::Switch if body.enters_side(edge) => {
                let condition = body.input(edge.node, 1)?;
                let condition =
                    body.behind(condition, &[Role::Identity, Role::Switch, Role::Enter]);
                let is_true = edge.index == 1 || edge.group == Some("output_true");
                Some(Enclosure::Side(condition, is_true))
            }
            _ => None,
        }
    }

    /// The context in which an edge's value arrives.
    fn arrival(&mut self, edge: Edge<'g>) -> usize {
        let parent = self.context_of[edge.node];
        let Some(enclosure) = self.entered_by(edge) else {
            return parent;
        };
        // A frame's name is unique in the whole graph.
        let scope = if let Enclosure::Frame(_) = enclosure {
            TOP
        } else {
            parent
        };
        *self
            .known_contexts
            .entry((scope, enclosure))
            .or_insert_with(|| {
                let depth = self.contexts[parent].depth + 1;
                self.contexts.push(Context {
                    enclosure,
                    parent,
                    depth,
                });
                self.contexts.len() - 1
            })
    }

    /// The member that stands for all that are linked with this one.
    fn leader(&mut self, mut member: Member) -> Member {
        while let Some(&parent) = self.linked.get(&member) {
            let grandparent = self.linked.get(&parent).copied().unwrap_or(parent);
            self.linked.insert(member, grandparent);
            member = grandparent;
        }
        member
    }

    fn link(&mut self, first: Member, second: Member) {
        let first = self.leader(first);
        let second = self.leader(second);
        if first != second {
            self.linked.insert(first, second);
        }
    }

    /// Works out a node's context from those of its inputs.
    fn place(&mut self, node: usize) -> Result<()> {
        let body = self.body;
        let mut deepest = TOP;
        for edge in body.forward_inputs(node) {
            let context = self.arrival(edge);
            if self.contexts[context].depth > self.contexts[deepest].depth {
                deepest = context;
            }
            for depth in 1..=self.contexts[context].depth {
                self.link((node, depth), (edge.node, depth));
            }
        }
        let Context { parent, depth, .. } = self.contexts[deepest];
        if depth > MAX_NESTING {
            return Err(Finding::too_deep().at(name_of(body, node)));
        }
        self.context_of[node] = if body.closes_construct(node) {
            parent
        } else {
            deepest
        };
        Ok(())
    }

    /// The condition of a branch's Merge, with its true and its false input.
    pub fn sides_of(&mut self, merge: usize) -> Option<(Edge<'g>, [Edge<'g>; 2])> {
        use Enclosure::Side;
        let [Ok(first), Ok(second)] = self.body.inputs[merge].data[..] else {
            return None;
        };
        let inner_depth = self.depth(merge) + 1;
        let enclosures = [first, second].map(|edge| {
            let position = self.arrival(edge);
            let context = self.contexts[position];
            (context.depth == inner_depth).then_some(context.enclosure)
        });
        let (condition, is_first_true) = match enclosures {
            [Some(Side(one, is_true)), Some(other)] if other == Side(one, !is_true) => {
                (one, is_true)
            }
            // A side that is just a constant may have lost its control input in freezing.
            [Some(Side(condition, is_true)), None] => (condition, is_true),
            [None, Some(Side(condition, is_true))] => (condition, !is_true),
            _ => return None,
        };
        let inputs = if is_first_true {
            [first, second]
        } else {
            [second, first]
        };
        Some((condition, inputs))
    }

    /// Files a Merge, an Exit or a LoopCond under its construct.
    fn group(&mut self, node: usize) -> Result<()> {
        let body = self.body;
        let stray = || {
            malformed(
                body,
                node,
                "this control flow was not built by tf.cond or tf.while_loop",
            )
        };
        let construct = match body.role(node) {
            Role::Exit => {
                let input = body.input(node, 0).ok_or_else(stray)?;
                Construct::Loop(self.arrival(input))
            }
            Role::LoopCond => Construct::Loop(self.context_of[node]),
            Role::Merge if body.is_loop_merge(node) => Construct::Loop(self.context_of[node]),
            Role::Merge if body.closes_construct(node) => {
                let (condition, _) = self.sides_of(node).ok_or_else(stray)?;
                Construct::Branch(condition, self.leader((node, self.depth(node) + 1)))
            }
            _ => return Ok(()),
        };
        let position = *self.known_constructs.entry(construct).or_insert_with(|| {
            self.constructs.push((construct, Vec::new()));
            self.constructs.len() - 1
        });
        self.constructs[position].1.push(node);
        if body.closes_construct(node) {
            self.construct_of.insert(node, position);
        }
        Ok(())
    }
}

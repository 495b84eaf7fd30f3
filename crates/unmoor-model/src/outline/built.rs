//! The outline of a source that holds no graph, such as an agent: one block for each step under
//! whose name the importer built something.

use rustc_hash::FxHashMap;
use unmoor_graph::{Origin, Tensor};

use super::{Block, Given, Link, Naming, Outline, SourceNode};
use crate::{Applied, Builder, Expr, Model, Port};

impl Builder {
    /// Notes a parameter of a source that holds no graph.
    pub fn note_parameter(&self, name: &str, tensor: &Tensor) {
        let parameter = (name.to_owned(), tensor.clone());
        self.parameters.borrow_mut().push(parameter);
    }
}

#[derive(Default)]
struct Blocks {
    blocks: Vec<Block>,
    positions: FxHashMap<String, usize>,
}

impl Blocks {
    fn push(&mut self, name: &str, op: &str, value: Expr) -> usize {
        let node = SourceNode {
            name: name.to_owned(),
            op: op.to_owned(),
            outputs: vec![Given::new(name, Some((*value.fact()).clone()))],
            ..SourceNode::default()
        };
        self.blocks.push(Block {
            node,
            ..Block::default()
        });
        self.blocks.len() - 1
    }

    fn of(&mut self, value: Expr) -> usize {
        let origin = value.origin();
        if let Some(&position) = self.positions.get(&origin.name) {
            return position;
        }
        let position = self.push(&origin.name, &origin.kind, value);
        self.positions.insert(origin.name.clone(), position);
        position
    }

    fn add_input(&mut self, port: &Port, value: Expr) {
        let position = self.of(value);
        self.blocks[position].node.outputs[0].fed_as = Some(port.name.clone());
    }

    fn add_node(&mut self, applied: &Applied) {
        let mut read = applied.inputs();
        for region in &applied.node.regions {
            read.extend(applied.exprs(&region.results));
        }
        let inputs: Vec<_> = read
            .into_iter()
            .flat_map(|value| sources(value, &applied.node.origin))
            .filter(|value| value.fact().constant.is_none())
            .map(|value| self.of(value))
            .collect();
        let own = self.of(applied.outputs()[0]);
        let others = inputs.into_iter().filter(|&input| input != own);
        let node = &mut self.blocks[own].node;
        node.inputs.extend(others.map(Link::first_of));
    }

    /// A block's last node gives its result, even if that node has cancelled with the next block's
    /// first.
    fn find_results(&mut self, b: &Builder) {
        for node in b.read(|graph| graph.nodes().to_vec()) {
            let Some(&output) = node.outputs.first() else {
                continue;
            };
            let Some(&position) = self.positions.get(&node.origin.name) else {
                continue;
            };
            let result = b.expr(output).fact();
            let given = &mut self.blocks[position].node.outputs[0];
            if given.fed_as.is_none() && result.sizes.is_none() {
                given.fact = Some((*result).clone());
            }
        }
    }

    /// A parameter belongs to the step that is named after its scope.
    fn add_parameter(&mut self, name: &str, tensor: &Tensor) {
        let scope = name.rsplit_once('/').map_or("", |(scope, _)| scope);
        let Some(&user) = self.positions.get(scope) else {
            return;
        };
        let stored = Link::first_of(self.blocks.len());
        self.blocks[user].node.inputs.push(stored);
        self.blocks.push(Block {
            node: SourceNode::weight(name.to_owned(), name.to_owned(), tensor),
            is_stored: true,
            ..Block::default()
        });
    }

    /// One step may give several outputs, and options know only their names.
    fn add_output(&mut self, port: &Port, value: Expr) -> Link {
        let node = self.of(value);
        let block = &mut self.blocks[node];
        let given = Given::new(&port.name, Some((*value.fact()).clone()));
        let is_first = block.node.naming == Naming::Never;
        if is_first && block.node.outputs[0].fed_as.is_none() {
            block.node.outputs.clear();
        }
        block.node.naming = Naming::Preferred;
        block.node.outputs.push(given);
        let output = block.node.outputs.len() - 1;
        Link { node, output }
    }
}

/// What a block reads in the source. A step that it shares with an earlier layer or scope is its
/// own too.
fn sources<'b>(value: Expr<'b>, reader: &Origin) -> Vec<Expr<'b>> {
    let mut pending = vec![value];
    let mut sources = Vec::new();
    let is_shared =
        |step: Expr| step.builder().is_shared(step) && step.origin().name != reader.name;
    // The bound keeps a block of very many shared steps cheap.
    for _ in 0..32 {
        let Some(step) = pending.pop() else { break };
        match step.def() {
            Some(applied) if is_shared(step) => pending.extend(applied.inputs()),
            _ => sources.push(step),
        }
    }
    [sources, pending].concat()
}

pub(super) fn outline(model: &Model) -> Outline {
    let b = &model.builder;
    let mut all = Blocks::default();
    for port in &model.inputs {
        all.add_input(port, b.expr(port.value));
    }
    for id in model.live().nodes() {
        all.add_node(&b.applied(id));
    }
    all.find_results(b);
    for (name, tensor) in b.parameters.borrow().iter() {
        all.add_parameter(name, tensor);
    }
    let output = |port: &Port| (port.name.clone(), all.add_output(port, b.expr(port.value)));
    let outputs = model.outputs.iter().map(output).collect();
    for block in &mut all.blocks {
        block.node.inputs.sort_unstable_by_key(|link| link.node);
        block.node.inputs.dedup();
    }
    Outline {
        blocks: all.blocks,
        outputs,
        ..Outline::default()
    }
}

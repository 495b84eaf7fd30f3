//! The model in its author's terms: one block for each node or layer of the source.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unmoor_graph::{Fact, Origin};

use crate::{Applied, Builder, Expr, Model, Port};

/// A node or layer of the source that the outputs need.
pub struct Block {
    /// Its name and its op or class.
    pub origin: Rc<Origin>,
    /// What is known of its result.
    pub result: Rc<Fact>,
    /// The positions of the blocks that it reads.
    pub inputs: Vec<usize>,
    /// How many weights it is the first to use.
    pub parameters: u64,
    /// Whether it is an input of the model.
    pub is_input: bool,
    /// The outputs of the model that it gives.
    pub outputs: Vec<String>,
}

impl Block {
    fn new(origin: Rc<Origin>, result: Rc<Fact>, inputs: Vec<usize>) -> Self {
        Self {
            origin,
            result,
            inputs,
            parameters: 0,
            is_input: false,
            outputs: Vec::new(),
        }
    }
}

#[derive(Default)]
struct Blocks {
    blocks: Vec<Block>,
    positions: FxHashMap<String, usize>,
}

impl Blocks {
    fn of(&mut self, value: Expr) -> usize {
        let origin = value.origin();
        let position = *self
            .positions
            .entry(origin.name.clone())
            .or_insert(self.blocks.len());
        if position == self.blocks.len() {
            self.blocks
                .push(Block::new(origin, value.fact(), Vec::new()));
        }
        position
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
        self.blocks[own].inputs.extend(others);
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
            let block = &mut self.blocks[position];
            if !block.is_input && (result.sizes.is_none() || block.result.sizes.is_some()) {
                block.result = result;
            }
        }
    }

    fn count_parameters(&mut self, b: &Builder) {
        let mut by_scope = FxHashMap::default();
        for (position, block) in self.blocks.iter().enumerate() {
            let name = &block.origin.name;
            for (end, _) in name.match_indices('/') {
                by_scope.insert(name[..end].to_owned(), position);
            }
        }
        for (weight, user) in b.weights() {
            let count = weight.constant().map_or(0, |tensor| tensor.len() as u64);
            if let Some(block) = self.near(&user.name, &by_scope) {
                block.parameters = block.parameters.saturating_add(count);
            }
        }
    }

    fn add_output(&mut self, port: &Port, value: Expr) {
        let mut position = self.of(value);
        // A tensor that only repeats another has no node, but users know it by its own name.
        if let Some(name) = port.name.strip_suffix(":0")
            && !self.positions.contains_key(name)
        {
            let origin = Rc::new(Origin {
                name: name.into(),
                kind: "output".into(),
            });
            self.blocks
                .push(Block::new(origin, value.fact(), vec![position]));
            position = self.blocks.len() - 1;
        }
        self.blocks[position].outputs.push(port.name.clone());
    }

    /// The block of this name, or else the last in the nearest scope around it: what only reshapes
    /// weights has none.
    fn near(&mut self, name: &str, by_scope: &FxHashMap<String, usize>) -> Option<&mut Block> {
        let mut scopes = name.rmatch_indices('/').map(|(end, _)| &name[..end]);
        let position = self
            .positions
            .get(name)
            .or_else(|| scopes.find_map(|scope| by_scope.get(scope)))?;
        self.blocks.get_mut(*position)
    }
}

/// What a block reads in the source. A step that it shares with an earlier layer or scope is its
/// own too.
fn sources<'b>(value: Expr<'b>, reader: &Origin) -> Vec<Expr<'b>> {
    let mut pending = vec![value];
    let mut sources = Vec::new();
    let is_elsewhere = |owner: &str| {
        let scope = owner.rfind('/').map_or(owner, |end| &owner[..end]);
        reader.name != scope && !reader.name.starts_with(&format!("{scope}/"))
    };
    let is_shared =
        |step: Expr| step.builder().is_shared(step) && is_elsewhere(&step.origin().name);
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

impl Model {
    /// The blocks of a model that was just imported, inputs first and then in the order in which
    /// they run.
    pub fn blocks(&self) -> Vec<Block> {
        let b = &self.builder;
        let mut all = Blocks::default();
        for port in &self.inputs {
            let position = all.of(b.expr(port.value));
            all.blocks[position].is_input = true;
        }
        for id in self.live().nodes() {
            all.add_node(&b.applied(id));
        }
        all.find_results(b);
        all.count_parameters(b);
        for port in &self.outputs {
            all.add_output(port, b.expr(port.value));
        }
        for block in &mut all.blocks {
            block.inputs.sort_unstable();
            block.inputs.dedup();
        }
        all.blocks
    }
}

//! The model in its author's terms: one block for each node or layer of the source.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unmoor_graph::{Fact, Origin};

use crate::{Expr, Model};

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

    /// The block of this name, or else the last in the nearest scope around it: what only reshapes weights has none.
    fn near(&mut self, name: &str, by_scope: &FxHashMap<String, usize>) -> Option<&mut Block> {
        let mut scopes = name.rmatch_indices('/').map(|(end, _)| &name[..end]);
        let position = self
            .positions
            .get(name)
            .or_else(|| scopes.find_map(|scope| by_scope.get(scope)))?;
        self.blocks.get_mut(*position)
    }
}

/// What a block reads in the source. A step that it shares with an earlier layer or scope is its own too.
fn sources<'b>(value: Expr<'b>, reader: &Origin) -> Vec<Expr<'b>> {
    let (mut pending, mut sources) = (vec![value], Vec::new());
    let is_elsewhere = |owner: &str| {
        let scope = owner.rfind('/').map_or(owner, |end| &owner[..end]);
        reader.name != scope && !reader.name.starts_with(&format!("{scope}/"))
    };
    let is_shared =
        |step: Expr| step.builder().is_shared(step) && is_elsewhere(&step.origin().name);
    // The bound keeps a block of very many shared steps cheap.
    for _ in 0..32 {
        let Some(step) = pending.pop() else { break };
        match step.def().filter(|_| is_shared(step)) {
            Some(applied) => pending.extend(applied.inputs()),
            None => sources.push(step),
        }
    }
    [sources, pending].concat()
}

impl Model {
    /// The blocks of a model that was just imported, inputs first and then in the order in which they run.
    pub fn blocks(&self) -> Vec<Block> {
        let (b, mut all) = (&self.builder, Blocks::default());
        for port in &self.inputs {
            let position = all.of(b.expr(port.value));
            all.blocks[position].is_input = true;
        }
        for applied in self.live().nodes().map(|id| b.applied(id)) {
            let results = applied
                .node
                .regions
                .iter()
                .flat_map(|region| applied.exprs(&region.results));
            let read = applied
                .inputs()
                .into_iter()
                .chain(results)
                .flat_map(|value| sources(value, &applied.node.origin));
            let computed = read.filter(|value| value.fact().constant.is_none());
            let (inputs, own): (Vec<_>, _) = (
                computed.map(|value| all.of(value)).collect(),
                all.of(applied.outputs()[0]),
            );
            all.blocks[own]
                .inputs
                .extend(inputs.into_iter().filter(|&input| input != own));
        }
        // A block's last node gives its result, even if that node has cancelled with the next block's first.
        for node in b.read(|graph| graph.nodes().to_vec()) {
            let Some(result) = node.outputs.first().map(|&output| b.expr(output).fact()) else {
                continue;
            };
            let block = all
                .positions
                .get(&node.origin.name)
                .map(|&position| &mut all.blocks[position]);
            if let Some(block) = block.filter(|block| {
                !block.is_input && (result.sizes.is_none() || block.result.sizes.is_some())
            }) {
                block.result = result;
            }
        }
        let scopes = |(position, block): (usize, &Block)| {
            let name = block.origin.name.clone();
            name.match_indices('/')
                .map(|(end, _)| (name[..end].to_owned(), position))
                .collect::<Vec<_>>()
        };
        let by_scope = all.blocks.iter().enumerate().flat_map(scopes).collect();
        for (weight, user) in b.weights() {
            let count = weight.constant().map_or(0, |tensor| tensor.len() as u64);
            all.near(&user.name, &by_scope)
                .into_iter()
                .for_each(|block| block.parameters = block.parameters.saturating_add(count));
        }
        for port in &self.outputs {
            let mut position = all.of(b.expr(port.value));
            // A tensor that only repeats another has no node, but users know it by its own name.
            if let Some(name) = port
                .name
                .strip_suffix(":0")
                .filter(|name| !all.positions.contains_key(*name))
            {
                let (origin, result) = (
                    Rc::new(Origin {
                        name: name.into(),
                        kind: "output".into(),
                    }),
                    b.expr(port.value).fact(),
                );
                all.blocks.push(Block::new(origin, result, vec![position]));
                position = all.blocks.len() - 1;
            }
            all.blocks[position].outputs.push(port.name.clone());
        }
        for block in &mut all.blocks {
            block.inputs.sort_unstable();
            block.inputs.dedup();
        }
        all.blocks
    }
}

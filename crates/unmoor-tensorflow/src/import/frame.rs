//! Runs the steps of a graph or a function, one rule for each node.

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_model::{Code, Finding};

use super::call::Node;
use super::control::LoopPart;
use super::{Importer, Item, Outputs, Result, rules};
use crate::body::{Body, Edge, Role};
use crate::plan::{Branch, Loop, Step, plan};

/// One run of a graph or a function.
pub struct Frame<'a, 'g, 'b> {
    pub importer: &'a Importer<'g, 'b>,
    pub body: &'a Body<'g>,
    /// For each node and then each argument.
    pub outputs: Vec<Option<Outputs<'b>>>,
    /// The scope of the node that called it, with its slash.
    scope: String,
}

impl<'g, 'b> Importer<'g, 'b> {
    /// The outputs of the roots and of all that they need, by node.
    pub fn run_graph(&self, roots: &[usize]) -> Result<Vec<Option<Outputs<'b>>>> {
        let mut frame = Frame::new(self, self.graph, Vec::new(), String::new());
        frame.run(&plan(self.graph, roots)?);
        self.b.check_size()?;
        Ok(frame.outputs)
    }

    /// What a node gives, which is a refused value if it cannot be converted.
    fn apply(&self, def: &'g NodeDef, items: &[Item<'b>]) -> Outputs<'b> {
        let node = Node {
            importer: self,
            def,
            items,
        };
        rules::apply(&node).unwrap_or_else(|finding| self.refuse_node(&node, finding))
    }

    fn refuse_node(&self, node: &Node<'_, 'g, 'b>, finding: Finding) -> Outputs<'b> {
        let parts = |item: &Item<'b>| self.dereferenced(item.clone()).parts();
        let inputs = node.items.iter().flat_map(parts).collect_vec();
        let refusal = if finding.code == Code::EncodedInput {
            // The way out is to cut the model here, so what lies above does not matter.
            self.b.refuse(finding)
        } else if rules::is_known(&node.def.op) && inputs.iter().any(|input| input.is_refused()) {
            // The complaint may just follow from the input that is refused.
            self.b.refuse_after(None, &inputs)
        } else {
            self.b.refuse_after(Some(finding), &inputs)
        };
        self.spoil_state(node, refusal);
        Outputs::refused(refusal)
    }
}

impl<'a, 'g, 'b> Frame<'a, 'g, 'b> {
    pub fn new(
        importer: &'a Importer<'g, 'b>,
        body: &'a Body<'g>,
        arguments: Vec<Item<'b>>,
        scope: String,
    ) -> Self {
        let mut outputs = vec![None; body.nodes.len()];
        outputs.extend(arguments.into_iter().map(|argument| Some(argument.into())));
        Self {
            importer,
            body,
            outputs,
            scope,
        }
    }

    /// What flows along an edge.
    pub fn item(&self, edge: Edge) -> Item<'b> {
        if let Some(outputs) = &self.outputs[edge.node]
            && let Some(item) = outputs.get(edge.group, edge.index)
        {
            return item;
        }
        let source = self
            .body
            .nodes
            .get(edge.node)
            .map_or("an argument", |node| &node.op);
        let output = match edge.group {
            Some(group) => format!("'{group}'"),
            None => edge.index.to_string(),
        };
        let cause =
            format!("this node uses output {output} of {source}, which unmoor cannot convert");
        self.importer.b.refuse(Finding::unsupported(cause)).into()
    }

    /// What users call a node.
    pub fn name_of(&self, def: &NodeDef) -> String {
        // The nodes of some functions know the scope that they were traced in, and others do not.
        let outermost = self.scope.split_inclusive('/').next().unwrap_or_default();
        if def.name.starts_with(outermost) {
            def.name.clone()
        } else {
            format!("{}{}", self.scope, def.name)
        }
    }

    /// Attributes what is built from now on to a node.
    fn enter(&self, node: usize) -> &'g NodeDef {
        let def = &self.body.nodes[node];
        self.importer.b.enter(self.name_of(def), &def.op);
        def
    }

    pub fn run(&mut self, steps: &[Step<'g>]) {
        for step in steps {
            if self.importer.b.check_size().is_err() {
                return;
            }
            match step {
                Step::Node(argument) if *argument >= self.body.nodes.len() => {}
                Step::Node(node) => self.run_node(*node),
                Step::Branch(branch) => {
                    self.in_region("branch", branch.merges[0].node, |own| {
                        own.run_branch(branch)
                    });
                }
                Step::Loop(repetition) => {
                    self.in_region("loop", repetition.exits[0].node, |own| {
                        own.run_loop(repetition)
                    });
                }
            }
        }
    }

    fn run_node(&mut self, node: usize) {
        let b = self.importer.b;
        let def = self.enter(node);
        let extent = def.input.len() + def.attr.len() + (self.scope.len() + def.name.len()) / 16;
        b.count_work(1 + extent / 8);
        // A Switch needs only its data: the plan has seen to the condition.
        let count = if self.body.role(node) == Role::Switch {
            1
        } else {
            usize::MAX
        };
        let item = |input: &std::result::Result<Edge, &str>| match *input {
            Ok(edge) => self.item(edge),
            Err(name) => {
                let cause = format!("this node's input '{name}' is not in the graph");
                b.refuse(Finding::invalid(cause)).into()
            }
        };
        let items = self.body.inputs[node].data.iter().take(count).map(item);
        self.begin_outline(node);
        let mut outputs = self.importer.apply(def, &items.collect_vec());
        self.importer.cut(def, &mut outputs);
        self.outputs[node] = Some(outputs);
        self.end_outline(node);
    }

    fn run_branch(&mut self, branch: &Branch<'g>) {
        let importer = self.importer;
        let condition = self.item(branch.condition);
        self.enter(branch.merges[0].node);
        let results = importer.branch(condition, &mut |is_taken| {
            let side = usize::from(!is_taken);
            self.run(&branch.sides[side]);
            Ok(branch
                .merges
                .iter()
                .map(|merge| self.item(merge.inputs[side]))
                .collect())
        });
        for (position, merge) in branch.merges.iter().enumerate() {
            self.give_result(merge.node, &results, position);
        }
    }

    fn run_loop(&mut self, repetition: &Loop<'g>) {
        let importer = self.importer;
        let variables = &repetition.variables;
        let initial = variables
            .iter()
            .map(|variable| self.item(variable.initial))
            .collect();
        self.enter(repetition.exits[0].node);
        let results = importer.repeat(initial, &mut |part, items| {
            for (variable, item) in variables.iter().zip(items) {
                self.outputs[variable.merge] = Some(Outputs::named(vec![("output", item)]));
                self.outline_variable(variable);
            }
            if part == LoopPart::Test {
                self.run(&repetition.test);
                return Ok(vec![self.item(repetition.condition)]);
            }
            self.run(&repetition.body);
            Ok(variables
                .iter()
                .map(|variable| self.item(variable.next))
                .collect())
        });
        for exit in &repetition.exits {
            self.give_result(exit.node, &results, exit.variable);
        }
    }

    /// Makes one result of a branch or a loop the output of its Merge or Exit.
    fn give_result(&mut self, node: usize, results: &Result<Vec<Item<'b>>>, position: usize) {
        let mut outputs = match results {
            Ok(items) => Outputs::named(vec![("output", items[position].clone())]),
            Err(finding) => Outputs::refused(self.importer.b.refuse(finding.clone())),
        };
        self.importer.cut(self.enter(node), &mut outputs);
        self.begin_outline(node);
        self.outputs[node] = Some(outputs);
        self.end_outline(node);
    }
}

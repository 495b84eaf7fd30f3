//! Runs the steps of a graph or a function, one rule for each node.

use std::rc::Rc;

use itertools::Itertools;
use unmoor_formats::proto::tensorflow::NodeDef;
use unmoor_model::{Code, Finding};

use super::call::Node;
use super::{Importer, Item, Outputs, Result, rules};
use crate::body::{Body, Edge, Role};
use crate::plan::{Branch, Loop, Step, plan};

/// How deep function calls may nest.
const MAX_CALL_DEPTH: usize = 100;
/// A longer scope is not put before the names of a function's nodes, since each call would lengthen them all.
const MAX_SCOPE: usize = 1024;

pub struct Function<'g> {
    body: Body<'g>,
    steps: Vec<Step<'g>>,
    results: Vec<Edge<'g>>,
}

/// One run of a graph or a function.
struct Frame<'a, 'g, 'b> {
    importer: &'a Importer<'g, 'b>,
    body: &'a Body<'g>,
    outputs: Vec<Option<Outputs<'b>>>,
    /// The scope of the node that called it, with its slash.
    scope: String,
}

impl<'g, 'b> Importer<'g, 'b> {
    /// The outputs of the roots and of all that they need, by node.
    pub(super) fn run_graph(&self, roots: &[usize]) -> Result<Vec<Option<Outputs<'b>>>> {
        let mut frame = Frame {
            importer: self,
            body: self.graph,
            outputs: vec![None; self.graph.nodes.len()],
            scope: String::new(),
        };
        frame.run(&plan(self.graph, roots)?);
        self.b.check_size().map(|()| frame.outputs)
    }

    fn function(&self, name: &str) -> Result<(&'g str, Rc<Function<'g>>)> {
        let def = self.library.get(name)?;
        let name = &*def.signature.name;
        if let Some(function) = self.functions.borrow().get(name) {
            return Ok((name, function.clone()));
        }
        let body = Body::new(
            &def.node_def,
            def.signature
                .input_arg
                .iter()
                .map(|argument| &*argument.name),
        );
        self.b.allow_for(body.inputs.len());
        let returned: rustc_hash::FxHashMap<_, _> = def
            .ret
            .iter()
            .map(|entry| (&entry.key, &*entry.value))
            .collect();
        let results = def
            .signature
            .output_arg
            .iter()
            .map(|argument| body.edge(returned.get(&argument.name)?))
            .collect::<Option<Vec<_>>>();
        let results = results.ok_or_else(|| {
            Finding::invalid(format!("a result of the function '{name}' is missing"))
        })?;
        let effects = def
            .control_ret
            .iter()
            .filter_map(|entry| body.position(&entry.value))
            .sorted();
        let roots = results
            .iter()
            .map(|edge| edge.node)
            .chain(effects)
            .collect_vec();
        let function = Rc::new(Function {
            steps: plan(&body, &roots)?,
            body,
            results,
        });
        self.functions.borrow_mut().insert(name, function.clone());
        Ok((name, function))
    }

    /// Inlines a function.
    pub fn call(&self, name: &str, arguments: Vec<Item<'b>>) -> Result<Vec<Item<'b>>> {
        let (name, function) = self.function(name)?;
        let body = &function.body;
        if self.calls.borrow().contains(&name) {
            return Err(Finding::unsupported(format!(
                "the function '{name}' calls itself"
            )));
        } else if self.calls.borrow().len() >= MAX_CALL_DEPTH {
            let cause = format!("function calls nest over {MAX_CALL_DEPTH} deep");
            return Err(Finding::new(
                Code::TooLarge,
                cause,
                "Export the model with fewer levels of functions.",
            ));
        }
        if body.nodes.len() + arguments.len() != body.inputs.len() {
            return Err(Finding::invalid(format!(
                "the function '{name}' is given {} arguments",
                arguments.len()
            )));
        }
        self.b.count_work(body.inputs.len() / 8);
        self.b.check_size()?;
        let mut outputs = vec![None; body.nodes.len()];
        outputs.extend(arguments.into_iter().map(|argument| Some(argument.into())));
        let origin = self.b.origin();
        let scope = origin
            .name
            .rfind('/')
            .filter(|&end| end < MAX_SCOPE)
            .map_or("", |end| &origin.name[..=end])
            .to_owned();
        let mut frame = Frame {
            importer: self,
            body,
            outputs,
            scope,
        };
        self.calls.borrow_mut().push(name);
        frame.run(&function.steps);
        self.calls.borrow_mut().pop();
        self.b.set_origin(origin);
        Ok(function
            .results
            .iter()
            .map(|&edge| frame.item(edge))
            .collect())
    }

    /// What a node gives, which is a refused value if it cannot be converted.
    fn apply(&self, def: &'g NodeDef, items: &[Item<'b>]) -> Outputs<'b> {
        let node = Node {
            importer: self,
            def,
            items,
        };
        match rules::apply(&node) {
            Ok(outputs) => outputs,
            Err(finding) => self.refuse_node(&node, finding),
        }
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

impl<'g, 'b> Frame<'_, 'g, 'b> {
    fn item(&self, edge: Edge) -> Item<'b> {
        self.outputs[edge.node]
            .as_ref()
            .and_then(|outputs| outputs.get(edge.group, edge.index))
            .unwrap_or_else(|| {
                let source = self
                    .body
                    .nodes
                    .get(edge.node)
                    .map_or("an argument", |node| &node.op);
                let output = edge
                    .group
                    .map_or_else(|| edge.index.to_string(), |group| format!("'{group}'"));
                self.importer
                    .b
                    .refuse(Finding::unsupported(format!(
                        "it uses output {output} of {source}, which is not converted"
                    )))
                    .into()
            })
    }

    fn enter(&self, node: usize) -> &'g NodeDef {
        let def = &self.body.nodes[node];
        // The nodes of some functions know the scope that they were traced in, and those of others do not.
        let knows_scope = self
            .scope
            .split_inclusive('/')
            .next()
            .is_none_or(|top| def.name.starts_with(top));
        self.importer.b.enter(
            if knows_scope {
                def.name.clone()
            } else {
                format!("{}{}", self.scope, def.name)
            },
            &def.op,
        );
        def
    }

    fn finish(&mut self, node: usize, mut outputs: Outputs<'b>) {
        self.importer.cut(self.enter(node), &mut outputs);
        self.outputs[node] = Some(outputs);
    }

    fn run(&mut self, steps: &[Step<'g>]) {
        let b = self.importer.b;
        for step in steps.iter().take_while(|_| b.check_size().is_ok()) {
            match step {
                Step::Node(node) if *node >= self.body.nodes.len() => {}
                Step::Node(node) => self.node(*node),
                Step::Branch(branch) => self.branch(branch),
                Step::Loop(repetition) => self.repetition(repetition),
            }
        }
    }

    fn node(&mut self, node: usize) {
        let def = self.enter(node);
        let extent = def.input.len() + def.attr.len() + (self.scope.len() + def.name.len()) / 16;
        self.importer.b.count_work(1 + extent / 8);
        let dangling = |name| {
            self.importer
                .b
                .refuse(Finding::invalid(format!(
                    "its input '{name}' is not in the graph"
                )))
                .into()
        };
        // A Switch needs only its data: the plan has seen to the condition.
        let count = if self.body.role(node) == Role::Switch {
            1
        } else {
            usize::MAX
        };
        let items = self.body.inputs[node]
            .data
            .iter()
            .take(count)
            .map(|input| input.map_or_else(dangling, |edge| self.item(edge)));
        let mut outputs = self.importer.apply(def, &items.collect_vec());
        self.importer.cut(def, &mut outputs);
        self.outputs[node] = Some(outputs);
    }

    fn branch(&mut self, branch: &Branch<'g>) {
        let (importer, condition) = (self.importer, self.item(branch.condition));
        self.enter(branch.merges[0].0);
        let results = importer.branch(condition, |taken| {
            let side = usize::from(!taken);
            self.run(&branch.sides[side]);
            Ok(branch
                .merges
                .iter()
                .map(|(_, inputs)| self.item(inputs[side]))
                .collect())
        });
        for (at, &(merge, _)) in branch.merges.iter().enumerate() {
            self.finish(merge, one_of(importer, &results, at));
        }
    }

    fn repetition(&mut self, repetition: &Loop<'g>) {
        let importer = self.importer;
        let initial = repetition
            .merges
            .iter()
            .map(|&(_, first, _)| self.item(first))
            .collect();
        self.enter(repetition.exits[0].0);
        let results = importer.repeat(initial, |is_test, items| {
            repetition
                .merges
                .iter()
                .zip(items)
                .for_each(|(&(merge, ..), item)| {
                    self.outputs[merge] = Some(Outputs::named(vec![("output", item)]))
                });
            self.run(if is_test {
                &repetition.test
            } else {
                &repetition.body
            });
            let next = || {
                repetition
                    .merges
                    .iter()
                    .map(|&(_, _, next)| self.item(next))
                    .collect()
            };
            Ok(if is_test {
                vec![self.item(repetition.condition)]
            } else {
                next()
            })
        });
        for &(exit, at) in &repetition.exits {
            self.finish(exit, one_of(importer, &results, at));
        }
    }
}

fn one_of<'b>(
    importer: &Importer<'_, 'b>,
    results: &Result<Vec<Item<'b>>>,
    position: usize,
) -> Outputs<'b> {
    match results {
        Ok(items) => Outputs::named(vec![("output", items[position].clone())]),
        Err(finding) => Outputs::refused(importer.b.refuse(finding.clone())),
    }
}

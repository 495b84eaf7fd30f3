//! Runs the graphs of a file on symbols.

mod attributes;
mod call;
mod outline;
mod rules;
mod state;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use call::Call;
use itertools::Itertools;
use state::{State, StateInput};
use unmoor_formats::lite::{LiteFile, Operator};
use unmoor_model::{Builder, Code, Expr, Finding, Imported, Live, MAX_NESTING, Model, Port};
use unmoor_ops::Data;
use unmoor_options::Recording;

use crate::ends::{End, Ends, tensor_name};
use crate::tensors::Declared;
use crate::{Result, opcodes};

/// What a tensor holds.
#[derive(Clone)]
enum Item<'b> {
    Data(Data<'b>),
    /// The name of a variable or a table.
    Handle(Rc<str>),
}

impl<'b> From<Expr<'b>> for Item<'b> {
    fn from(value: Expr<'b>) -> Self {
        Self::Data(value.into())
    }
}

impl<'b> Item<'b> {
    /// The values that it is made of.
    fn parts(&self) -> Vec<Expr<'b>> {
        match *self {
            Self::Data(Data::Real(value)) => vec![value],
            Self::Data(Data::Complex(real, imaginary)) => vec![real, imaginary],
            Self::Handle(_) => Vec::new(),
        }
    }

    fn real(&self) -> Result<Expr<'b>> {
        match *self {
            Self::Data(Data::Real(value)) => Ok(value),
            _ => Err(Finding::unsupported(
                "this op is given a complex tensor, a variable or a table where unmoor needs real \
                 numbers",
            )),
        }
    }
}

/// What the tensors of one run of a graph hold, by their positions.
type Items<'b> = HashMap<usize, Item<'b>>;

struct Importer<'f, 'b> {
    b: &'b Builder,
    file: &'f LiteFile,
    ends: &'f Ends,
    state: RefCell<State<'f, 'b>>,
    /// The variables that are inputs of the model.
    state_inputs: BTreeMap<Rc<str>, StateInput<'b>>,
    /// The graphs that are being run, outermost first.
    running: RefCell<Vec<usize>>,
}

pub fn import(file: &LiteFile, ends: &Ends, recording: Recording) -> Result<Imported> {
    let builder = Builder::default();
    recording.start(&builder);
    builder.allow_for(
        file.subgraphs
            .iter()
            .map(|graph| graph.operators.len())
            .sum(),
    );
    let mut importer = Importer {
        b: &builder,
        file,
        ends,
        state: RefCell::default(),
        state_inputs: BTreeMap::new(),
        running: RefCell::default(),
    };
    let fed: Vec<Expr> = ends
        .inputs
        .iter()
        .map(|end| importer.input(end))
        .try_collect()?;
    let mut outputs = importer.outputs(&fed)?;
    // Which variables change shows only once the model has been run.
    if importer.make_state_inputs()? {
        outputs = importer.outputs(&fed)?;
    }
    let state = importer.state_ports(&mut outputs)?;

    let live = Live::of(outputs.iter().map(|port| builder.expr(port.value)));
    let mut inputs = Vec::new();
    for (end, input) in ends.inputs.iter().zip(fed) {
        if !end.is_optional || live.uses(input.id()) > 0 {
            inputs.push(Port::new(&end.name, input));
        }
    }
    inputs.extend(state.inputs);
    let model = Model {
        inputs,
        outputs,
        defaults: state.defaults,
        builder,
    };
    let mut warnings = Vec::from_iter(state.warning);
    warnings.extend(model.take_warnings());
    Ok(Imported {
        model,
        warnings,
        hint: None,
        parameters: None,
        metadata: file.metadata.clone(),
    })
}

impl<'f, 'b> Importer<'f, 'b> {
    fn declared(&self, subgraph: usize, position: usize) -> Declared<'f, 'b> {
        let others = &self.file.subgraphs[subgraph].tensors;
        Declared {
            b: self.b,
            own: &others[position],
            others,
        }
    }

    fn input(&self, end: &End) -> Result<Expr<'b>> {
        let tensor = self.declared(self.ends.subgraph, end.tensor);
        let dtype = tensor.dtype().map_err(|finding| finding.at(&end.name))?;
        let shape = end.given_shape.as_ref().or(tensor.own.shape.as_ref());
        self.b.enter(&end.name, "input");
        let input = self.b.input(dtype, shape.map(Vec::as_slice));
        if input.is_refused() {
            return Err(
                Finding::invalid("no tensor can have the shape of this input").at(&end.name),
            );
        }
        Ok(input)
    }

    fn outputs(&self, fed: &[Expr<'b>]) -> Result<Vec<Port>> {
        self.state.take();
        let subgraph = self.ends.subgraph;
        let mut items = Items::new();
        for (end, &input) in self.ends.inputs.iter().zip(fed) {
            self.b.set_origin(input.origin());
            let value = self.declared(subgraph, end.tensor).fed(input);
            let value = value.map_err(|finding| finding.at(&end.name))?;
            items.insert(end.tensor, value.into());
        }
        self.outline_inputs(&items);
        self.run(subgraph, &mut items)?;
        self.outline_outputs();
        let mut outputs = Vec::new();
        for end in &self.ends.outputs {
            self.b.enter(&end.name, "output");
            let real = self.item(subgraph, end.tensor, &items).real();
            let stored = real.and_then(|real| self.declared(subgraph, end.tensor).stored(real));
            let value = stored.unwrap_or_else(|finding| self.b.refuse(finding));
            outputs.push(Port::new(&end.name, value));
        }
        Ok(outputs)
    }

    /// What a tensor holds at this point of a run.
    fn item(&self, subgraph: usize, position: usize, items: &Items<'b>) -> Item<'b> {
        if let Some(item) = items.get(&position) {
            return item.clone();
        }
        let tensor = self.declared(subgraph, position);
        let finding = match tensor.constant() {
            Ok(Some(constant)) => return Item::Data(constant),
            Ok(None) if tensor.own.is_state => {
                Finding::unsupported("this op reads the state of another recurrent op")
            }
            Ok(None) => {
                let name = tensor_name(&self.file.subgraphs[subgraph], position);
                Finding::invalid(format!(
                    "'{name:.80}' has no data, and no earlier op computes it"
                ))
            }
            Err(finding) => finding,
        };
        self.b.refuse(finding).into()
    }

    /// Runs each op of a graph. A tensor that holds something already keeps it.
    fn run(&self, subgraph: usize, items: &mut Items<'b>) -> Result<()> {
        if self.running.borrow().contains(&subgraph) {
            return Err(Finding::invalid("a subgraph calls itself"));
        }
        if self.running.borrow().len() > MAX_NESTING {
            return Err(Finding::too_deep());
        }
        self.running.borrow_mut().push(subgraph);
        let origin = self.b.origin();
        let graph = &self.file.subgraphs[subgraph];
        let is_fed = |position: &usize| {
            let mut inputs = self.ends.inputs.iter();
            subgraph == self.ends.subgraph && inputs.any(|end| end.tensor == *position)
        };
        for (at, operator) in graph.operators.iter().enumerate() {
            self.b
                .count_work(1 + operator.inputs.len() + operator.outputs.len());
            if self.b.check_size().is_err() {
                break;
            }
            let results = self.outlined(subgraph, at, items);
            for (position, item) in operator.outputs.iter().zip(results) {
                if !items.contains_key(position) || !is_fed(position) {
                    items.insert(*position, item);
                }
            }
        }
        self.b.set_origin(origin);
        self.running.borrow_mut().pop();
        self.b.check_size()
    }

    /// What each output of an op holds.
    fn apply(&self, subgraph: usize, operator: &'f Operator, items: &Items<'b>) -> Vec<Item<'b>> {
        let kind = opcodes::name(&operator.code);
        let name = match operator.outputs.first() {
            Some(&output) => tensor_name(&self.file.subgraphs[subgraph], output),
            None => kind.clone(),
        };
        self.b.enter(outline::op_name(&name), &kind);
        let call = Call::new(self, subgraph, operator, items);
        let results = rules::apply(&call).and_then(|results| call.store(results));
        results.unwrap_or_else(|finding| {
            let refusal = call.refuse(finding);
            self.state.borrow_mut().spoil(&call.handles(), refusal);
            vec![refusal.into(); operator.outputs.len()]
        })
    }

    /// What another graph gives for these arguments.
    fn call(&self, subgraph: i64, arguments: &[Item<'b>]) -> Result<Vec<Item<'b>>> {
        let subgraph = subgraph as usize;
        let graph = self.file.subgraphs.get(subgraph);
        let Some(graph) = graph.filter(|graph| graph.inputs.len() == arguments.len()) else {
            let cause =
                "the subgraph that this op calls is missing, or takes a different number of inputs";
            return Err(Finding::new(
                Code::InvalidGraph,
                cause,
                "Export the model again.",
            ));
        };
        let mut items = graph
            .inputs
            .iter()
            .copied()
            .zip(arguments.to_vec())
            .collect();
        self.enter_outline(subgraph, &items);
        self.run(subgraph, &mut items)?;
        self.leave_outline(subgraph);
        let result = |&position: &usize| self.item(subgraph, position, &items);
        Ok(graph.outputs.iter().map(result).collect_vec())
    }
}

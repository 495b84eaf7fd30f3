//! Chooses the graph to convert, and its inputs and outputs.

use itertools::Itertools;
use unmoor_formats::lite::{LiteFile, Signature, Subgraph};
use unmoor_model::{Code, Finding, Names, list_names, suggest};
use unmoor_options::Request;

use crate::Result;

/// An input or an output.
pub struct End {
    pub name: String,
    /// The position of its tensor.
    pub tensor: usize,
    /// The shape that the user gives it.
    pub given_shape: Option<Vec<i64>>,
    /// Whether it is left out if no output needs it.
    pub is_optional: bool,
}

pub struct Ends {
    pub subgraph: usize,
    pub inputs: Vec<End>,
    pub outputs: Vec<End>,
    /// The tensors of state that the user has named among the inputs.
    pub kept_states: Vec<usize>,
}

/// What users call a tensor.
pub fn tensor_name(graph: &Subgraph, position: usize) -> String {
    match &*graph.tensors[position].name {
        "" => format!("tensor_{position}"),
        name => name.to_owned(),
    }
}

fn signature<'f>(file: &'f LiteFile, asked: Option<&str>) -> Result<Option<&'f Signature>> {
    let keys = || file.signatures.iter().map(|signature| &*signature.key);
    let wanted = asked.unwrap_or("serving_default");
    let found = file.signatures.iter().find(|own| own.key == wanted);
    let advice = format!("Pass --signature_def with one of: {}.", list_names(keys()));
    match (asked, found) {
        (_, Some(_)) => Ok(found),
        (None, _) if file.signatures.len() <= 1 => Ok(file.signatures.first()),
        (None, _) => {
            let cause = "the model has several signatures, and none is 'serving_default'";
            Err(Finding::new(Code::SeveralChoices, cause, advice))
        }
        (Some(key), _) => {
            let cause = format!("the model has no signature '{key}'");
            let advice = match keys().count() {
                0 => "The model has no signatures, so leave the option out.".to_owned(),
                _ => suggest(key, keys()) + &advice,
            };
            Err(Finding::new(Code::UnknownName, cause, advice).at("--signature_def"))
        }
    }
}

/// The inputs or the outputs that a graph declares.
struct Side<'f> {
    graph: &'f Subgraph,
    declared: &'f [usize],
    keys: &'f [(String, usize)],
    uses_keys: bool,
    flag: &'static str,
}

impl Side<'_> {
    fn ends(&self, is_optional: bool) -> Vec<End> {
        let by_tensor = self
            .keys
            .iter()
            .map(|(key, at)| (*at, key))
            .into_group_map();
        let end = |&tensor: &usize| End {
            name: match by_tensor.get(&tensor) {
                Some(keys) if self.uses_keys => keys[0].clone(),
                _ => tensor_name(self.graph, tensor),
            },
            tensor,
            given_shape: None,
            is_optional,
        };
        self.declared.iter().map(end).collect()
    }

    /// The end that a name typed by the user stands for.
    fn resolve(&self, name: &str, given_shape: Option<Vec<i64>>) -> Result<End> {
        let own_name = |position| tensor_name(self.graph, position);
        let is_meant = |&position: &usize| {
            let own = own_name(position);
            own.strip_suffix(":0").unwrap_or(&own) == name.strip_suffix(":0").unwrap_or(name)
        };
        let all = 0..self.graph.tensors.len();
        let by_key = self.keys.iter().find(|(key, _)| key == name);
        let declared = self.declared.iter().copied().find(is_meant);
        let tensor = match (
            by_key,
            declared,
            &all.clone().filter(is_meant).collect_vec()[..],
        ) {
            (Some(&(_, tensor)), ..) | (_, Some(tensor), _) | (.., &[tensor]) => tensor,
            (.., []) => {
                let names = all.map(own_name).collect_vec();
                let close = suggest(name, names.iter().map(String::as_str));
                let likely = list_names(self.declared.iter().copied().map(own_name));
                let cause = format!("the model has no tensor '{name}'");
                let advice = format!("{close}Likely ones are: {likely}.");
                return Err(Finding::new(Code::UnknownName, cause, advice).at(self.flag));
            }
            _ => {
                let cause = format!("several tensors are called '{name}'");
                let advice = "Name a tensor before or after it.";
                return Err(Finding::new(Code::SeveralChoices, cause, advice).at(self.flag));
            }
        };
        Ok(End {
            name: by_key.map_or_else(|| own_name(tensor), |(key, _)| key.clone()),
            tensor,
            given_shape,
            is_optional: false,
        })
    }
}

fn make_names_unique(ends: &mut [End]) {
    let mut names = Names::default();
    for end in ends {
        end.name = names.unique(&end.name);
    }
}

impl Ends {
    pub fn choose(file: &LiteFile, request: &Request) -> Result<Self> {
        let asked = request.signature().as_deref();
        let signature = signature(file, asked)?;
        let subgraph = signature.map_or(0, |signature| signature.subgraph);
        let graph = &file.subgraphs[subgraph];
        let uses_graph_names = *request.use_graph_names();
        let input_side = Side {
            graph,
            declared: &graph.inputs,
            keys: signature.map_or(&[], |signature| &signature.inputs),
            uses_keys: asked.is_some() && !uses_graph_names,
            flag: "--inputs",
        };
        let output_side = Side {
            declared: &graph.outputs,
            keys: signature.map_or(&[], |signature| &signature.outputs),
            flag: "--outputs",
            ..input_side
        };

        let mut inputs = Vec::new();
        let mut kept_states = Vec::new();
        for (name, shape) in request.shaped_inputs() {
            let end = input_side.resolve(&name, shape)?;
            if graph.tensors[end.tensor].is_state {
                kept_states.push(end.tensor);
            } else {
                inputs.push(end);
            }
        }
        let is_cut = !inputs.is_empty() || !request.outputs().is_empty();
        inputs.extend(input_side.ends(is_cut));
        let mut inputs = inputs.into_iter().unique_by(|end| end.tensor).collect_vec();

        let resolve = |name: &String| output_side.resolve(name, None);
        let mut outputs: Vec<End> = request.outputs().iter().map(resolve).try_collect()?;
        if outputs.is_empty() {
            outputs = output_side.ends(false);
        }
        if outputs.is_empty() {
            let cause = "the model has no outputs";
            let advice = "Name them with --outputs, or export the model again.";
            return Err(Finding::new(Code::EmptyGraph, cause, advice));
        }
        make_names_unique(&mut inputs);
        make_names_unique(&mut outputs);
        Ok(Self {
            subgraph,
            inputs,
            outputs,
            kept_states,
        })
    }
}

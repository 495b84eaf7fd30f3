//! Stable Baselines 2 agents to the model. The files hold weights and no graph, so each policy is
//! built again from the names of its parameters.

mod advice;
mod algorithm;
mod heads;
mod network;
mod normalise;
mod policy;
mod saved;
mod settings;
mod space;
mod unnamed;

use itertools::Itertools;
use unmoor_formats::Location;
use unmoor_graph::Tensor;
use unmoor_model::{Builder, Code, Finding, Imported, Model, Port, Summary, list_names, suggest};
use unmoor_options::Request;

use network::Network;
use normalise::Normalisation;
use policy::Policy;
pub use saved::Agent;
use saved::Parameters;

impl Agent {
    /// What the file says of the agent.
    pub fn summary(&self) -> Summary {
        let tensors = self.parameters.tensors();
        let total = |size: fn(&Tensor) -> usize| tensors.iter().map(size).sum::<usize>() as u64;
        let stored = (total(Tensor::len), total(Tensor::byte_len));
        let op_counts = unnamed::count_layers(&tensors)
            .map(|(kind, count)| (kind.into(), count))
            .collect();
        let mut algorithm = self.algorithm.name.to_owned();
        if self.settings.has("her_obs_space") {
            algorithm.insert_str(0, "HER with ");
        }
        let training = Some(format!("trained by {algorithm}"));
        Summary {
            producer: Some("Stable Baselines 2".into()),
            training,
            op_counts,
            stored,
            ..Summary::default()
        }
    }

    /// Builds what `predict(obs, deterministic=True)` computes.
    pub fn import(&self, request: &Request) -> Result<Imported, Finding> {
        self.build(request)
            .map_err(|finding| finding.at(&self.file))
    }

    fn build(&self, request: &Request) -> Result<Imported, Finding> {
        let activation = request.activation().as_deref();
        let policy = Policy::of(&self.settings, self.algorithm.family, activation)?;
        let normalisation = match request.vec_normalize() {
            Some(path) => Some(Normalisation::open(&Location::on_disk(path))?),
            None => None,
        };
        let parameters = match &self.parameters {
            Parameters::Named(named) => named.clone(),
            Parameters::Unnamed(tensors) => unnamed::name(self, &policy, tensors)?,
        };
        let builder = Builder::default();
        let shaped_inputs = request.shaped_inputs();
        let mut network = Network::new(&builder, &policy, parameters, &shaped_inputs);
        let mut outputs = heads::build(self, &mut network, normalisation.as_ref())?;
        let (inputs, parameters) = network.finish();

        for (name, _) in &shaped_inputs {
            find(&inputs, name, "--inputs")?;
        }
        if !request.outputs().is_empty() {
            let names = request.outputs().iter().unique();
            outputs = names
                .map(|name| find(&outputs, name, "--outputs"))
                .try_collect()?;
        }
        let mut warnings = Vec::new();
        if normalisation.is_none() {
            warnings.extend(normalise::unused_beside(&self.file));
        }
        Ok(Imported {
            metadata: Vec::new(),
            model: Model {
                builder,
                inputs,
                outputs,
                defaults: Vec::new(),
            },
            warnings,
            hint: None,
            parameters: Some(parameters),
        })
    }
}

/// The port that an option names.
fn find(ports: &[Port], name: &str, flag: &str) -> Result<Port, Finding> {
    if let Some(port) = ports.iter().find(|port| port.name == name) {
        return Ok(port.clone());
    }
    let names = || ports.iter().map(|port| &*port.name);
    let cause = format!("the agent has no input or output '{name}'");
    let advice = format!(
        "{}Choose from: {}.",
        suggest(name, names()),
        list_names(names())
    );
    Err(Finding::new(Code::UnknownName, cause, advice).at(flag))
}

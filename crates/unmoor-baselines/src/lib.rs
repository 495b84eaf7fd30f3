//! Stable Baselines 2 agents to the model. The files hold weights and no graph, so each policy is built again
//! from the names of its parameters.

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

use network::Network;
use normalise::Normalisation;
use policy::Policy;
pub use saved::Agent;
use saved::Parameters;

/// What the user adds to the file.
#[derive(Default)]
pub struct Request {
    /// A saved `VecNormalize`, or the folder that `save_running_average` wrote.
    pub vec_normalize: Option<Location>,
    /// The activation of the hidden layers, where it exists only as code.
    pub activation: Option<String>,
    /// The outputs to keep; all if there are none.
    pub outputs: Vec<String>,
    /// Shapes for inputs, by name, with -1 for a size that stays open. They can fix the batch size.
    pub inputs: Vec<(String, Option<Vec<i64>>)>,
}

impl Agent {
    /// What the file says of the agent.
    pub fn summary(&self) -> Summary {
        let tensors = self.parameters.tensors();
        let total = |size: fn(&Tensor) -> usize| tensors.iter().map(size).sum::<usize>() as u64;
        let stored = (total(Tensor::len), total(Tensor::byte_len));
        let op_counts = unnamed::count_layers(&tensors)
            .map(|(kind, count)| (kind.into(), count))
            .collect();
        let her = if self.settings.has("her_obs_space") {
            "HER with "
        } else {
            ""
        };
        let training = Some(format!("trained by {her}{}", self.algorithm.name));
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
        let policy = Policy::of(
            &self.settings,
            self.algorithm.family,
            request.activation.as_deref(),
        )?;
        let normalisation = request
            .vec_normalize
            .as_ref()
            .map(Normalisation::open)
            .transpose()?;
        let parameters = match &self.parameters {
            Parameters::Named(named) => named.clone(),
            Parameters::Unnamed(tensors) => unnamed::name(self, &policy, tensors)?,
        };
        let builder = Builder::default();
        let mut network = Network::new(&builder, &policy, parameters, &request.inputs);
        let mut outputs = heads::build(self, &mut network, normalisation.as_ref())?;
        let (inputs, parameters) = network.finish();

        let find = |ports: &[Port], name: &str, flag: &str| {
            let names = || ports.iter().map(|port| &*port.name);
            ports
                .iter()
                .find(|port| port.name == name)
                .cloned()
                .ok_or_else(|| {
                    let advice = format!(
                        "{}Choose from: {}.",
                        suggest(name, names()),
                        list_names(names())
                    );
                    Finding::new(
                        Code::UnknownName,
                        format!("the agent has no '{name}'"),
                        advice,
                    )
                    .at(flag)
                })
        };
        request
            .inputs
            .iter()
            .try_for_each(|(name, _)| find(&inputs, name, "--inputs").map(drop))?;
        if !request.outputs.is_empty() {
            let names = request.outputs.iter().unique();
            outputs = names
                .map(|name| find(&outputs, name, "--outputs"))
                .collect::<Result<_, _>>()?;
        }
        let warnings = normalisation
            .is_none()
            .then(|| normalise::unused_beside(&self.file))
            .flatten();
        Ok(Imported {
            model: Model {
                builder,
                inputs,
                outputs,
                defaults: Vec::new(),
            },
            warnings: warnings.into_iter().collect(),
            hint: None,
            parameters: Some(parameters),
        })
    }
}

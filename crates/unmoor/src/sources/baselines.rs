use unmoor_baselines::{Agent, Request};
use unmoor_formats::Location;
use unmoor_model::{Finding, Imported, Summary};

use super::{Opened, Source, refuse_options, shaped_inputs};
use crate::Options;

/// Opens a file, a folder or an unpacked archive, if it is a Stable Baselines agent.
pub(crate) fn open(place: &Location, _options: &Options) -> Opened {
    Ok(Agent::open(place)?.map(|agent| Box::new(agent) as Box<dyn Source>))
}

impl Source for Agent {
    fn format(&self) -> &'static str {
        "stable_baselines"
    }

    fn files(&self) -> Vec<Location> {
        vec![self.file().clone()]
    }

    fn summary(&self, _options: &Options) -> Summary {
        self.summary()
    }

    fn import(&self, options: &Options) -> Result<Imported, Finding> {
        refuse_options(&[("--weights", options.weights.is_some())], "to an agent")?;
        self.import(&Request {
            vec_normalize: options.vec_normalize.as_ref().map(Location::on_disk),
            activation: options.activation.clone(),
            outputs: options.outputs.clone(),
            inputs: shaped_inputs(options),
        })
    }
}

use unmoor_baselines::Agent;
use unmoor_formats::Location;
use unmoor_model::{Finding, Imported, Summary};
use unmoor_options::{Request, Situation};

use super::{Opened, Source};

/// Opens a file, a folder or an unpacked archive, if it is a Stable Baselines agent.
pub(crate) fn open(place: &Location, _: &Request) -> Opened {
    Ok(Agent::open(place)?.map(|agent| Box::new(agent) as Box<dyn Source>))
}

impl Source for Agent {
    fn format(&self) -> &'static str {
        "stable_baselines"
    }

    fn files(&self) -> Vec<Location> {
        vec![self.file().clone()]
    }

    fn summary(&self, _: &Request) -> Summary {
        self.summary()
    }

    fn import(&self, request: &Request) -> Result<Imported, Finding> {
        request.refuse_for(Situation::Agent)?;
        self.import(request)
    }
}

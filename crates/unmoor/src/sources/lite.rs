use unmoor_formats::Location;
use unmoor_model::{Finding, Imported, Summary};
use unmoor_options::{Request, Situation};

use super::Opened;

/// Opens a file, if it is a TensorFlow Lite model.
pub(crate) fn open(place: &Location) -> Opened {
    let source = unmoor_lite::Source::open(place)?;
    Ok(source.map(|source| Box::new(source) as _))
}

impl super::Source for unmoor_lite::Source {
    fn format(&self) -> &'static str {
        "tflite"
    }

    fn files(&self) -> Vec<Location> {
        vec![self.place().clone()]
    }

    fn summary(&self, _: &Request) -> Summary {
        self.summary()
    }

    fn import(&self, request: &Request) -> Result<Imported, Finding> {
        request.refuse_for(Situation::Graph)?;
        self.import(request)
    }
}

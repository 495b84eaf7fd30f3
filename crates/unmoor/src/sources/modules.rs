//! Finds and reads the SavedModels that the layers of a Keras model call.

use std::sync::{Mutex, MutexGuard, PoisonError};

use unmoor_formats::Location;
use unmoor_keras::Format;
use unmoor_keras::layers::{Endpoint, ModuleCall, SavedModels};
use unmoor_model::{Code, Expr, Finding, Imported, Summary};
use unmoor_options::{Request, Situation};
use unmoor_tensorflow::{LayerCall, recognise};

use super::{KerasModel, Source};

/// A Keras model and the SavedModels in its folder. Nothing outside that is read, and nothing is
/// fetched.
pub(super) struct WithModules {
    model: unmoor_keras::Source,
    folder: Location,
    /// Their weights are read when the result is written, and are checked after that.
    opened: Mutex<Vec<unmoor_tensorflow::Source>>,
}

impl WithModules {
    pub fn of(model: unmoor_keras::Source) -> Self {
        let mut main = &model.files()[0];
        if model.format() == Format::Archive {
            main = main.container().unwrap_or(main);
        }
        Self {
            folder: main.parent(),
            model,
            opened: Mutex::default(),
        }
    }

    fn opened(&self) -> MutexGuard<'_, Vec<unmoor_tensorflow::Source>> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The graph of the SavedModel at a path, or at as much of its end as is here.
    fn find(&self, path: &str) -> Option<Location> {
        let steps: Vec<&str> = path
            .split(['/', '\\'])
            .filter(|step| !step.is_empty())
            .collect();
        // The last step of an address is a version, which alone names no module.
        let is_telling = |end: &&[&str]| end.iter().any(|step| step.parse::<u64>().is_err());
        let mut ends = (0..steps.len().min(64))
            .map(|first| &steps[first..])
            .filter(is_telling);
        ends.find_map(|end| self.folder.child(&end.join("/"))?.child("saved_model.pb"))
    }
}

impl SavedModels for WithModules {
    fn call<'b>(&self, call: &ModuleCall<'_, 'b>) -> Result<Vec<(String, Expr<'b>)>, Finding> {
        let Some(found) = self
            .find(call.path)
            .map(|file| recognise(&file))
            .transpose()?
            .flatten()
        else {
            let cause = format!(
                "this layer calls the SavedModel '{:.200}', which is not in the model's \
                    folder",
                call.path
            );
            let advice = "Download or copy that SavedModel into the model's folder, under the \
                last parts of its path, such as mobilenet_v2/feature_vector/4.";
            return Err(Finding::new(Code::CustomCode, cause, advice));
        };
        let source = unmoor_tensorflow::Source::open(found)?;
        let (endpoint, lists_all_variables) = match call.endpoint {
            Endpoint::OfHub(signature) => (signature.unwrap_or("__call__"), true),
            Endpoint::OfKeras(name) => (name, false),
        };
        let outputs = source.call_as_layer(&LayerCall {
            endpoint,
            lists_all_variables,
            variables: &call.variables,
            inputs: call.inputs.as_slice(),
        })?;
        self.opened().push(source);
        Ok(outputs)
    }
}

impl Source for WithModules {
    fn format(&self) -> &'static str {
        Source::format(&self.model)
    }

    fn files(&self) -> Vec<Location> {
        self.model.files().to_vec()
    }

    fn verify(&self) -> Result<(), Finding> {
        self.model.verify()?;
        self.opened().iter().try_for_each(|module| module.verify())
    }

    fn as_keras(&self, _: &Request) -> Result<KerasModel<'_>, Finding> {
        Ok(KerasModel::Own(&self.model))
    }

    fn summary(&self, _: &Request) -> Summary {
        self.model.summary()
    }

    fn import(&self, request: &Request) -> Result<Imported, Finding> {
        request.refuse_for(Situation::KerasModel)?;
        self.model.import(request, Some(self))
    }
}

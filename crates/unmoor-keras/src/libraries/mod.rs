//! Recognises the layers of well-known libraries. Until its name, options and weights all fit, such
//! a layer is the model's author's. It is then described anew, with entries of the table.

mod addons;
mod arrays;
mod keras_hub;
mod modules;
mod optimisation;
mod tcn;

use arrays::Arrays;
use serde_json::{Map, Value};
use unmoor_model::{Code, Finding};

use crate::config::{Layer, Provider, function_name, is_off, short_name};
use crate::decode;
use crate::layers::Entry;
use crate::version::Version;
use crate::weights::Store;

/// One class of a library.
struct Class {
    /// Its names, with spaces between them.
    names: &'static str,
    /// The options that it always has.
    options: &'static str,
    /// Those that it may have besides.
    more_options: &'static str,
    /// Describes a layer anew, with the weights that it takes.
    adopt: fn(&Layer, &mut Arrays) -> Option<Layer>,
}

struct Library {
    name: &'static str,
    /// The top-level modules and the registered packages that mean it.
    packages: &'static str,
    classes: &'static [Class],
}

const LIBRARIES: [&Library; 8] = [
    &addons::ADDONS,
    &addons::CONTRIB,
    &addons::EFFICIENTNET,
    &keras_hub::KERAS_HUB,
    &modules::HUB,
    &modules::KERAS,
    &optimisation::TOOLKIT,
    &tcn::TCN,
];

/// The options of any layer.
const COMMON: &str = "name trainable dtype batch_shape autocast";

fn has(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|own| own == word)
}

/// The package that the file names for a layer's class. `Custom` is that of any registered class.
fn package(layer: &Layer) -> Option<&str> {
    let module = layer
        .module
        .as_deref()
        .and_then(|module| module.split('.').next());
    let registered = layer.class.split_once('>').map(|(package, _)| package);
    module.or(registered.filter(|&package| package != "Custom"))
}

impl Class {
    fn fits(&self, layer: &Layer) -> bool {
        let is_known = |key: &str| {
            let is_of_training =
                ["initializer", "regularizer", "constraint"].map(|end| key.ends_with(end));
            [COMMON, self.options, self.more_options]
                .iter()
                .any(|words| has(words, key))
                || is_of_training.contains(&true)
        };
        has(self.names, short_name(&layer.class))
            && self
                .options
                .split_whitespace()
                .all(|key| layer.saved.get(key).is_some())
            && layer
                .options
                .iter()
                .all(|(key, value)| is_known(key) || is_off(value))
    }
}

/// The class that a layer may be of, by its name and its options.
fn class_of(layer: &Layer) -> Option<(&'static Library, &'static Class)> {
    if !matches!(layer.provider, Provider::Layers | Provider::User) || layer.is_supported() {
        return None;
    }
    LIBRARIES.into_iter().find_map(|library| {
        let class = library.classes.iter().find(|class| class.fits(layer))?;
        let is_theirs = package(layer).is_none_or(|package| has(library.packages, package));
        is_theirs.then_some((library, class))
    })
}

/// Makes each layer that may be a library's the author's, so that it is handed all its arrays.
pub fn set_aside(model: &mut Layer) {
    model.for_each(&mut |layer| {
        if class_of(layer).is_some() {
            layer.provider = Provider::User;
            layer.inner.clear();
        }
    });
}

fn assumption(layer: &Layer, library: &Library) -> Finding {
    let cause = format!(
        "the file names no module for this class; its options and weights match the class of \
            that name in {}, so unmoor converts it as that class",
        library.name
    );
    let advice = "If it is your own class, pass --code FILE.py with the script that defines it.";
    Finding::new(Code::AssumedLayer, cause, advice).at(layer.place())
}

/// EfficientNet brought its own `swish`, before Keras had one.
fn name_swish(model: &mut Layer) {
    model.for_each(&mut |layer| {
        if layer.option("activation").and_then(function_name) == Some("swish") {
            layer.set("activation", "efficientnet>swish");
        }
    });
}

/// Describes anew each layer of a library, and gives the warnings for those that are a guess.
pub fn recognise(model: &mut Layer, store: Option<&Store>, version: Version) -> Vec<Finding> {
    let mut warnings = Vec::new();
    let mut is_efficientnet = false;
    model.for_each(&mut |layer| {
        let (Some((library, class)), Ok(_)) = (class_of(layer), &layer.weights) else {
            return;
        };
        let mut arrays = Arrays::of(layer, store, version);
        let adopted = (class.adopt)(layer, &mut arrays);
        let Some(mut adopted) = adopted.filter(|_| arrays.is_empty()) else {
            return;
        };
        if package(layer).is_none() {
            warnings.push(assumption(layer, library));
        }
        is_efficientnet |= library.name == addons::EFFICIENTNET.name;
        adopted.name = layer.name.clone();
        adopted.options.extend(layer.options.remove_entry("dtype"));
        *layer = adopted;
    });
    if is_efficientnet {
        name_swish(model);
    }
    Finding::merge(warnings)
}

/// A layer of Keras's own, as a part of a library's.
fn part(name: &str, class: &str, options: Value) -> Layer {
    let options = options.as_object().cloned().unwrap_or_default();
    Layer::new(name, class, Provider::Layers, options)
}

/// A layer with one of the entries that only libraries have.
fn own(entry: &Entry, options: Value) -> Layer {
    Layer {
        provider: Provider::Library,
        ..part(entry.class(), entry.class(), options)
    }
}

/// Some options of a layer.
fn options_of(layer: &Layer, keys: &str) -> Value {
    let kept = layer.options.iter().filter(|(key, _)| has(keys, key));
    Map::from_iter(kept.map(|(key, value)| (key.clone(), value.clone()))).into()
}

/// The layer of Keras's that a wrapper holds.
fn wrapped(wrapper: &Layer, version: Version) -> Option<Layer> {
    let inner = decode::model(&wrapper.saved["layer"], version).ok()?;
    (inner.entry().is_some() && inner.network.is_none()).then_some(inner)
}

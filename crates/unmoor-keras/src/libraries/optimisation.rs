//! The wrappers of tensorflow-model-optimization: pruning, clustering and training for
//! quantisation.

use itertools::Itertools;
use serde_json::{Value, json};
use unmoor_graph::Tensor;

use super::addons::around;
use super::{Arrays, Class, Library, own, part, wrapped};
use crate::config::{Layer, Weights, function_name, is_off};
use crate::layers::library::{QUANTISED_ACTIVATION, QUANTISER, RANGE_ENDS};

pub const TOOLKIT: Library = Library {
    name: "tensorflow-model-optimization",
    packages: "tensorflow_model_optimization",
    classes: &[
        Class {
            names: "PruneLowMagnitude",
            options: "layer pruning_schedule",
            more_options: "block_size block_pooling_type sparsity_m_by_n",
            adopt: pruned,
        },
        Class {
            names: "ClusterWeights",
            options: "layer number_of_clusters",
            more_options: "cluster_centroids_init cluster_gradient_aggregation",
            adopt: clustered,
        },
        Class {
            names: "QuantizeLayer",
            options: "quantizer",
            more_options: "",
            adopt: quantised_input,
        },
        Class {
            names: "QuantizeWrapper QuantizeWrapperV2",
            options: "layer quantize_config",
            more_options: "name_prefix",
            adopt: quantised,
        },
    ],
};

/// The weights that are pruned or clustered, in the order of their layers.
const KERNELS: [&str; 4] = [
    "kernel",
    "pointwise_kernel",
    "recurrent_kernel",
    "embeddings",
];

/// The names of those that a layer has. The toolkit leaves a depthwise convolution alone.
fn kernels_of(layer: &Layer, arrays: &Arrays) -> Vec<String> {
    let names = layer
        .slots(arrays.version)
        .into_iter()
        .map(|slot| slot.name);
    let mut names = names
        .filter(|name| KERNELS.contains(&&**name))
        .collect_vec();
    if layer.class.starts_with("Depthwise") {
        names.clear();
    }
    names
}

/// An array with this shape and type, of elements that are computed from its own.
fn changed(array: &Tensor, change: impl Fn(usize, f64) -> f64) -> Option<Tensor> {
    let values = array.dtype().is_float().then(|| array.floats())?;
    let values = values
        .into_iter()
        .enumerate()
        .map(|(at, value)| change(at, value));
    Some(Tensor::from_floats(array.dtype(), &values.collect_vec()).reshape(array.shape()))
}

/// Each call multiplies a kernel by its mask.
fn pruned(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    let mut inner = arrays.filled(wrapped(layer, arrays.version)?, "layer")?;
    arrays.last("pruning_step")?;
    for name in kernels_of(&inner, arrays).into_iter().rev() {
        arrays.last("threshold")?;
        let mask = arrays.last("mask").filter(|mask| mask.dtype().is_float())?;
        let kernel = inner.weights.as_mut().ok()?.get_mut(&name)?;
        let factors = (mask.shape() == kernel.shape()).then(|| mask.floats())?;
        *kernel = changed(kernel, |at, value| value * factors[at])?;
    }
    arrays.drop_below("vars/");
    Some(around(inner))
}

/// Each call takes the nearest centroid for each element of a kernel.
fn clustered(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    let mut inner = wrapped(layer, arrays.version)?;
    let mut taken = Weights::new();
    for name in kernels_of(&inner, arrays) {
        let kernel = arrays.next(&name)?;
        let centroids = arrays.next(&format!("cluster_centroids_{name}"))?;
        arrays.next(&format!("pulling_indices_{name}"))?;
        let is_usable = centroids.dtype().is_float() && (1..=1024).contains(&centroids.len());
        let centroids = is_usable.then(|| centroids.floats())?;
        let nearest = |_, value: f64| {
            let distance = |centroid: &f64| (value as f32 - *centroid as f32).abs();
            let closest = centroids
                .iter()
                .min_by(|a, b| distance(a).total_cmp(&distance(b)));
            closest.copied().unwrap_or(value)
        };
        taken.insert(name, changed(&kernel, nearest)?);
    }
    arrays.fill_around(&mut inner, &["layer/".into()], taken)?;
    Some(around(inner))
}

/// Takes the last range among a layer's arrays, as the weights `NAME_min` and `NAME_max`.
fn last_range(arrays: &mut Arrays, stored: &str, name: &str) -> Option<Weights> {
    let mut range = Weights::new();
    for end in RANGE_ENDS.into_iter().rev() {
        range.insert(
            format!("{name}{end}"),
            arrays.last(&format!("{stored}{end}"))?,
        );
    }
    Some(range)
}

fn quantised_input(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    arrays.last("optimizer_step")?;
    let quantiser = &layer.saved["quantizer"];
    if quantiser.is_null() {
        return Some(part("", "Identity", Value::Null));
    }
    let class = quantiser["class_name"].as_str()?;
    let config = &quantiser["config"];
    if !matches!(
        class,
        "AllValuesQuantizer" | "LastValueQuantizer" | "MovingAverageQuantizer"
    ) {
        return None;
    }
    let options = json!({"num_bits": config["num_bits"], "narrow_range": config["narrow_range"]});
    let mut adopted = own(&QUANTISER, options);
    adopted.weights = Ok(last_range(arrays, "", "output")?);
    Some(adopted)
}

/// Puts the quantisers around a layer's activation. Which it has depends on the function.
fn quantise_activation(layer: &mut Layer, arrays: &mut Arrays) -> Option<()> {
    let wrapper = layer.option("activation")?;
    let function = (wrapper["class_name"] == "QuantizeAwareActivation")
        .then_some(&wrapper["config"]["activation"])?;
    let (name, sides): (&str, &[&str]) = match function_name(function) {
        None if function["class_name"] == "NoOpActivation" => ("linear", &[]),
        Some(name @ ("softmax" | "sigmoid" | "tanh")) => (name, &["pre_activation"]),
        Some(name @ ("linear" | "relu" | "swish")) => (name, &["post_activation"]),
        Some(name @ "gelu") => (name, &["post_activation", "pre_activation"]),
        _ => return None,
    };
    let mut activation = own(&QUANTISED_ACTIVATION, json!({"activation": name}));
    for side in sides {
        activation
            .weights
            .as_mut()
            .ok()?
            .extend(last_range(arrays, side, side)?);
    }
    layer.activations.insert("activation".into(), activation);
    Some(())
}

/// The arrays are taken from the last one back, since copies of the layer's own come first.
fn quantised(layer: &Layer, arrays: &mut Arrays) -> Option<Layer> {
    let mut inner = wrapped(layer, arrays.version)?;
    let scheme = &layer.saved["quantize_config"];
    let config = &scheme["config"];
    let quantises_output = match scheme["class_name"].as_str()? {
        "NoOpQuantizeConfig" => false,
        "Default8BitOutputQuantizeConfig" => true,
        "Default8BitActivationQuantizeConfig" => config["quantize_output"] != false,
        "Default8BitQuantizeConfig"
        | "Default8BitConvQuantizeConfig"
        | "Default8BitConvTransposeQuantizeConfig" => !is_off(&config["quantize_output"]),
        _ => return None,
    };
    let mut output_range = Weights::new();
    if quantises_output {
        output_range = last_range(arrays, "output", "output")?;
    }
    if config["activation_attrs"] == json!(["activation"]) {
        quantise_activation(&mut inner, arrays)?;
    }
    let mut taken = Weights::new();
    let kernel = config["weight_attrs"][0].as_str();
    if let Some(stored) = kernel {
        taken = last_range(arrays, stored, "kernel")?;
    }
    arrays.last("optimizer_step")?;
    if let Some(stored) = kernel {
        taken.insert("kernel".into(), arrays.last(stored)?);
    }
    arrays.drop_below("vars/");
    arrays.fill_around(&mut inner, &["layer/".into()], taken)?;
    Some(Layer {
        weights: Ok(output_range),
        ..around(inner)
    })
}

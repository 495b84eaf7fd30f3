//! The ops that LiteRT does not have built in.

use unmoor_formats::lite::Flexible;
use unmoor_formats::proto::decode;
use unmoor_model::{Code, Expr, Finding};
use unmoor_ops::NamedCall;

use super::Rule::{self, *};
use super::{Call, Item, detection, mediapipe, outputs_of};
use crate::Result;

/// The ops in which a compiler has put the code for an accelerator, with the name of that.
const COMPILED: [(&str, &str); 4] = [
    ("edgetpu-custom-op", "the Edge TPU"),
    ("ethos-u", "Ethos-U"),
    ("DISPATCH_OP", "an NPU"),
    ("NeutronGraph", "a Neutron NPU"),
];

/// The refusal of an op that holds the code for an accelerator.
pub fn compiled(name: &str) -> Option<Finding> {
    let (_, accelerator) = COMPILED.iter().find(|(op, _)| *op == name)?;
    let cause =
        format!("the model is compiled for {accelerator}, so the file no longer holds its layers");
    let advice = "Convert the .tflite file that was given to the compiler.";
    Some(Finding::new(Code::UnsupportedOp, cause, advice))
}

pub fn rule(name: &str) -> Result<Rule> {
    if let Some(op) = name.strip_prefix("Flex") {
        if !unmoor_ops::is_known(op) {
            return Err(unmoor_ops::unknown_op(op));
        }
        return Ok(Multiple(of_tensorflow));
    }
    Ok(match name {
        "TFLite_Detection_PostProcess" => Multiple(detection::post_process),
        "AudioSpectrogram" => Single(spectrogram),
        "Mfcc" => Single(cepstrum),
        "Convolution2DTransposeBias" => Single(mediapipe::convolve_backward),
        "MaxPoolingWithArgmax2D" => Multiple(mediapipe::pool_with_positions),
        "MaxUnpooling2D" => Single(mediapipe::unpool),
        "Landmarks2TransformMatrix" => Single(mediapipe::matrix_of_landmarks),
        "TransformLandmarks" => Single(mediapipe::transform_landmarks),
        "TransformTensorBilinear" => Single(mediapipe::transform_image),
        _ => Refused("is a custom op, whose code is not in the file"),
    })
}

fn unreadable() -> Finding {
    Finding::invalid("this op's options cannot be read")
}

/// Its options are the op's name and then its node.
fn of_tensorflow<'b>(c: &Call<'_, '_, 'b>) -> Result<Vec<Item<'b>>> {
    c.b.count_work(c.operator.custom_options.len() / 16);
    let root = Flexible::root(&c.operator.custom_options);
    let node = root.and_then(|root| root.items()?.get(1)?.text());
    let node = decode(node.ok_or_else(unreadable)?).map_err(|_| unreadable())?;
    outputs_of(c.with_inputs(NamedCall::of_node(c.b, node))?)
}

fn spectrogram<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    let settings = Settings::of(c, "magnitude_squared stride window_size")?;
    c.with_inputs(c.op("AudioSpectrogram"))?
        .attr("window_size", settings.count("window_size")?)
        .attr("stride", settings.count("stride")?)
        .attr(
            "magnitude_squared",
            settings.number_or("magnitude_squared", 0.0)? != 0.0,
        )
        .single()
}

fn cepstrum<'b>(c: &Call<'_, '_, 'b>) -> Result<Expr<'b>> {
    const COUNTS: [&str; 2] = ["dct_coefficient_count", "filterbank_channel_count"];
    const LIMITS: [&str; 2] = ["lower_frequency_limit", "upper_frequency_limit"];
    let settings = Settings::of(c, &[COUNTS, LIMITS].as_flattened().join(" "))?;
    let [spectrogram, rate] = c.first()?;
    let mut call = c.op("Mfcc").inputs(&[spectrogram, rate.sole()]);
    for key in COUNTS {
        call = call.attr(key, settings.count(key)?);
    }
    for key in LIMITS {
        // LiteRT reads these as integers.
        call = call.attr(key, settings.count(key)? as f32);
    }
    call.single()
}

/// The options of a custom op that keeps them in a map.
pub struct Settings(Vec<(String, Flexible)>);

impl Settings {
    /// Refuses any key that is not among those between the spaces of `known`.
    pub fn of(c: &Call, known: &str) -> Result<Self> {
        c.b.count_work(c.operator.custom_options.len());
        let root = Flexible::root(&c.operator.custom_options);
        let entries = root
            .and_then(|root| root.entries())
            .ok_or_else(unreadable)?;
        let is_known = |key: &str| key.starts_with('_') || known.split(' ').any(|own| own == key);
        match entries.iter().find(|(key, _)| !is_known(key)) {
            Some((key, _)) => Err(Finding::unsupported(format!(
                "this op has the option '{key}', which unmoor does not know"
            ))),
            None => Ok(Self(entries)),
        }
    }

    fn get(&self, key: &str) -> Option<&Flexible> {
        let entry = self.0.iter().find(|(own, _)| own == key);
        entry.map(|(_, value)| value)
    }

    pub fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        self.get(key).map_or(Ok(default), |_| self.number(key))
    }

    pub fn number(&self, key: &str) -> Result<f64> {
        let number = self.get(key).and_then(Flexible::number);
        number.ok_or_else(|| unmoor_ops::Call::missing(key))
    }

    /// A size or a position.
    pub fn count(&self, key: &str) -> Result<i64> {
        match self.number(key)? {
            count @ 0.0..1e7 => Ok(count as i64),
            _ => Err(unmoor_ops::Call::missing(key)),
        }
    }

    pub fn ints(&self, key: &str) -> Result<Vec<i64>> {
        let int = |item: &Flexible| Some(item.number()? as i64);
        let items = self.get(key).and_then(Flexible::items);
        let ints = items.and_then(|items| items.iter().map(int).collect());
        ints.ok_or_else(|| unmoor_ops::Call::missing(key))
    }
}

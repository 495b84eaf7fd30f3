//! The Keras that wrote a file, whose behaviour the model keeps.

/// A major and a minor version. tf.keras and tf-keras are Keras 2.
///
/// From 2.4 on, Keras 2 has the number of its TensorFlow. The numbers that it stated before say
/// little about its behaviour, so those releases are the three constants here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// Standalone Keras 2, and tf.keras up to TensorFlow 1.14.
    pub const EARLY_KERAS_2: Self = Self(2, 0);
    /// tf.keras from TensorFlow 1.15 to 2.1.
    pub const TENSORFLOW_1_15: Self = Self(2, 1);
    /// tf.keras of TensorFlow 2.2.
    pub const TENSORFLOW_2_2: Self = Self(2, 2);
    /// The newest release whose behaviour unmoor knows.
    pub const NEWEST: Self = Self(3, 16);

    /// What tf.keras called itself from TensorFlow 1.13 to 2.1. Only the config can tell those
    /// releases apart.
    pub const SHARED_NAME: &str = "2.2.4-tf";

    /// Reads "3.15.1" or "2.3.0-tf".
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some(match (numbers.next()?.ok()?, numbers.next()?.ok()?) {
            _ if text == Self::SHARED_NAME => Self::TENSORFLOW_1_15,
            (2, 3) if text.ends_with("-tf") => Self::TENSORFLOW_2_2,
            (2, ..4) => Self::EARLY_KERAS_2,
            (major, minor) => Self(major, minor),
        })
    }

    /// Whether `predict` obeys a `training` argument that a layer was built with.
    pub fn keeps_recorded_mode(self) -> bool {
        !self.is_keras_3() || self.spreads_recorded_mode()
    }

    /// Whether that argument then also holds for all layers that run later.
    pub fn spreads_recorded_mode(self) -> bool {
        self >= Self(3, 16)
    }

    /// Whether it is older than Keras 2.
    pub fn is_keras_1(self) -> bool {
        self.0 < 2
    }

    /// Whether it is Keras 3 or newer.
    pub fn is_keras_3(self) -> bool {
        self.0 >= 3
    }
}

//! The Keras that wrote a file, whose behaviour the model keeps.

/// A major and a minor version. tf.keras and tf-keras are Keras 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// Reads "3.15.1" or "2.2.4-tf".
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        let version = Self(numbers.next()?.ok()?, numbers.next()?.ok()?);
        // tf.keras called itself 2.2.4-tf up to TensorFlow 2.1, by when it behaved as 2.3.
        Some(if text == "2.2.4-tf" {
            Self(2, 3)
        } else {
            version
        })
    }

    pub fn is_keras_1(self) -> bool {
        self.0 < 2
    }

    pub fn is_keras_3(self) -> bool {
        self.0 >= 3
    }

    /// Whether a layer that takes a list of inputs passes a mask on.
    pub fn passes_masks_from_lists(self) -> bool {
        !(Self(3, 0)..Self(3, 4)).contains(&self)
    }

    /// Whether recurrent layers and TimeDistributed pass a mask on.
    pub fn passes_masks_along_sequences(self) -> bool {
        self < Self(3, 16)
    }
}

//! The Keras that wrote a file, whose behaviour the model keeps.

/// A major and a minor version. tf.keras and tf-keras are Keras 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// Reads "3.15.1" or "2.2.4-tf".
    pub fn parse(text: &str) -> Option<Self> {
        // tf.keras called itself 2.2.4-tf up to TensorFlow 2.1, by when it behaved as 2.3.
        if text == "2.2.4-tf" {
            return Some(Self(2, 3));
        }
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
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

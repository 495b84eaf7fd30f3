//! Protocol buffers: the fields that we use of TensorFlow's and ONNX's messages, binary or text.

/// Defines messages that decode from the binary form and from the text form.
///
/// A field is `NUMBER name: Type [prost kind]`. With `as Message` it stays encoded until it is
/// needed.
macro_rules! messages {
    ($(
        $name:ident {
            $($tag:literal $field:ident: $type:ty [$($kind:tt)*] $(as $inner:ty)?,)*
        }
    )*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {
            $(#[prost($($kind)*, tag = $tag)] pub $field: $type,)*
        }

        impl $crate::proto::text::Fields for $name {
            fn read_field(
                &mut self,
                name: &[u8],
                text: &mut $crate::proto::text::Reader,
            ) -> Result<(), String> {
                $(if name == stringify!($field).trim_start_matches("r#").as_bytes() {
                    return messages!(@read text, self.$field $(, $inner)?);
                })*
                text.skip_value()
            }
        }

        impl $crate::proto::Footprint for $name {
            fn footprint(encoded: &[u8], depth: usize) -> usize {
                let entry = |(number, body)| match number {
                    $($tag => {
                        <$type>::footprint(body, depth + 1)
                            $(+ <$inner>::footprint(body, depth + 1))?
                    })*
                    _ => 0,
                };
                $crate::proto::footprint::entries(encoded, depth).map(entry).sum()
            }
        }
    )*};
    (@read $text:ident, $field:expr) => {
        $crate::proto::text::FromText::read(&mut $field, $text)
    };
    (@read $text:ident, $field:expr, $inner:ty) => {
        $text.encoded::<$inner>().map(|bytes| $field.extend([bytes]))
    };
}

mod attr_value;
mod footprint;
pub mod onnx;
mod tensor;
pub mod tensorflow;
mod text;

use bytes::Bytes;
pub use footprint::Footprint;
pub use tensor::{Constant, DataType, Repetition};
pub use text::{Fields, first_text_field};

/// Decodes a message from its binary or its text form. Binary fields share `bytes`.
pub fn decode<M: prost::Message + Fields + Footprint>(bytes: Bytes) -> Result<M, String> {
    if first_text_field(&bytes).is_some() {
        return text::parse(&bytes);
    }
    footprint::check::<M>(&bytes)?;
    M::decode(bytes).map_err(|error| error.to_string())
}

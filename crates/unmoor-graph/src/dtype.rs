use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum DType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    BF16,
    F32,
    F64,
    Str,
}

use DType::*;

impl DType {
    /// Bytes per element. Strings are not stored as elements, and count as one.
    pub fn width(self) -> usize {
        match self {
            Bool | I8 | U8 | Str => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// Whether this is an integer type, signed or not.
    pub fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, I8 | I16 | I32 | I64)
    }

    /// Whether this is an unsigned integer type.
    pub fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    /// Whether `wider` holds every value of this type.
    pub fn fits_in(self, wider: DType) -> bool {
        match (self, wider) {
            _ if self == wider => true,
            (Str, _) | (_, Str | Bool) => false,
            (Bool, _) => true,
            _ if self.is_float() && !wider.is_float() => false,
            _ if wider.is_unsigned() && !self.is_unsigned() => false,
            _ => self.width() < wider.width(),
        }
    }

    /// The least and the greatest value; infinite for floats.
    pub fn bounds(self) -> (f64, f64) {
        let bits = 8 * self.width() as i32;
        match self {
            Bool => (0.0, 1.0),
            _ if self.is_unsigned() => (0.0, 2f64.powi(bits) - 1.0),
            _ if self.is_integer() => (-(2f64.powi(bits - 1)), 2f64.powi(bits - 1) - 1.0),
            _ => (f64::NEG_INFINITY, f64::INFINITY),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = 8 * self.width();
        match self {
            Bool => f.write_str("bool"),
            Str => f.write_str("string"),
            BF16 => f.write_str("bfloat16"),
            _ if self.is_float() => write!(f, "float{bits}"),
            _ if self.is_unsigned() => write!(f, "uint{bits}"),
            _ => write!(f, "int{bits}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_fits_only_where_no_value_is_lost() {
        for (narrow, wide) in [
            (Bool, U8),
            (U8, I16),
            (I16, F32),
            (I32, F64),
            (F16, F32),
            (U32, I64),
        ] {
            assert!(narrow.fits_in(wide), "{narrow} in {wide}");
        }
        for (from, to) in [
            (I8, U64),
            (U8, I8),
            (I32, F32),
            (I64, F64),
            (F16, BF16),
            (F16, I64),
            (U8, Bool),
        ] {
            assert!(!from.fits_in(to), "{from} in {to}");
        }
    }
}

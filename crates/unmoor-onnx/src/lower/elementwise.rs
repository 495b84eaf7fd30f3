//! The ONNX names of the functions of one and of two elements.

use unmoor_formats::proto::onnx::AttributeProto;
use unmoor_model::ops::{Binary, Unary};

use super::Attributes;

pub(super) fn unary(kind: Unary) -> (String, Attributes<'static>) {
    match kind {
        Unary::Abs => onnx!("Abs"),
        Unary::Neg => onnx!("Neg"),
        Unary::Sign => onnx!("Sign"),
        Unary::Floor => onnx!("Floor"),
        Unary::Ceil => onnx!("Ceil"),
        Unary::Round => onnx!("Round"),
        Unary::Sqrt => onnx!("Sqrt"),
        Unary::Reciprocal => onnx!("Reciprocal"),
        Unary::Exp => onnx!("Exp"),
        Unary::Log => onnx!("Log"),
        Unary::Sin => onnx!("Sin"),
        Unary::Cos => onnx!("Cos"),
        Unary::Tan => onnx!("Tan"),
        Unary::Asin => onnx!("Asin"),
        Unary::Acos => onnx!("Acos"),
        Unary::Atan => onnx!("Atan"),
        Unary::Sinh => onnx!("Sinh"),
        Unary::Cosh => onnx!("Cosh"),
        Unary::Tanh => onnx!("Tanh"),
        Unary::Asinh => onnx!("Asinh"),
        Unary::Acosh => onnx!("Acosh"),
        Unary::Atanh => onnx!("Atanh"),
        Unary::Erf => onnx!("Erf"),
        Unary::Sigmoid => onnx!("Sigmoid"),
        Unary::Relu => onnx!("Relu"),
        Unary::Selu => onnx!("Selu"),
        Unary::Softplus => onnx!("Softplus"),
        Unary::Softsign => onnx!("Softsign"),
        Unary::Gelu => onnx!("Gelu"),
        Unary::HardSwish => onnx!("HardSwish"),
        Unary::IsInf => onnx!("IsInf"),
        Unary::Not => onnx!("Not"),
        Unary::LeakyRelu(alpha) => onnx!("LeakyRelu", alpha = alpha.0),
        Unary::Elu(alpha) => onnx!("Elu", alpha = alpha.0),
        Unary::HardSigmoid { slope, offset } => {
            onnx!("HardSigmoid", alpha = slope.0, beta = offset.0)
        }
        Unary::GeluTanh => onnx!("Gelu", approximate = "tanh"),
        Unary::Clip { .. } => onnx!("Clip"),
        Unary::IsNan => onnx!("IsNaN"),
        Unary::Rsqrt | Unary::Erfc => unreachable!("{kind:?} has been respelled"),
    }
}

pub(super) fn binary(kind: Binary) -> (String, Attributes<'static>) {
    match kind {
        Binary::Add => onnx!("Add"),
        Binary::Sub => onnx!("Sub"),
        Binary::Mul => onnx!("Mul"),
        Binary::Div => onnx!("Div"),
        Binary::Pow => onnx!("Pow"),
        Binary::Min => onnx!("Min"),
        Binary::Max => onnx!("Max"),
        Binary::Equal => onnx!("Equal"),
        Binary::Less => onnx!("Less"),
        Binary::And => onnx!("And"),
        Binary::Or => onnx!("Or"),
        Binary::Xor => onnx!("Xor"),
        Binary::FloorMod => onnx!("Mod"),
        Binary::TruncMod => onnx!("Mod", fmod = true),
        Binary::LessEqual => onnx!("LessOrEqual"),
        Binary::BitAnd => onnx!("BitwiseAnd"),
        Binary::BitOr => onnx!("BitwiseOr"),
        Binary::BitXor => onnx!("BitwiseXor"),
        Binary::ShiftLeft => onnx!("BitShift", direction = "LEFT"),
        Binary::ShiftRight => onnx!("BitShift", direction = "RIGHT"),
        Binary::Join => onnx!("StringConcat"),
    }
}

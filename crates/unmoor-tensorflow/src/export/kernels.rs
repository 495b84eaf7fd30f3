//! The signatures of the ops that we write, and the types that TensorFlow can run them on.
//!
//! `tests/saved_model_output/kernel_table.py` makes the table.

use std::sync::LazyLock;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use unmoor_graph::DType::{self, *};

const ALL_TYPES: [DType; 14] = [
    Bool, I32, I64, U8, I8, U16, I16, U32, U64, F32, F64, F16, BF16, Str,
];
/// Ops that give the same bits for a uint64 as for an int64.
const SIGN_BLIND: &str = "AddV2 Sub Mul Neg Equal NotEqual SelectV2 Sum Prod Cumsum MatMul \
    BatchMatMulV2 Fill Transpose BroadcastTo Tile ConcatV2 Split SplitV StridedSlice ReverseV2 \
    ReverseSequence Pad PadV2 MirrorPad GatherV2 GatherNd UnsortedSegmentSum UnsortedSegmentProd \
    Where UniqueWithCounts DepthToSpace SpaceToDepth";

pub(super) struct Kernel {
    pub op: &'static str,
    /// The attribute that holds the type of each input, or `-`.
    inputs: Vec<&'static str>,
    /// The name of each output, and the number of its type or the attribute that holds it.
    pub outputs: Vec<(&'static str, &'static str)>,
    /// The attribute that `types` is about.
    pub main: &'static str,
    types: Vec<DType>,
}

impl Kernel {
    fn parse(row: &'static str) -> Option<(&'static str, Self)> {
        let (op, inputs, outputs, types) = row.split(" | ").collect_tuple()?;
        let (main, types) = types.split_once(' ').unwrap_or((types, ""));
        let is_listed =
            |dtype: &DType| types == "any" || types.split(' ').contains(&&*dtype.to_string());
        let outputs = outputs
            .split(' ')
            .filter_map(|output| output.split_once(':'))
            .collect();
        let types = ALL_TYPES.into_iter().filter(is_listed).collect();
        Some((
            op,
            Self {
                op,
                inputs: inputs.split(' ').collect(),
                outputs,
                main,
                types,
            },
        ))
    }

    pub fn of(op: &str) -> Option<&'static Self> {
        static TABLE: LazyLock<FxHashMap<&str, Kernel>> = LazyLock::new(|| {
            include_str!("kernels.txt")
                .lines()
                .skip(1)
                .filter_map(Kernel::parse)
                .collect()
        });
        TABLE.get(op)
    }

    /// The type attribute of one of `count` inputs. Only the first input can be a list of several.
    pub fn input_type(&self, position: usize, count: usize) -> &'static str {
        self.inputs[(position + self.inputs.len()).saturating_sub(count)]
    }

    /// The type in which the op runs on `dtype` with the same result, if there is one.
    pub fn working_type(&self, dtype: DType) -> Option<DType> {
        let is_alike =
            |wider: &DType| dtype.fits_in(*wider) && (dtype.is_float() || !wider.is_float());
        let only_picks = matches!(
            self.op,
            "MaxPool" | "MaxPool3D" | "MaxPoolWithArgmax" | "ArgMax" | "ArgMin"
        );
        match dtype {
            _ if self.types.contains(&dtype) => Some(dtype),
            // The elements of a list cannot be cast on their way in and out.
            _ if self.main == "element_dtype" || !self.inputs.contains(&self.main) => None,
            U64 => SIGN_BLIND
                .split_whitespace()
                .contains(&self.op)
                .then_some(I64),
            _ => self
                .types
                .iter()
                .copied()
                .find(|wider| is_alike(wider) || only_picks && dtype.fits_in(*wider)),
        }
    }
}

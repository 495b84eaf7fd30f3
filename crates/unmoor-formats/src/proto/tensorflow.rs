//! TensorFlow's messages, under TensorFlow's names. A map is a list of entries, as on the wire.
#![allow(missing_docs)]

use bytes::Bytes;

use super::text::{Fields, FromText, Reader};

messages! {
    SavedModel {
        1 saved_model_schema_version: i64 [int64],
        2 meta_graphs: Vec<MetaGraphDef> [message, repeated],
    }
    MetaGraphDef {
        1 meta_info_def: MetaInfoDef [message, required],
        2 graph_def: GraphDef [message, required],
        3 saver_def: Option<SaverDef> [message, optional],
        4 collection_def: Vec<CollectionEntry> [message, repeated],
        5 signature_def: Vec<SignatureEntry> [message, repeated],
        6 asset_file_def: Vec<AssetFileDef> [message, repeated],
        7 object_graph_def: Vec<Bytes> [bytes = "bytes", repeated] as SavedObjectGraph,
    }
    MetaInfoDef {
        2 stripped_op_list: Vec<Bytes> [bytes = "bytes", repeated] as OpList,
        4 tags: Vec<String> [string, repeated],
        5 tensorflow_version: String [string],
    }
    SaverDef {
        1 filename_tensor_name: String [string],
        3 restore_op_name: String [string],
    }
    CollectionEntry {
        1 key: String [string],
        2 value: CollectionDef [message, required],
    }
    CollectionDef {
        1 node_list: Option<NodeList> [message, optional],
        5 any_list: Option<AnyList> [message, optional],
    }
    NodeList {
        1 value: Vec<String> [string, repeated],
    }
    AnyList {
        1 value: Vec<Any> [message, repeated],
    }
    AssetFileDef {
        1 tensor_info: TensorInfo [message, required],
        2 filename: String [string],
    }
    SignatureEntry {
        1 key: String [string],
        2 value: SignatureDef [message, required],
    }
    SignatureDef {
        1 inputs: Vec<TensorInfoEntry> [message, repeated],
        2 outputs: Vec<TensorInfoEntry> [message, repeated],
        3 method_name: String [string],
    }
    TensorInfoEntry {
        1 key: String [string],
        2 value: TensorInfo [message, required],
    }
    TensorInfo {
        1 name: String [string],
        2 dtype: i32 [int32],
        3 tensor_shape: Option<TensorShapeProto> [message, optional],
        4 coo_sparse: Option<CooSparse> [message, optional],
        5 composite_tensor: Option<CompositeTensor> [message, optional],
    }
    CooSparse {
        1 values_tensor_name: String [string],
        2 indices_tensor_name: String [string],
        3 dense_shape_tensor_name: String [string],
    }
    CompositeTensor {
        2 components: Vec<TensorInfo> [message, repeated],
    }

    GraphDef {
        1 node: Vec<NodeDef> [message, repeated],
        2 library: Option<FunctionDefLibrary> [message, optional],
        4 versions: Option<VersionDef> [message, optional],
    }
    VersionDef {
        1 producer: i32 [int32],
    }
    NodeDef {
        1 name: String [string],
        2 op: String [string],
        3 input: Vec<String> [string, repeated],
        5 attr: Vec<AttrEntry> [message, repeated],
    }
    AttrEntry {
        1 key: String [string],
        2 value: AttrValue [message, required],
    }
    AttrValue {
        1 list: Option<Box<ListValue>> [message, optional, boxed],
        2 s: Option<Bytes> [bytes = "bytes", optional],
        3 i: Option<i64> [int64, optional],
        4 f: Option<f32> [float, optional],
        5 b: Option<bool> [bool, optional],
        6 r#type: Option<i32> [int32, optional],
        7 shape: Option<TensorShapeProto> [message, optional],
        8 tensor: Option<Box<TensorProto>> [message, optional, boxed],
        10 func: Option<Box<NameAttrList>> [message, optional, boxed],
    }
    ListValue {
        2 s: Vec<Bytes> [bytes = "bytes", repeated],
        3 i: Vec<i64> [int64, repeated],
        4 f: Vec<f32> [float, repeated],
        5 b: Vec<bool> [bool, repeated],
        6 r#type: Vec<i32> [int32, repeated],
        7 shape: Vec<TensorShapeProto> [message, repeated],
        9 func: Vec<NameAttrList> [message, repeated],
    }
    NameAttrList {
        1 name: String [string],
    }
    TensorShapeProto {
        2 dim: Vec<ShapeDim> [message, repeated],
        3 unknown_rank: bool [bool],
    }
    ShapeDim {
        1 size: i64 [int64],
    }
    TensorProto {
        1 dtype: i32 [int32],
        2 tensor_shape: TensorShapeProto [message, required],
        4 tensor_content: Bytes [bytes = "bytes"],
        5 float_val: Vec<f32> [float, repeated],
        6 double_val: Vec<f64> [double, repeated],
        7 int_val: Vec<i32> [int32, repeated],
        8 string_val: Vec<Bytes> [bytes = "bytes", repeated],
        9 scomplex_val: Vec<f32> [float, repeated],
        10 int64_val: Vec<i64> [int64, repeated],
        11 bool_val: Vec<bool> [bool, repeated],
        12 dcomplex_val: Vec<f64> [double, repeated],
        13 half_val: Vec<i32> [int32, repeated],
        16 uint32_val: Vec<u32> [uint32, repeated],
        17 uint64_val: Vec<u64> [uint64, repeated],
    }

    FunctionDefLibrary {
        1 function: Vec<Bytes> [bytes = "bytes", repeated] as FunctionDef,
    }
    FunctionDef {
        1 signature: OpDef [message, required],
        3 node_def: Vec<NodeDef> [message, repeated],
        4 ret: Vec<StringEntry> [message, repeated],
        6 control_ret: Vec<StringEntry> [message, repeated],
        7 arg_attr: Vec<ArgAttrEntry> [message, repeated],
    }
    FunctionOps {
        3 node_def: Vec<NodeOp> [message, repeated],
    }
    NodeOp {
        2 op: String [string],
    }
    FunctionHead {
        1 signature: NameAttrList [message, required],
    }
    OpList {
        1 op: Vec<OpDef> [message, repeated],
    }
    OpDef {
        1 name: String [string],
        2 input_arg: Vec<ArgDef> [message, repeated],
        3 output_arg: Vec<ArgDef> [message, repeated],
    }
    ArgDef {
        1 name: String [string],
        3 r#type: i32 [int32],
        4 type_attr: String [string],
        5 number_attr: String [string],
    }
    ArgAttrEntry {
        1 key: u32 [uint32],
        2 value: ArgAttrs [message, required],
    }
    ArgAttrs {
        1 attr: Vec<AttrEntry> [message, repeated],
    }
    StringEntry {
        1 key: String [string],
        2 value: String [string],
    }

    SavedObjectGraph {
        1 nodes: Vec<SavedObject> [message, repeated],
        2 concrete_functions: Vec<ConcreteFunctionEntry> [message, repeated],
    }
    SavedObject {
        1 children: Vec<ObjectReference> [message, repeated],
        6 function: Option<SavedFunction> [message, optional],
        7 variable: Option<SavedVariable> [message, optional],
        8 bare_concrete_function: Option<SavedBareConcreteFunction> [message, optional],
        9 constant: Option<SavedConstant> [message, optional],
    }
    ObjectReference {
        1 node_id: i32 [int32],
        2 local_name: String [string],
    }
    SavedFunction {
        1 concrete_functions: Vec<String> [string, repeated],
        2 function_spec: Option<FunctionSpec> [message, optional],
    }
    FunctionSpec {
        1 fullargspec: Option<StructuredValue> [message, optional],
    }
    StructuredValue {
        14 bool_value: Option<bool> [bool, optional],
        51 list_value: Option<StructuredItems> [message, optional],
        52 tuple_value: Option<StructuredItems> [message, optional],
        53 dict_value: Option<StructuredDict> [message, optional],
        54 named_tuple_value: Option<StructuredTuple> [message, optional],
    }
    StructuredItems {
        1 values: Vec<StructuredValue> [message, repeated],
    }
    StructuredDict {
        1 fields: Vec<StructuredPair> [message, repeated],
    }
    StructuredTuple {
        2 values: Vec<StructuredPair> [message, repeated],
    }
    StructuredPair {
        2 value: Option<StructuredValue> [message, optional],
    }
    SavedBareConcreteFunction {
        1 concrete_function_name: String [string],
    }
    SavedVariable {
        3 trainable: bool [bool],
        6 name: String [string],
    }
    SavedConstant {
        1 operation: String [string],
    }
    ConcreteFunctionEntry {
        1 key: String [string],
        2 value: SavedConcreteFunction [message, required],
    }
    SavedConcreteFunction {
        2 bound_inputs: Vec<i32> [int32, repeated],
        3 canonicalized_input_signature: Option<StructuredValue> [message, optional],
    }
    TrackableObjectGraph {
        1 nodes: Vec<TrackableObject> [message, repeated],
    }
    TrackableObject {
        2 attributes: Vec<SerializedTensor> [message, repeated],
    }
    SerializedTensor {
        2 full_name: String [string],
        3 checkpoint_key: String [string],
    }

    CheckpointState {
        1 model_checkpoint_path: String [string],
    }
    BundleHeaderProto {
        1 num_shards: i32 [int32],
        2 endianness: i32 [int32],
    }
    BundleEntryProto {
        1 dtype: i32 [int32],
        2 shape: TensorShapeProto [message, required],
        3 shard_id: i32 [int32],
        4 offset: i64 [int64],
        5 size: i64 [int64],
        6 crc32c: u32 [fixed32],
        7 slices: Vec<TensorSliceProto> [message, repeated],
    }
    TensorSliceProto {
        1 extent: Vec<Extent> [message, repeated],
    }
    Extent {
        1 start: i64 [int64],
        2 length: Option<i64> [int64, optional],
    }
    SavedTensorSlices {
        1 meta: Option<SavedTensorSliceMeta> [message, optional],
        2 data: Option<SavedSlice> [message, optional],
    }
    SavedTensorSliceMeta {
        1 tensor: Vec<SavedSliceMeta> [message, repeated],
    }
    SavedSliceMeta {
        1 name: String [string],
        2 shape: TensorShapeProto [message, required],
        3 r#type: i32 [int32],
    }
    SavedSlice {
        1 name: String [string],
        2 slice: TensorSliceProto [message, required],
        3 data: TensorProto [message, required],
    }
}

/// A message of another type. The only one that we read is an asset.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Any {
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

impl Fields for Any {
    fn read_field(&mut self, name: &[u8], text: &mut Reader) -> Result<(), String> {
        match name {
            b"value" => self.value.read(text),
            _ if name.ends_with(b".AssetFileDef") => text
                .encoded::<AssetFileDef>()
                .map(|value| self.value = value),
            _ => text.skip_value(),
        }
    }
}

impl NodeDef {
    pub fn attr(&self, name: &str) -> Option<&AttrValue> {
        self.attr
            .iter()
            .rev()
            .find(|entry| entry.key == name)
            .map(|entry| &entry.value)
    }
}

/// The numbers of the fields that lead to a constant's elements, which are written apart from their
/// messages.
pub mod field {
    pub const SAVED_MODEL_META_GRAPH: u32 = 2;
    pub const META_GRAPH_GRAPH: u32 = 2;
    pub const GRAPH_NODE: u32 = 1;
    pub const NODE_ATTR: u32 = 5;
    pub const ENTRY_VALUE: u32 = 2;
    pub const ATTR_TENSOR: u32 = 8;
    pub const TENSOR_CONTENT: u32 = 4;
}

impl TensorShapeProto {
    /// The shape that has these [`sizes`](Self::sizes).
    pub fn of(sizes: Option<Vec<i64>>) -> Self {
        Self {
            unknown_rank: sizes.is_none(),
            dim: sizes
                .into_iter()
                .flatten()
                .map(|size| ShapeDim { size })
                .collect(),
        }
    }

    /// The sizes, negative where unknown; `None` if the rank is unknown.
    pub fn sizes(&self) -> Option<Vec<i64>> {
        (!self.unknown_rank).then(|| self.dim.iter().map(|dim| dim.size).collect())
    }

    /// The sizes of a stored tensor, unless they are unknown or absurd.
    pub fn stored_sizes(&self) -> Option<Vec<usize>> {
        let sizes: Vec<usize> = self
            .sizes()?
            .into_iter()
            .map(|size| size.try_into().ok())
            .collect::<Option<_>>()?;
        unmoor_graph::element_count(&sizes)?;
        (sizes.len() < unmoor_graph::Fact::MAX_RANK).then_some(sizes)
    }
}

//! The protobuf messages in which a SavedModel describes its objects.

use prost::Message;
use unmoor_formats::proto::tensorflow::{
    ConcreteFunctionEntry, ObjectReference, SavedConstant, SavedFunction,
};

#[derive(Clone, PartialEq, Message)]
pub struct ObjectGraph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Object>,
    #[prost(message, repeated, tag = "2")]
    pub concrete_functions: Vec<ConcreteFunctionEntry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Object {
    #[prost(message, repeated, tag = "1")]
    pub children: Vec<ObjectReference>,
    #[prost(message, repeated, tag = "3")]
    pub slots: Vec<Slot>,
    #[prost(message, optional, tag = "4")]
    pub user_object: Option<UserObject>,
    #[prost(message, optional, tag = "6")]
    pub function: Option<SavedFunction>,
    #[prost(message, optional, tag = "7")]
    pub variable: Option<Variable>,
    #[prost(message, optional, tag = "9")]
    pub constant: Option<SavedConstant>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Variable {
    #[prost(bool, tag = "3")]
    pub is_trainable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    #[prost(int32, tag = "1")]
    pub weight: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(int32, tag = "3")]
    pub variable: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct UserObject {
    #[prost(string, tag = "1")]
    pub identifier: String,
    /// Up to TensorFlow 2.4.
    #[prost(string, tag = "3")]
    pub metadata: String,
}

/// `keras_metadata.pb`.
#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Described>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Described {
    #[prost(int32, tag = "2")]
    pub id: i32,
    #[prost(string, tag = "5")]
    pub metadata: String,
}

//! The protocol's messages, generated from `proto/`.

// The protocol uses empty messages as namespaces, and repeats names within its enums.
#![allow(dead_code, clippy::enum_variant_names)]

pub use super::dynamic_value::DynamicValue;

tonic::include_proto!("tfplugin6");

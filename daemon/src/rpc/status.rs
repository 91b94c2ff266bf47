//! Placeholder.

use tonic::service::RoutesBuilder;

use super::Rpc;

pub fn add(_routes: &mut RoutesBuilder, _rpc: &Rpc) {}

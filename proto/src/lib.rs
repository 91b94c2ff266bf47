//! What the daemon and its clients agree on: the `hermes.v1` API and where files live.

pub mod environments;
pub mod invocation;
pub mod launcher;
pub mod layout;
pub mod variables;

/// Types, clients and servers generated from `hermes/v1/*.proto`.
#[allow(clippy::all, clippy::unwrap_used, rustdoc::all)]
pub mod v1 {
    tonic::include_proto!("hermes.v1");
}

/// The encoded descriptors of the API, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The full name of each service.
pub const SERVICES: &[&str] = include!(concat!(env!("OUT_DIR"), "/services.rs"));

/// The largest gRPC message that either side accepts.
pub const MAX_FRAME_BYTES: usize = 160 << 20;

/// The most that one stored message may hold: 64 MiB of content, and room for its other columns.
pub const MAX_MESSAGE_BYTES: usize = 80 << 20;

/// The most hits in a page of a search that follows `before` others. Each page finds the earlier hits
/// again, so pages that grow keep a long listing from repeating that work for every thousand.
pub fn max_search_page(before: usize) -> usize {
    before.clamp(1000, 20_000)
}

/// The `domain` of the `google.rpc.ErrorInfo` attached to every error that the daemon raises.
pub const ERROR_DOMAIN: &str = "hermesd";

/// The key of the remedy in that `ErrorInfo`'s metadata.
pub const REMEDY_KEY: &str = "remedy";

/// The release that this code belongs to.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

//! What the daemon and its clients agree on: the `hermes.v1` API and where files live.

pub use layout;
pub use layout::limits::{MAX_FRAME_BYTES, MAX_MESSAGE_BYTES, max_search_page};
pub use layout::{environments, invocation, launcher, variables};

/// Types, clients and servers generated from `hermes/v1/*.proto`.
#[allow(clippy::all, clippy::unwrap_used, rustdoc::all)]
pub mod v1 {
    tonic::include_proto!("hermes.v1");
}

/// The encoded descriptors of the API, comments included.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The full name of each service.
pub const SERVICES: &[&str] = include!(concat!(env!("OUT_DIR"), "/services.rs"));

/// The `domain` of the `google.rpc.ErrorInfo` attached to every error that the daemon raises.
pub const ERROR_DOMAIN: &str = "hermesd";

/// The key of the remedy in that `ErrorInfo`'s metadata.
pub const REMEDY_KEY: &str = "remedy";

/// The release that this code belongs to.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

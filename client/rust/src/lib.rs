//! A client of hermesd: finds the socket, connects, and reconnects when the daemon restarts.
//!
//! ```no_run
//! use hermesd_client::{Endpoint, stub, v1};
//! use v1::profiles_client::ProfilesClient;
//!
//! # async fn example() -> Result<(), hermesd_client::Error> {
//! let client = Endpoint::locate(None, None)?.connect().await?;
//! let reply = stub!(ProfilesClient, client).list_profiles(v1::ListProfilesRequest {}).await?;
//! # Ok(()) }
//! ```

mod endpoint;
mod error;
mod json;

pub use endpoint::Endpoint;
pub use error::Error;
pub use hermesd_proto::{MAX_FRAME_BYTES, VERSION, layout, v1};
pub use json::JsonStream;
use tonic::transport::Channel;

/// A connection. Clones share it, and a call after a broken connection makes a new one.
#[derive(Clone, Debug)]
pub struct Client {
    channel: Channel,
}

impl Client {
    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }
}

/// A generated service client with the daemon's size limit, such as `stub!(SessionsClient, client)`.
#[macro_export]
macro_rules! stub {
    ($service:ident, $client:expr) => {
        $service::new($client.channel()).max_decoding_message_size($crate::MAX_FRAME_BYTES)
    };
}

/// A fresh id that makes a write safe to send again.
pub fn request_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

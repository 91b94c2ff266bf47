//! Any RPC by name, with JSON for messages: fields in snake_case and always present, enums by name,
//! 64-bit integers as numbers and bytes in base64.

use std::sync::OnceLock;

use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions,
};
use serde_json::Value;
use tonic::{
    Request, Status, Streaming,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use crate::{Client, Error, MAX_FRAME_BYTES};

/// The replies of one call. Dropping it cancels the call.
pub struct JsonStream(Streaming<DynamicMessage>);

impl Client {
    /// Calls a method with one reply, such as `Sessions/ListSessions`.
    pub async fn call_json(&self, method: &str, request: Value) -> Result<Value, Error> {
        let mut replies = self.stream_json(method, request).await?;
        replies.next().await?.ok_or_else(|| Status::internal("the daemon sent no reply").into())
    }

    /// Calls a method with any number of replies.
    pub async fn stream_json(&self, method: &str, request: Value) -> Result<JsonStream, Error> {
        let method =
            find(method).ok_or_else(|| Error::invalid(format!("there is no method {method}")))?;
        let request =
            DynamicMessage::deserialize(method.input(), request).map_err(Error::invalid)?;
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name())
            .parse()
            .map_err(Error::invalid)?;
        let mut grpc =
            tonic::client::Grpc::new(self.channel()).max_decoding_message_size(MAX_FRAME_BYTES);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let replies =
            grpc.server_streaming(Request::new(request), path, Dynamic(method.output())).await?;
        Ok(JsonStream(replies.into_inner()))
    }
}

impl JsonStream {
    pub async fn next(&mut self) -> Result<Option<Value>, Error> {
        let options = SerializeOptions::new()
            .use_proto_field_name(true)
            .stringify_64_bit_integers(false)
            .skip_default_fields(false);
        let reply = self.0.message().await?;
        reply
            .map(|reply| reply.serialize_with_options(serde_json::value::Serializer, &options))
            .transpose()
            .map_err(Error::invalid)
    }
}

fn find(name: &str) -> Option<MethodDescriptor> {
    static POOL: OnceLock<Option<DescriptorPool>> = OnceLock::new();
    let pool =
        POOL.get_or_init(|| DescriptorPool::decode(hermesd_proto::DESCRIPTORS).ok()).as_ref()?;
    let (service, method) = name.split_once('/')?;
    pool.get_service_by_name(&format!("hermes.v1.{service}"))?
        .methods()
        .find(|candidate| candidate.name() == method)
}

/// A codec for replies of one type, known only at run time.
#[derive(Clone)]
struct Dynamic(MessageDescriptor);

impl Codec for Dynamic {
    type Encode = DynamicMessage;
    type Decode = DynamicMessage;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(
        &mut self,
        message: DynamicMessage,
        buffer: &mut EncodeBuf<'_>,
    ) -> Result<(), Status> {
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Dynamic {
    type Item = DynamicMessage;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<DynamicMessage>, Status> {
        DynamicMessage::decode(self.0.clone(), buffer)
            .map(Some)
            .map_err(|error| Status::internal(error.to_string()))
    }
}

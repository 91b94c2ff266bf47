//! The `Watch` service.

use std::sync::Arc;

use base::Result;
use base::watch::{Event, Feed, Op, Topic};
use hermesd_proto::v1 as pb;
use store::profiles::Profiles;
use tonic::{Request, Response, Status};

use super::common::{Convert, ConvertFrom};
use super::{Replies, ReplyStream, Rpc};

#[tonic::async_trait]
impl pb::watch_server::Watch for Rpc<Profiles> {
    type WatchChangesStream = ReplyStream<pb::WatchChangesResponse>;

    async fn watch_changes(
        &self,
        request: Request<pb::WatchChangesRequest>,
    ) -> Result<Response<Self::WatchChangesStream>, Status> {
        let mut request = request.into_inner();
        let typed = request.profile.clone();
        request.profile = self
            .blocking(move |profiles, _| Ok(profiles.get(&typed)?.name.clone()))
            .await?
            .into_inner();
        let (replies, stream) = self.channel();
        let feed = Arc::clone(&self.services.feed);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = replies.ended() => {}
                _ = follow(&feed, &request, &replies) => replies.ended().await,
            }
        });
        Ok(Response::new(stream))
    }
}

async fn follow(
    feed: &Feed,
    request: &pb::WatchChangesRequest,
    replies: &Replies<pb::WatchChangesResponse>,
) -> Result<()> {
    let mut revisions = feed.subscribe();
    let mut position = match &request.after {
        None => Some(feed.revision()),
        Some(after) => (after.epoch == feed.epoch()).then_some(after.revision),
    };
    let mut first = true;
    loop {
        let latest = *revisions.borrow_and_update();
        let events = position.and_then(|revision| feed.since(revision));
        let revision = events
            .as_ref()
            .and_then(|events| events.last().map(|event| event.revision).or(position))
            .unwrap_or(latest);
        let resync = events.is_none();
        let changes: Vec<_> = events
            .into_iter()
            .flatten()
            .filter(|event| is_wanted(request, event))
            .map(Convert::convert)
            .collect();
        if std::mem::take(&mut first) || resync || !changes.is_empty() {
            let position = Some(pb::Position { epoch: feed.epoch().to_owned(), revision });
            replies.send_async(pb::WatchChangesResponse { changes, position, resync }).await?;
        }
        position = Some(revision);
        revisions.changed().await.map_err(base::Error::internal)?;
    }
}

fn is_wanted(request: &pb::WatchChangesRequest, event: &Event) -> bool {
    let topic = event.change.topic;
    (event.profile.is_empty() || *event.profile == request.profile)
        && (request.topics.is_empty()
            || topic == Topic::Store
            || request.topics.contains(&wire_topic(topic).into()))
}

fn wire_topic(topic: Topic) -> pb::Topic {
    match topic {
        Topic::Session => pb::Topic::Session,
        Topic::Message => pb::Topic::Message,
        Topic::Job => pb::Topic::Job,
        Topic::Run => pb::Topic::Run,
        Topic::Lease => pb::Topic::Lease,
        Topic::Status => pb::Topic::Status,
        Topic::Finding => pb::Topic::Finding,
        Topic::Store => pb::Topic::Store,
    }
}

impl ConvertFrom<Event> for pb::Change {
    fn convert_from(Event { revision, profile, change, time }: Event) -> Self {
        let operation = match change.op {
            Op::Created => pb::Operation::Created,
            Op::Updated => pb::Operation::Updated,
            Op::Deleted => pb::Operation::Deleted,
        };
        Self {
            revision,
            profile: profile.to_string(),
            topic: wire_topic(change.topic).into(),
            operation: operation.into(),
            id: change.id,
            parent_id: change.parent_id,
            time,
        }
    }
}

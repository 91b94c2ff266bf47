//! Running a call's blocking work off the async runtime.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base::clients::Peer;
use base::{Cancel, Error, Reason, Result, Services, Task};
use hermesd_proto::v1 as pb;
use store::Who;
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tokio_util::sync::DropGuard;
use tonic::{Request, Response, Status};

use super::error::to_status;

/// Replies that a stream may have in hand before its producer waits.
const BUFFERED_REPLIES: usize = 2;

/// A producer gives up on a client that reads nothing for this long, since it may pin a snapshot.
const STALLED_CLIENT: Duration = Duration::from_secs(600);

/// Implements a service on the part, or parts, that it needs.
pub struct Rpc<P> {
    pub services: Arc<Services>,
    pub part: Arc<P>,
}

/// The sending end of a streamed reply.
pub struct Replies<T> {
    sender: mpsc::Sender<Result<T, Status>>,
    cancel: Cancel,
    runtime: tokio::runtime::Handle,
}

/// A streamed reply. Dropping it cancels the work behind it.
pub struct ReplyStream<T> {
    receiver: mpsc::Receiver<Result<T, Status>>,
    _cancel: DropGuard,
}

impl<P: Send + Sync + 'static> Rpc<P> {
    /// Runs `work` on a thread. Its token is cancelled if the client goes away.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<P>, &Cancel) -> Result<T> + Send + 'static,
    ) -> Result<Response<T>, Status> {
        let (part, cancel) = (self.accepting().map_err(to_status)?, Cancel::new());
        let _guard = cancel.clone().drop_guard();
        let done = self.services.calls.spawn_blocking(move || work(&part, &cancel)).await;
        Ok(Response::new(
            done.map_err(|_| Error::internal("the call panicked"))
                .map_err(to_status)?
                .map_err(to_status)?,
        ))
    }

    /// Runs `work` on a thread and streams what it sends; its error ends the stream. Its token is
    /// cancelled if the client goes away or the daemon stops.
    pub fn streaming<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<P>, &Cancel, &Replies<T>) -> Result<()> + Send + 'static,
    ) -> Result<Response<ReplyStream<T>>, Status> {
        let part = self.accepting().map_err(to_status)?;
        let (replies, stream) = self.channel();
        let (cancel, last) = (replies.cancel.clone(), replies.sender.clone());
        let task = self.services.calls.spawn_blocking(move || work(&part, &cancel, &replies));
        let shutdown = self.services.shutdown.clone();
        tokio::spawn(async move {
            if let Err(error) =
                task.await.unwrap_or_else(|_| Err(Error::internal("the call panicked")))
            {
                let stopped = error.reason == Reason::Cancelled && shutdown.is_cancelled();
                _ = last.send(Err(to_status(if stopped { stopping() } else { error }))).await;
            }
        });
        Ok(Response::new(stream))
    }

    /// [`Rpc::streaming`] for long work. `progress` makes a reply of each report of its task.
    pub fn task<T: Send + 'static>(
        &self,
        progress: impl Fn(pb::Progress) -> T + Send + 'static,
        work: impl FnOnce(&Arc<P>, &Task, &Replies<T>) -> Result<()> + Send + 'static,
    ) -> Result<Response<ReplyStream<T>>, Status> {
        self.streaming(move |part, cancel, replies| {
            // A report is dropped if the client is behind.
            let report = |step: &str, done, total| {
                let reply = progress(pb::Progress { step: step.to_owned(), done, total });
                _ = replies.sender.try_send(Ok(reply));
            };
            work(part, &Task::new(cancel, &report), replies)
        })
    }

    /// Both ends of a streamed reply, for a producer that is async.
    pub fn channel<T>(&self) -> (Replies<T>, ReplyStream<T>) {
        let (sender, receiver) = mpsc::channel(BUFFERED_REPLIES);
        let cancel = self.services.shutdown.child_token();
        let stream = ReplyStream { receiver, _cancel: cancel.clone().drop_guard() };
        (Replies { sender, cancel, runtime: self.services.runtime.clone() }, stream)
    }

    fn accepting(&self) -> Result<Arc<P>> {
        if self.services.shutdown.is_cancelled() {
            Err(stopping())
        } else {
            Ok(Arc::clone(&self.part))
        }
    }
}

fn stopping() -> Error {
    Error::new(Reason::Unavailable, "the daemon is stopping")
}

impl<T> Replies<T> {
    /// Blocks while the client is behind. Fails once the call is cancelled.
    pub fn send(&self, reply: T) -> Result<()> {
        self.runtime.block_on(async {
            let sending = tokio::time::timeout(STALLED_CLIENT, self.send_async(reply));
            let end = store::end_of_read().unwrap_or_default();
            let sent = end.run_until_cancelled(sending).await.ok_or_else(Error::cancelled)?;
            sent.unwrap_or_else(|_| {
                Err(Error::new(Reason::Cancelled, "the client stopped reading"))
            })
        })
    }

    pub async fn send_async(&self, reply: T) -> Result<()> {
        tokio::select! {
            biased;
            sent = self.sender.send(Ok(reply)) => sent.map_err(|_| Error::cancelled()),
            () = self.cancel.cancelled() => Err(Error::cancelled()),
        }
    }

    /// Resolves when the client has gone or the daemon stops; in the second case it tells the client.
    pub async fn ended(&self) {
        self.cancel.cancelled().await;
        _ = self.sender.try_send(Err(to_status(stopping())));
    }
}

impl<T> Stream for ReplyStream<T> {
    type Item = Result<T, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.receiver.poll_recv(context)
    }
}

/// The caller's pid, unless it is in a pid namespace that the daemon cannot see into.
pub fn peer_pid<T>(request: &Request<T>) -> Option<u32> {
    request.extensions().get::<Peer>()?.pid
}

pub fn who<T>(request: &Request<T>, what: &'static str) -> Who {
    Who::client(peer_pid(request), what)
}

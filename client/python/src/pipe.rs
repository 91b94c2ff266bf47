//! One call to the daemon, on a runtime and a socket of its own.
//!
//! The runtime has no threads: it runs on the caller's while that waits for a reply. So an idle
//! connection costs nothing, a reply needs no hand-over, and a fork leaves nothing half done.

use std::{
    io, mem, process,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hermesd_client::{Client, Endpoint, Error};
use tokio::{
    runtime::{self, Runtime},
    sync::{Notify, mpsc},
    task::{self, JoinHandle},
};

/// Enough turns of the scheduler for bytes to pass between the socket and the call, either way.
const TURNS: usize = 6;

pub struct Pipe<T> {
    driver: Mutex<Option<Driver<T>>>,
    closing: Notify,
    pid: u32,
}

struct Driver<T> {
    replies: mpsc::Receiver<Result<T, Error>>,
    call: JoinHandle<()>,
    runtime: Runtime,
}

pub enum Received<T> {
    Reply(T),
    Nothing,
    End,
}

/// The call's way to deliver its replies.
pub struct Outlet<T>(mpsc::Sender<Result<T, Error>>);

impl<T> Outlet<T> {
    pub async fn deliver(&self, reply: T) {
        _ = self.0.send(Ok(reply)).await;
    }
}

impl<T: Send + 'static> Pipe<T> {
    /// Nothing happens until the first [`Pipe::receive`].
    pub fn new<F>(
        endpoint: Endpoint,
        call: impl FnOnce(Client, Outlet<T>) -> F + Send + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = Result<(), Error>> + Send,
    {
        let runtime = runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
        let (sender, replies) = mpsc::channel(1);
        let call = runtime.spawn(async move {
            let outcome = match endpoint.connect().await {
                Ok(client) => call(client, Outlet(sender.clone())).await,
                // However it failed, nothing has been sent.
                Err(error) => Err(Error { reason: "UNREACHABLE".to_owned(), ..error }),
            };
            if let Err(error) = outcome {
                _ = sender.send(Err(error)).await;
            }
        });
        let driver = Mutex::new(Some(Driver { replies, call, runtime }));
        Ok(Self { driver, closing: Notify::new(), pid: process::id() })
    }
}

impl<T> Pipe<T> {
    /// A forked child shares the parent's socket and epoll set, and must not touch either.
    pub fn is_inherited(&self) -> bool {
        self.pid != process::id()
    }

    fn driver(&self) -> MutexGuard<'_, Option<Driver<T>>> {
        self.driver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn receive(&self, timeout: Option<Duration>) -> Result<Received<T>, Error> {
        if self.is_inherited() {
            return Ok(Received::End);
        }
        let Some(Driver { replies, runtime, .. }) = &mut *self.driver() else {
            return Ok(Received::End);
        };
        runtime.block_on(async {
            tokio::select! {
                biased;
                reply = replies.recv() => Ok(reply.transpose()?.map_or(Received::End, Received::Reply)),
                () = self.closing.notified() => Ok(Received::End),
                () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => Ok(Received::Nothing),
            }
        })
    }

    /// Sends and reads what it can without waiting. Returns whether the call is still under way.
    pub fn pump(&self) -> bool {
        if self.is_inherited() {
            return false;
        }
        // If another thread is waiting for a reply, that does the same.
        let Ok(driver) = self.driver.try_lock() else { return true };
        driver.as_ref().is_some_and(|driver| {
            turn(&driver.runtime);
            !driver.call.is_finished()
        })
    }

    /// Sends what is waiting and cancels the call. Also ends another thread's wait.
    pub fn close(&self) {
        if self.is_inherited() {
            return;
        }
        self.closing.notify_one();
        if let Some(driver) = self.driver().take() {
            turn(&driver.runtime);
            driver.call.abort();
            turn(&driver.runtime);
        }
    }
}

fn turn(runtime: &Runtime) {
    runtime.block_on(async {
        for _ in 0..TURNS {
            task::yield_now().await;
        }
    });
}

impl<T> Drop for Pipe<T> {
    fn drop(&mut self) {
        self.close();
        mem::forget(self.driver.get_mut().unwrap_or_else(PoisonError::into_inner).take());
    }
}

//! One `Sql` stream.

use std::{mem, path::PathBuf, time::Duration};

use hermesd_client::{
    stub,
    v1::{RunSqlRequest, RunSqlResponse, run_sql_request::Action, sql_client::SqlClient},
};
use pyo3::prelude::*;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::Status;

use crate::{
    pipe::{Pipe, Received},
    raise,
    wire::{Reply, Request},
};

/// One request, and a message for each cursor that can be open.
const UNSENT: usize = 128;

#[pyclass(frozen, module = "hermesd._native")]
pub struct Link {
    pipe: Pipe<RunSqlResponse>,
    requests: mpsc::Sender<RunSqlRequest>,
}

#[pymethods]
impl Link {
    #[new]
    fn new(root: PathBuf) -> PyResult<Self> {
        let (requests, unsent) = mpsc::channel(UNSENT);
        let pipe = Pipe::new(crate::endpoint(Some(&root))?, |client, outlet| async move {
            let unsent = ReceiverStream::new(unsent)
                .take_while(|request: &RunSqlRequest| request.action.is_some());
            let mut responses = stub!(SqlClient, client).run_sql(unsent).await?.into_inner();
            while let Some(response) = responses.message().await? {
                outlet.deliver(response).await;
            }
            Ok(())
        })?;
        Ok(Self { pipe, requests })
    }

    fn send(
        &self,
        py: Python<'_>,
        request: &Request,
        sequence: u64,
        flags: (bool, bool, bool),
        seconds: f64,
    ) -> PyResult<Option<Reply>> {
        let (impatient, trace, deletes_on_request) = flags;
        let request = RunSqlRequest {
            sequence,
            impatient,
            trace,
            deletes_on_request,
            ..message(request.action.clone())
        };
        // If the call has ended, the reason is waiting to be received.
        if let Err(mpsc::error::TrySendError::Full(_)) = self.requests.try_send(request) {
            return Err(lost());
        }
        self.receive(py, seconds)
    }

    fn receive(&self, py: Python<'_>, seconds: f64) -> PyResult<Option<Reply>> {
        match py
            .detach(|| self.pipe.receive(Duration::try_from_secs_f64(seconds).ok()))
            .map_err(raise)?
        {
            Received::Reply(response) => Reply::new(py, response).map(Some),
            Received::Nothing => Ok(None),
            Received::End => Err(lost()),
        }
    }

    fn interrupt(&self, sequence: u64) {
        self.post(Action::Interrupt(sequence));
    }

    fn close_cursor(&self, cursor: u64) {
        self.post(Action::CloseCursor(cursor));
    }

    fn is_alive(&self) -> bool {
        self.pipe.pump()
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.end());
    }
}

impl Link {
    /// Closing the socket would not tell the daemon while a forked child has it open too.
    fn end(&self) {
        if !self.pipe.is_inherited() {
            _ = self.requests.try_send(RunSqlRequest::default());
            self.pipe.close();
        }
    }

    fn post(&self, action: Action) {
        if !self.pipe.is_inherited() && self.requests.try_send(message(action)).is_ok() {
            self.pipe.pump();
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.end();
        // Dropping the last sender would wake the parent's runtime.
        if self.pipe.is_inherited() {
            mem::forget(self.requests.clone());
        }
    }
}

fn message(action: Action) -> RunSqlRequest {
    RunSqlRequest { action: Some(action), ..RunSqlRequest::default() }
}

fn lost() -> PyErr {
    raise(Status::unavailable("the stream has ended").into())
}

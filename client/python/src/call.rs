//! Any RPC, by name and in JSON.

use std::{path::PathBuf, time::Duration};

use pyo3::{
    exceptions::{PyStopIteration, PyValueError},
    prelude::*,
};

use crate::{
    pipe::{Pipe, Received},
    raise,
};

#[pyclass(frozen, module = "hermesd._native")]
pub struct Call(Pipe<String>);

#[pymethods]
impl Call {
    #[new]
    fn new(
        home: Option<PathBuf>,
        method: String,
        request: &str,
        may_start: bool,
    ) -> PyResult<Self> {
        let request = serde_json::from_str(request)
            .map_err(|error| PyValueError::new_err(error.to_string()))?;
        let endpoint = crate::endpoint(home.as_deref())?;
        let endpoint = if may_start { endpoint } else { endpoint.without_starting() };
        let pipe = Pipe::new(endpoint, move |client, outlet| async move {
            let mut replies = client.stream_json(&method, request).await?;
            while let Some(reply) = replies.next().await? {
                outlet.deliver(reply.to_string()).await;
            }
            Ok(())
        });
        Ok(Self(pipe?))
    }

    fn receive(&self, py: Python<'_>, seconds: Option<f64>) -> PyResult<Option<String>> {
        let timeout =
            seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
        match py.detach(|| self.0.receive(timeout)).map_err(raise)? {
            Received::Reply(reply) => Ok(Some(reply)),
            Received::Nothing => Ok(None),
            Received::End => Err(PyStopIteration::new_err(())),
        }
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.0.close());
    }
}

//! Converts between Python objects and the messages of the `Sql` stream.

use hermesd_client::{
    MAX_FRAME_BYTES,
    v1::{self as pb, run_sql_request::Action, sql_value::Value},
};
use prost::Message;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBool, PyByteArray, PyBytes, PyFloat, PyInt, PyList, PyString, PyTuple},
};

/// No further parameter set joins a request of this size.
const BATCH_BYTES: usize = 4 << 20;

/// Leaves room for the fields around the action.
const MAX_ACTION_BYTES: usize = MAX_FRAME_BYTES - 1024;

pyo3::import_exception!(sqlite3, DataError);

type Step<'py> = (String, Bound<'py, PyAny>, Option<Vec<Bound<'py, PyAny>>>);
type Resume = (bool, u64, Vec<(String, String)>, i64, i64);

#[pyclass(frozen, module = "hermesd._native")]
pub struct Request {
    pub action: Action,
    #[pyo3(get)]
    sets: usize,
}

#[pymethods]
impl Request {
    #[getter]
    fn sql(&self) -> Option<&str> {
        if let Action::Execute(execute) = &self.action { Some(&execute.sql) } else { None }
    }

    #[staticmethod]
    fn open(
        path: &[u8],
        busy_timeout: f64,
        receipt_id: String,
        resume: Option<Resume>,
        is_board: bool,
    ) -> PyResult<Self> {
        let resume = resume.map(
            |(in_transaction, unanswered, settings, last_insert_rowid, total_changes)| {
                let settings =
                    settings.into_iter().map(|(name, sql)| pb::SqlSetting { name, sql }).collect();
                pb::SqlResume {
                    in_transaction,
                    settings,
                    last_insert_rowid,
                    total_changes,
                    unanswered,
                }
            },
        );
        let busy_timeout_ms = (busy_timeout * 1000.0) as u32;
        let open = pb::SqlOpen {
            path: path.to_vec(),
            busy_timeout_ms,
            receipt_id,
            resume,
            is_board,
            ..Default::default()
        };
        Self::new(Action::Open(open), 0)
    }

    #[staticmethod]
    #[pyo3(signature = (sql, sets, begin = String::new(), many = false))]
    fn execute(sql: String, sets: &Bound<'_, PyAny>, begin: String, many: bool) -> PyResult<Self> {
        let (mut parameter_sets, mut size) = (Vec::new(), 0);
        for set in sets.try_iter()? {
            let Some(row) = plain_row(&set?) else { break };
            size += row.encoded_len();
            if size > BATCH_BYTES && !parameter_sets.is_empty() {
                break;
            }
            parameter_sets.push(row);
        }
        let count = parameter_sets.len();
        Self::new(Action::Execute(pb::SqlExecute { sql, parameter_sets, begin, many }), count)
    }

    /// None if a value is not plain.
    #[staticmethod]
    fn batch(steps: Vec<Step<'_>>) -> PyResult<Option<Self>> {
        let step = |(sql, parameters, expected): Step<'_>| {
            let expected = match expected {
                Some(rows) => {
                    Some(pb::SqlRows { rows: rows.iter().map(plain_row).collect::<Option<_>>()? })
                }
                None => None,
            };
            Some(pb::SqlStep { sql, parameters: Some(plain_row(&parameters)?), expected })
        };
        let steps = steps.into_iter().map(step).collect::<Option<_>>();
        steps.map(|steps| Self::new(Action::Batch(pb::SqlBatch { steps }), 0)).transpose()
    }

    #[staticmethod]
    fn script(sql: String) -> PyResult<Self> {
        Self::new(Action::Script(sql), 0)
    }

    #[staticmethod]
    fn fetch(cursor: u64) -> PyResult<Self> {
        Self::new(Action::Fetch(cursor), 0)
    }
}

impl Request {
    fn new(action: Action, sets: usize) -> PyResult<Self> {
        if action.encoded_len() > MAX_ACTION_BYTES {
            let text = format!(
                "string or blob too big: hermesd takes at most {} MiB at once",
                MAX_FRAME_BYTES >> 20
            );
            return Err(DataError::new_err(text));
        }
        Ok(Self { action, sets })
    }
}

/// `None` for whatever needs an adapter or deserves an error. The `sqlite3` module sees to both.
fn plain_row(set: &Bound<'_, PyAny>) -> Option<pb::SqlRow> {
    let values = match set.cast_exact::<PyTuple>() {
        Ok(tuple) => tuple.iter().map(plain_value).collect::<Option<_>>(),
        Err(_) => set.cast_exact::<PyList>().ok()?.iter().map(plain_value).collect(),
    };
    Some(pb::SqlRow { values: values? })
}

fn plain_value(object: Bound<'_, PyAny>) -> Option<pb::SqlValue> {
    let value = if object.is_none() {
        None
    } else if let Ok(text) = object.cast_exact::<PyString>() {
        Some(Value::Text(text.to_cow().ok()?.into_owned().into_bytes()))
    } else if object.is_exact_instance_of::<PyInt>() || object.is_exact_instance_of::<PyBool>() {
        Some(Value::Integer(object.extract().ok()?))
    } else if let Ok(number) = object.cast_exact::<PyFloat>() {
        Some(Value::Real(number.value()))
    } else {
        Some(Value::Blob(object.cast_exact::<PyBytes>().ok()?.as_bytes().to_vec()))
    };
    Some(pb::SqlValue { value })
}

#[pyclass(frozen, get_all, module = "hermesd._native")]
pub struct Reply {
    error: Option<(i32, String)>,
    misuse: i32,
    columns: Py<PyTuple>,
    declared_types: Vec<String>,
    rows: Py<PyList>,
    undecoded_text: bool,
    cursor: u64,
    changes: i64,
    last_insert_rowid: i64,
    total_changes: i64,
    in_transaction: bool,
    holds_write_slot: bool,
    parameter_names: Vec<String>,
    settings: Vec<(String, String)>,
    trace: Vec<String>,
    declined: bool,
    rows_afterwards: Py<PyList>,
    takes_batches: bool,
}

impl Reply {
    pub fn new(py: Python<'_>, response: pb::RunSqlResponse) -> PyResult<Self> {
        let mut undecoded_text = false;
        let mut object = |value: pb::SqlValue| match value.value {
            None => Ok(py.None().into_bound(py)),
            Some(Value::Integer(number)) => number.into_bound_py_any(py),
            Some(Value::Real(number)) => number.into_bound_py_any(py),
            Some(Value::Blob(bytes)) => Ok(PyBytes::new(py, &bytes).into_any()),
            Some(Value::Text(bytes)) => {
                Ok(PyString::from_bytes(py, &bytes).map(Bound::into_any).unwrap_or_else(|_| {
                    undecoded_text = true;
                    PyByteArray::new(py, &bytes).into_any()
                }))
            }
        };
        let mut list = |rows: Vec<pb::SqlRow>| {
            let list = PyList::empty(py);
            for row in rows {
                list.append(PyTuple::new(
                    py,
                    row.values.into_iter().map(&mut object).collect::<PyResult<Vec<_>>>()?,
                )?)?;
            }
            PyResult::Ok(list)
        };
        let rows = list(response.rows)?;
        let afterwards = response.rows_afterwards.into_iter().map(|each| list(each.rows));
        let rows_afterwards = PyList::new(py, afterwards.collect::<PyResult<Vec<_>>>()?)?.unbind();
        Ok(Self {
            misuse: response.error.as_ref().map_or(0, |error| error.misuse),
            error: response.error.map(|error| (error.code, error.message)),
            columns: PyTuple::new(py, response.columns.iter().map(|column| &column.name))?.unbind(),
            declared_types: response
                .columns
                .into_iter()
                .map(|column| column.declared_type)
                .collect(),
            rows: rows.unbind(),
            undecoded_text,
            cursor: response.cursor,
            changes: response.changes,
            last_insert_rowid: response.last_insert_rowid,
            total_changes: response.total_changes,
            in_transaction: response.in_transaction,
            holds_write_slot: response.holds_write_slot,
            parameter_names: response.parameter_names,
            settings: response
                .settings
                .into_iter()
                .map(|setting| (setting.name, setting.sql))
                .collect(),
            trace: response.trace,
            declined: response.declined,
            rows_afterwards,
            takes_batches: response.takes_batches,
        })
    }
}

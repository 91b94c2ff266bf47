//! `hermesctl sql`.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context as _, Result};
use hermesd_client::{
    stub,
    v1::{self, run_sql_request::Action, sql_client::SqlClient, sql_value::Value},
};
use serde_json::{Map, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::{
    context::Context,
    exit,
    output::{self, Table, say},
};

const SQLITE_BUSY: i32 = 5;
const SQLITE_READONLY: i32 = 8;
const SCHEMA: &str = "SELECT sql FROM sqlite_master WHERE sql NOT NULL";

#[derive(clap::Args)]
pub struct Args {
    /// One statement, `.tables` or `.schema`; with --write also several. Read from standard input if left out
    #[arg(allow_hyphen_values = true)]
    sql: Option<String>,
    /// Text to bind to the next `?`
    #[arg(long = "param", value_name = "TEXT", allow_hyphen_values = true)]
    parameters: Vec<String>,
    /// Allow changes
    #[arg(long)]
    write: bool,
    /// state, cron, shared, board, board:NAME, deliveries, notepad or memory; or its path
    #[arg(long, default_value = "state", value_parser = super::db::database)]
    database: String,
}

struct Connection {
    requests: mpsc::Sender<v1::RunSqlRequest>,
    responses: Streaming<v1::RunSqlResponse>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let sql = statement(args.sql.as_deref())?;
    let mut connection = Connection::open(&args, context).await?;
    let values = args
        .parameters
        .iter()
        .map(|text| v1::SqlValue { value: Some(Value::Text(text.clone().into())) });
    let parameter_sets = vec![v1::SqlRow { values: values.collect() }];
    let execute = v1::SqlExecute { sql: sql.clone(), parameter_sets, ..Default::default() };
    let mut response = connection.ask(Action::Execute(execute)).await?;

    let several = response
        .error
        .as_ref()
        .is_some_and(|error| error.misuse() == v1::SqlMisuse::SeveralStatements);
    if several && args.write && args.parameters.is_empty() {
        response = connection.ask(Action::Script(sql.clone())).await?;
    }
    if response.rows.is_empty() {
        check(&response, &args)?;
    }
    if response.in_transaction {
        return Err(exit::failed(
            "the transaction was left open, and is rolled back",
            "End it with COMMIT.",
        ));
    }
    if response.columns.is_empty() {
        if context.json {
            return output::json(&json!({ "changes": response.changes }));
        }
        say!("{} {} changed", response.changes, if response.changes == 1 { "row" } else { "rows" });
        return Ok(());
    }

    let for_spreadsheet = !io::stdout().is_terminal() && sql != SCHEMA;
    let mut printer = Printer::new(&response.columns, context.json, for_spreadsheet);
    loop {
        printer.print(&response.rows)?;
        if response.cursor == 0 {
            check(&response, &args)?;
            return printer.finish();
        }
        response = connection.ask(Action::Fetch(response.cursor)).await?;
    }
}

fn statement(given: Option<&str>) -> Result<String> {
    let example = "Try `hermesctl sql 'SELECT count(*) FROM sessions'`.";
    let text = match given {
        // Hyphens are allowed for the sake of a leading comment, not of a mistyped option.
        Some(option) if option.len() > 1 && option.starts_with('-') && !option.contains('\n') => {
            return Err(exit::usage(
                format!("unexpected argument '{option}'"),
                "See `hermesctl sql --help`.",
            ));
        }
        Some(sql) if sql != "-" => sql.to_owned(),
        None if io::stdin().is_terminal() => String::new(),
        _ => io::read_to_string(io::stdin()).context("cannot read the SQL from standard input")?,
    };
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(exit::usage("there is no statement to run", example)),
        ".tables" => {
            Ok("SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
                .to_owned())
        }
        ".schema" => Ok(SCHEMA.to_owned()),
        command if command.starts_with('.') => Err(exit::usage(
            "of the sqlite3 shell's commands, only .tables and .schema work here",
            example,
        )),
        sql => Ok(sql.to_owned()),
    }
}

fn check(response: &v1::RunSqlResponse, args: &Args) -> Result<()> {
    let Some(error) = &response.error else { return Ok(()) };
    let remedy = match error.misuse() {
        v1::SqlMisuse::SeveralStatements => {
            "Run them one by one, or with --write and no --param as a script."
        }
        v1::SqlMisuse::ParameterCount => "Give one --param for each.",
        _ if error.code == SQLITE_READONLY && !args.write => "Pass --write to allow changes.",
        _ if error.code == SQLITE_BUSY => "Run it again.",
        _ => "Correct the statement; `hermesctl sql .schema` shows the tables.",
    };
    Err(exit::failed(&error.message, remedy))
}

impl Connection {
    async fn open(args: &Args, context: &Context) -> Result<Self> {
        let (requests, unsent) = mpsc::channel(1);
        let client = context.connect().await?;
        let responses =
            stub!(SqlClient, client).run_sql(ReceiverStream::new(unsent)).await?.into_inner();
        // A daemon that does not know `name` must not take this for `state.db`.
        let database = match args.database.as_str() {
            "state" => v1::SqlDatabase::State.into(),
            "cron" => v1::SqlDatabase::CronLedger.into(),
            "shared" => v1::SqlDatabase::SharedState.into(),
            _ => v1::SqlDatabase::Named.into(),
        };
        let (name, read_only) = (args.database.clone(), !args.write);
        let open = v1::SqlOpen { database, name, read_only, ..Default::default() };
        let mut connection = Self { requests, responses };
        connection.send(Action::Open(open), context.profile.clone()).await?;
        Ok(connection)
    }

    async fn ask(&mut self, action: Action) -> Result<v1::RunSqlResponse> {
        self.send(action, String::new()).await
    }

    async fn send(&mut self, action: Action, profile: String) -> Result<v1::RunSqlResponse> {
        // If the stream has ended, the response says why.
        _ = self
            .requests
            .send(v1::RunSqlRequest {
                profile,
                sequence: 1,
                action: Some(action),
                ..Default::default()
            })
            .await;
        Ok(self
            .responses
            .message()
            .await?
            .ok_or_else(|| Status::unavailable("the stream has ended"))?)
    }
}

/// Prints a batch at a time, so that a result of any size fits in memory.
struct Printer {
    names: Vec<String>,
    json: bool,
    /// Whether the lines may end up in a spreadsheet.
    for_spreadsheet: bool,
    started: bool,
}

impl Printer {
    fn new(columns: &[v1::SqlColumn], json: bool, for_spreadsheet: bool) -> Self {
        let mut names = Vec::new();
        for column in columns {
            // A JSON object has room for one value a name.
            let numbered = (1..).map(|number| format!("{}:{number}", column.name));
            names.extend(
                [column.name.clone()]
                    .into_iter()
                    .chain(numbered)
                    .find(|name| !json || !names.contains(name)),
            );
        }
        Self { names, json, for_spreadsheet, started: false }
    }

    fn print(&mut self, rows: &[v1::SqlRow]) -> Result<()> {
        let mut out = BufWriter::new(io::stdout());
        if self.json {
            for row in rows {
                let object: Map<_, _> =
                    self.names.iter().cloned().zip(row.values.iter().map(as_json)).collect();
                let object = output::plain_json(&json!(object).to_string());
                write!(out, "{}\n  {object}", if self.started { "," } else { "[" })?;
                self.started = true;
            }
            return Ok(out.flush()?);
        }
        if self.started && rows.is_empty() {
            return Ok(());
        }
        let cells = rows.iter().map(|row| row.values.iter().map(as_text).collect::<Vec<_>>());
        if io::stdout().is_terminal() && self.names.len() > 1 {
            let mut table = Table::new(&self.names);
            cells.for_each(|row| table.row(row));
            table.print()?;
        } else {
            // One column can keep its line breaks without being mistaken for another.
            let safe = if self.names.len() == 1 { output::plain_lines } else { output::plain };
            for row in (!self.started).then(|| self.names.clone()).into_iter().chain(cells) {
                let line = row.iter().map(|cell| safe(cell)).collect::<Vec<_>>().join("\t");
                writeln!(
                    out,
                    "{}",
                    if self.for_spreadsheet { without_formulas(&line) } else { line }
                )?;
            }
        }
        self.started = true;
        Ok(out.flush()?)
    }

    fn finish(self) -> Result<()> {
        if self.json {
            say!("{}]", if self.started { "\n" } else { "[" });
        }
        Ok(())
    }
}

/// Puts `'` before each cell that a spreadsheet would take for a formula. A number stays one.
fn without_formulas(lines: &str) -> String {
    let guarded = lines.split_inclusive(['\t', '\n']).flat_map(|cell| {
        // A spreadsheet may drop spaces and quotes before it looks.
        let bare = cell.trim_matches(|c: char| c.is_whitespace() || c == '"');
        let is_formula = bare.starts_with(['=', '+', '-', '@']) && bare.parse::<f64>().is_err();
        [if is_formula { "'" } else { "" }, cell]
    });
    guarded.collect()
}

fn as_text(value: &v1::SqlValue) -> String {
    match &value.value {
        None => "NULL".to_owned(),
        Some(Value::Integer(number)) => number.to_string(),
        Some(Value::Real(number)) => format!("{number:?}"),
        Some(Value::Text(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        Some(Value::Blob(bytes)) => format!("x'{}'", hex::encode(bytes)),
    }
}

fn as_json(value: &v1::SqlValue) -> serde_json::Value {
    match &value.value {
        None => json!(null),
        Some(Value::Integer(number)) => json!(number),
        Some(Value::Real(number)) if number.is_finite() => json!(number),
        Some(Value::Blob(bytes)) => json!({ "hex": hex::encode(bytes) }),
        Some(Value::Real(_) | Value::Text(_)) => json!(as_text(value)),
    }
}

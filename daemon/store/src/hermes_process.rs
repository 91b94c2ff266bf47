//! A process that holds a database and is known to be Hermes.

use std::path::PathBuf;

use base::sys;
use layout::invocation::{Invocation, is_hermes};
use layout::launcher::is_python;

pub struct HermesProcess {
    pub pid: u32,
    /// For messages; it holds no prompt.
    pub command: String,
    /// Its interpreter, if it was started by a path. The program that runs is no substitute: it is
    /// what a virtual environment's link leads to, outside that environment.
    pub python: Option<PathBuf>,
    started: u64,
    arguments: Vec<String>,
}

impl HermesProcess {
    pub fn of(holder: &sys::Holder) -> Option<Self> {
        let pid = holder.pid?;
        let started = sys::process::start(pid)?.ticks;
        let Invocation { arguments, folder, .. } =
            sys::process::invocation(pid).filter(is_hermes)?;
        let python =
            arguments.first().filter(|name| name.contains('/')).map(|name| folder.join(name));
        let python = python.filter(|python| python.is_absolute() && is_python(python));
        Some(Self { pid, command: holder.command.clone(), python, started, arguments })
    }

    /// A child of Hermes looks like Hermes, and has its files open, until it starts its own program.
    pub fn is_running(&self) -> bool {
        sys::process::start(self.pid).is_some_and(|start| start.ticks == self.started)
            && sys::process::invocation(self.pid).is_some_and(|now| now.arguments == self.arguments)
    }
}

//! The `cjk_unicode61` tokenizer.

use rusqlite::Connection;

use crate::Result;

pub fn register(_conn: &Connection) -> Result<()> {
    Ok(())
}

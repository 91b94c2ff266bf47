//! Borderless tables that fit the terminal.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{Style, fit, paint, plain};

const GAP: &str = "  ";

/// A column is not cut below this while another can still give way.
const COMFORTABLE: usize = 12;

#[derive(Default)]
pub struct Table {
    /// The first is the header.
    rows: Vec<Vec<String>>,
    right_aligned: Vec<usize>,
    whole: Vec<usize>,
}

impl Table {
    pub fn new<S: AsRef<str>>(header: impl IntoIterator<Item = S>) -> Self {
        let mut table = Self::default();
        table.row(header);
        table
    }

    /// Aligns these columns to the right.
    pub fn numbers(self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { right_aligned: columns.into_iter().collect(), ..self }
    }

    /// Never cuts these columns, because people copy them.
    pub fn whole(self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { whole: columns.into_iter().collect(), ..self }
    }

    /// Cells are passed through `plain`.
    pub fn row<S: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = S>) {
        self.rows.push(cells.into_iter().map(|cell| plain(cell.as_ref())).collect());
    }

    pub fn print(&self) -> io::Result<()> {
        let mut lines = self.lines(super::width());
        if let Some(header) = lines.first_mut() {
            *header = paint(header, Style::Bold);
        }
        io::stdout().write_all((lines.join("\n") + "\n").as_bytes())
    }

    fn lines(&self, limit: Option<usize>) -> Vec<String> {
        let widths = self.widths(limit);
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                let cell = fit(cell, width);
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if self.right_aligned.contains(&column) { padding + &cell } else { cell + &padding }
            });
            cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
        };
        self.rows.iter().map(line).collect()
    }

    /// Takes from the widest column that may be cut until the table fits.
    fn widths(&self, limit: Option<usize>) -> Vec<usize> {
        let columns = self.rows.first().map_or(0, Vec::len);
        let widest = |column| {
            self.rows
                .iter()
                .filter_map(|row: &Vec<String>| row.get(column))
                .map(|cell: &String| cell.width())
                .max()
        };
        let mut widths: Vec<usize> = (0..columns)
            .map(|column| widest(column).unwrap_or(0).min(limit.unwrap_or(usize::MAX)))
            .collect();
        let Some(room) =
            limit.map(|limit| limit.saturating_sub(GAP.len() * columns.saturating_sub(1)))
        else {
            return widths;
        };
        while widths.iter().sum::<usize>() > room {
            let cuttable = widths.iter_mut().enumerate().filter(|(column, width)| {
                !self.whole.contains(column)
                    && **width > 1
                    && (!self.right_aligned.contains(column) || **width > COMFORTABLE)
            });
            match cuttable.max_by_key(|(_, width)| **width) {
                Some((_, width)) => *width -= 1,
                None => break,
            }
        }
        widths
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fits_the_width_and_aligns_wide_text() {
        let mut table = Table::new(["Title", "N", "ID"]).numbers([1]).whole([2]);
        table.row(["数据库连接池的问题", "12", "20260101_abc"]);
        table.row(["short", "3", "x"]);
        assert_eq!(
            table.lines(Some(28)),
            ["Title        N  ID", "数据库连…   12  20260101_abc", "short        3  x"]
        );
    }
}

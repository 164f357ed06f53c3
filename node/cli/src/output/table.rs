//! Aligned columns of text that may have come from anyone.

use std::fmt::{self, Display};

use console::measure_text_width;
use protocol::text::printable;

/// Rows of `N` cells, each made printable. A column that is empty in every row is left out.
#[derive(Debug)]
pub struct Table<const N: usize> {
    headings: Option<[String; N]>,
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Self {
        Self { headings: Some(headings.map(String::from)), rows: Vec::new() }
    }

    /// A table with no headings.
    pub fn plain() -> Self {
        Self { headings: None, rows: Vec::new() }
    }

    pub fn row(&mut self, cells: [impl Display; N]) -> &mut Self {
        self.rows.push(cells.map(|cell| printable(&cell.to_string())));
        self
    }
}

impl<const N: usize> Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = || self.headings.iter().chain(&self.rows);
        let used = (0..N).filter(|&column| self.rows.iter().any(|row| !row[column].is_empty()));
        let width = |column: usize| rows().map(|row| measure_text_width(&row[column])).max();
        let columns: Vec<_> = used.filter_map(|column| Some((column, width(column)?))).collect();
        for row in rows() {
            let mut line = String::new();
            for &(column, width) in &columns {
                line += &row[column];
                line += &" ".repeat(width - measure_text_width(&row[column]) + 2);
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_escapes_are_spelt_out() {
        let mut table = Table::new(["NAME", "TAG", "N"]);
        table.row(["日本語", "", "1"]).row(["\u{1b}c", "", "22"]);
        assert_eq!(table.to_string(), "NAME     N\n日本語   1\n\\u{1b}c  22\n");
    }
}

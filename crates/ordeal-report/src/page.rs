//! Lines, labels and columns.

use std::fmt::Display;

use anstyle::AnsiColor;
use ordeal_core::Table;
use ordeal_core::text::inert;
use textwrap::{Options, WordSplitter};

const WIDTH: usize = 100;
const LABEL_WIDTH: usize = 10;
/// What is left for the text of a field.
pub(crate) const FIELD_WIDTH: usize = WIDTH - LABEL_WIDTH - 3;

/// Text that is built line by line.
#[derive(Default)]
pub(crate) struct Page(String);

impl Page {
    pub(crate) fn line(&mut self, indent: usize, text: impl Display) {
        for line in text.to_string().lines() {
            self.0.push_str(format!("{:indent$}{}", "", inert(line)).trim_end());
            self.0.push('\n');
        }
    }

    /// Starts a new paragraph with this line.
    pub(crate) fn heading(&mut self, text: impl Display) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.line(0, text);
    }

    /// Lines under one label. Without lines there is no label.
    pub(crate) fn field(&mut self, label: &str, lines: impl IntoIterator<Item = impl Display>) {
        for (index, line) in lines.into_iter().enumerate() {
            let line = line.to_string().replace('\n', " ");
            let label = format!("  {:LABEL_WIDTH$} ", if index == 0 { label } else { "" });
            self.wrap(&label, &" ".repeat(WIDTH - FIELD_WIDTH + 2), &line);
        }
    }

    /// A sentence on as many lines as it needs.
    pub(crate) fn sentence(&mut self, text: &str) {
        self.wrap("  ", "  ", text);
    }

    /// A long word stays whole, since it may be a path or an id to copy.
    fn wrap(&mut self, first_indent: &str, indent: &str, text: &str) {
        let options = Options::new(WIDTH).break_words(false).word_splitter(WordSplitter::NoHyphenation);
        let text = inert(text);
        let lines = textwrap::wrap(&text, options.initial_indent(first_indent).subsequent_indent(indent));
        lines.iter().for_each(|line| self.line(0, line));
    }

    pub(crate) fn columns(&mut self, indent: usize, rows: &[Vec<String>]) {
        aligned(rows).into_iter().for_each(|line| self.line(indent, line));
    }

    pub(crate) fn finish(self) -> String {
        self.0
    }
}

/// The rows with each column padded to its widest cell.
pub(crate) fn aligned(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    // A formatter cannot pad without limit, and nobody reads a wider column.
    let widths: Vec<usize> = (0..).map_while(width).map(|width| width.min(200)).collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| format!("{:width$}", cell.replace('\n', " ")));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// "1 row", "2 rows".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The rows of a query in columns, under their names.
pub fn table(table: &Table) -> String {
    let rows = table.rows.iter().map(|row| row.iter().map(ToString::to_string).collect());
    let mut page = Page::default();
    page.columns(0, &[table.columns.clone()].into_iter().chain(rows).collect::<Vec<_>>());
    page.line(0, format!("({})", counted(table.rows.len(), "row")));
    page.finish()
}

/// A report for a terminal with its verdicts in colour. The words say the same without it.
pub fn highlighted(report: &str) -> String {
    let style = |word: &str| match word {
        "PASS" => Some(AnsiColor::Green),
        "FAIL" | "FINDING" | "SURVIVED" | "BROKE" => Some(AnsiColor::Red),
        "INCONCLUSIVE" | "UNCONFIRMED" | "ACCEPTED" | "NOT" | "EXERCISED" => Some(AnsiColor::Yellow),
        _ => None,
    };
    let paint = |piece: &str| {
        let word = piece.trim_end_matches([' ', ':', '\n']);
        match style(word).map(|colour| colour.on_default().bold()) {
            Some(style) => format!("{style}{word}{style:#}{}", &piece[word.len()..]),
            None => piece.to_owned(),
        }
    };
    report.split_inclusive([' ', '\n']).map(paint).collect()
}

//! promptfoo's CSV: a column for each variable, and `__expected` columns of assertions.

use anyhow::{Context, Result, bail};
use csv::ReaderBuilder;

use super::{
    assertions::in_cell,
    promptfoo::{Expectation, Test, other},
    reading::Reading,
};

const EXPECTED: &str = "__expected";

struct Row {
    line: usize,
    /// Without empty ones at the end.
    cells: Vec<String>,
    /// The same cells, with the space around them.
    untrimmed: csv::StringRecord,
    /// A quote was opened and not closed, so it has swallowed the lines after it.
    runs_on: bool,
}

pub fn read(text: &str, prompt: Option<&str>) -> Result<Reading> {
    // The delimiter is the one that sets `__expected` apart as a column's name.
    let is_header = |row: &Row| {
        let named = |cell: &String| {
            let number = cell.to_lowercase().strip_prefix(EXPECTED).map(str::to_owned);
            number.is_some_and(|number| number.chars().all(|c| c.is_alphanumeric() || c == '_'))
        };
        row.cells.iter().any(named)
    };
    let headers = b",;\t|"
        .iter()
        .filter_map(|&delimiter| Some((delimiter, rows(text, delimiter).find(is_header)?)));
    let (delimiter, header) = headers
        .min_by_key(|(_, header)| (header.line, std::cmp::Reverse(header.cells.len())))
        .with_context(|| {
            format!("no column is called `{EXPECTED}`, so nothing would be checked")
        })?;
    for (at, name) in header.cells.iter().enumerate() {
        if !name.is_empty() && !name.starts_with(EXPECTED) && header.cells[..at].contains(name) {
            bail!("line {}: two columns are called {name:?}", header.line);
        }
    }
    let mut reading = Reading::default();
    for row in rows(text, delimiter).filter(|row| !row.cells.is_empty() && row.line != header.line)
    {
        let unnamed = |(at, cell): (usize, &String)| {
            !cell.is_empty() && header.cells.get(at).is_none_or(String::is_empty)
        };
        if row.line < header.line {
            reading.note(row.line, "is above the header, and is not a test");
        } else if row.cells == header.cells {
            reading.note(row.line, "repeats the header");
        } else if row.runs_on {
            reading.problem(row.line, "a quote is not closed");
        } else if row.cells.iter().enumerate().any(unnamed) {
            let delimiter = char::from(delimiter);
            reading.problem(row.line, format!(
                "a cell is in no named column. Name the column, or put a value that holds {delimiter:?} in double quotes, with no space before them"
            ));
        } else {
            test(&mut reading, &header.cells, &row, prompt.is_some()).add_to(&mut reading, prompt);
        }
    }
    reading.finish()
}

fn test(reading: &mut Reading, names: &[String], row: &Row, prompted: bool) -> Test {
    let (line, mut metric) = (row.line, None);
    let mut test = Test { line, ..Test::default() };
    let cells = row.cells.iter().cloned().chain(std::iter::repeat(String::new()));
    for (at, (name, cell)) in names.iter().zip(cells).enumerate() {
        let lower = name.to_lowercase();
        match lower.strip_prefix("__") {
            None if name.is_empty() => {}
            None if lower == "id" && names.len() > 2 && !prompted => test.description = cell,
            None => drop(test.vars.insert(name.clone(), cell)),
            Some(_) if cell.is_empty() => {}
            Some(special) if special.starts_with("expected") => {
                let (kind, value) = in_cell(&cell);
                let head = cell.split_once(':').map(|(head, _)| head).filter(|_| value == cell);
                if head.is_some_and(|head| {
                    head.chars().all(|c| c.is_ascii_lowercase() || "-_\"".contains(c))
                }) {
                    reading.note(
                        line,
                        format!(
                            "`{cell}` starts with no known type, so the reply must equal all of it"
                        ),
                    );
                }
                test.expectations.push(Expectation { line, kind, value, metric: None });
            }
            Some("description") => test.description = cell,
            Some("metric") => metric = Some(cell),
            Some("prefix") => test.prefix = row.untrimmed[at].into(),
            Some("suffix") => test.suffix = row.untrimmed[at].into(),
            Some(special) if special.starts_with("metadata") => {}
            Some(special) if special.ends_with("threshold") => other(reading, line, "threshold"),
            Some(_) => other(reading, line, name),
        }
    }
    test.expectations.iter_mut().for_each(|expectation| expectation.metric = metric.clone());
    test
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let mut record = csv::StringRecord::new();
    // Reading cannot fail: the text is in memory and valid, and rows may have any length.
    std::iter::from_fn(move || {
        let start = reader.position().clone();
        reader.read_record(&mut record).ok().filter(|found| *found)?;
        let written = text.get(start.byte() as usize..reader.position().byte() as usize)?;
        let blank_lines = written.len() - written.trim_start_matches('\n').len();
        let mut cells: Vec<_> = record.iter().map(|cell| cell.trim().to_owned()).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        let quoted = |cell: &str| written.contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
        Some(Row {
            line: start.line() as usize + blank_lines,
            cells,
            untrimmed: record.clone(),
            runs_on: record.iter().any(|cell| cell.contains('\n') && !quoted(cell)),
        })
    })
}

//! Remarks on an import, gathered by what they say.

use std::collections::BTreeMap;

const MAX_NOTES: usize = 100;

/// What could not be stored as given: each remark, with how often it applies and its first line.
#[derive(Default)]
pub struct Notes(BTreeMap<String, (usize, usize)>);

impl Notes {
    pub fn add(&mut self, line: usize, remark: String) {
        self.add_times(line, remark, 1);
    }

    fn add_times(&mut self, line: usize, remark: String, times: usize) {
        let known = self.0.len() < MAX_NOTES || self.0.contains_key(&remark);
        let remark = if known { remark } else { "more was not kept as given".to_owned() };
        self.0.entry(remark).or_insert((0, line)).0 += times;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(remark, (times, line))| self.add_times(line, remark, times));
    }

    pub fn into_warnings(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(remark, (times, line))| match times {
            1 => format!("{remark} (line {line})"),
            _ => format!("{remark} ({times} times, first on line {line})"),
        })
    }
}

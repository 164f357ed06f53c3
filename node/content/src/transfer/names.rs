//! The names in a folder in ascending order, in bounded memory however many there are.

use std::collections::BinaryHeap;
use std::ffi::OsString;
use std::{io, vec};

use cap_std::fs::Dir;

/// The most names that one walk holds. A folder with more is read once for each page of them.
const BUDGET: usize = 100_000;
/// What a folder may hold when the folders around it have used up the budget.
const SMALLEST_PAGE: usize = 2_000;

/// Yields the names in one folder.
pub struct Names<'a> {
    folder: &'a Dir,
    page_size: usize,
    page: vec::IntoIter<OsString>,
    /// Where the next page starts after, if there is one.
    resume: Option<OsString>,
    in_memory: usize,
}

impl<'a> Names<'a> {
    /// Reads the first page. `in_memory` is [`Self::in_memory`] of the folder around this one, or zero.
    pub fn new(folder: &'a Dir, in_memory: usize) -> io::Result<Self> {
        let page_size = BUDGET.saturating_sub(in_memory).max(SMALLEST_PAGE);
        let mut names =
            Self { folder, page_size, page: Vec::new().into_iter(), resume: None, in_memory };
        names.turn_page()?;
        names.in_memory += names.page.len();
        Ok(names)
    }

    /// How many names this folder and those around it hold.
    pub fn in_memory(&self) -> usize {
        self.in_memory
    }

    fn turn_page(&mut self) -> io::Result<()> {
        let after = self.resume.take();
        let mut least = BinaryHeap::new();
        for entry in self.folder.entries()? {
            let name = entry?.file_name();
            if after.as_ref().is_some_and(|after| name <= *after) {
                continue;
            }
            if least.len() < self.page_size {
                least.push(name);
            } else if let Some(mut greatest) = least.peek_mut().filter(|last| name < **last) {
                *greatest = name;
            }
        }
        let mut page = least.into_vec();
        page.sort_unstable();
        self.resume = page.get(self.page_size - 1).cloned();
        self.page = page.into_iter();
        Ok(())
    }
}

impl Iterator for Names<'_> {
    type Item = io::Result<OsString>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.page.len() == 0
            && self.resume.is_some()
            && let Err(error) = self.turn_page()
        {
            return Some(Err(error));
        }
        self.page.next().map(Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_join_up_in_order() {
        let scratch = tempfile::tempdir().unwrap();
        let folder =
            super::super::disk::open_folder(&scratch.path().canonicalize().unwrap()).unwrap();
        let mut made: Vec<OsString> =
            (0..2 * SMALLEST_PAGE + 1).map(|number| number.to_string().into()).collect();
        made.iter().for_each(|name| drop(folder.create(name).unwrap()));
        made.sort();
        let names = Names::new(&folder, BUDGET).unwrap();
        assert_eq!(names.in_memory(), BUDGET + SMALLEST_PAGE);
        assert_eq!(names.collect::<io::Result<Vec<_>>>().unwrap(), made);
    }
}

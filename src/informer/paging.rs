//! Tracks the pages of one list, and checks that they have one version and are finite.

use std::collections::HashSet;

use super::SourceError;

/// A source that filters after paging may send empty pages. This many in a row fail the list.
const MAX_EMPTY_PAGES: usize = 1_000;
const MAX_PAGES: usize = 1_000_000;

/// A list of which at least one page has arrived.
pub(super) struct Paging {
    pub(super) version: String,
    /// The token for the next page, or `None` after the last.
    pub(super) next: Option<String>,
    tokens: HashSet<String>,
    empty_pages: usize,
}

impl Paging {
    pub(super) fn new(version: String) -> Self {
        Self { version, next: None, tokens: HashSet::new(), empty_pages: 0 }
    }

    pub(super) fn add_page(
        &mut self,
        items: usize,
        version: &str,
        next: Option<String>,
    ) -> Result<(), SourceError> {
        if version != self.version {
            return Err(SourceError::failed("the pages of one list differ in version"));
        }
        self.next = next.filter(|token| !token.is_empty());
        let Some(token) = &self.next else { return Ok(()) };
        self.empty_pages = if items == 0 { self.empty_pages + 1 } else { 0 };
        let why = if !self.tokens.insert(token.clone()) {
            "the pages of the list go round in a circle".to_owned()
        } else if self.empty_pages >= MAX_EMPTY_PAGES {
            format!("the list has not ended after {MAX_EMPTY_PAGES} empty pages in a row")
        } else if self.tokens.len() >= MAX_PAGES {
            format!("the list has not ended after {MAX_PAGES} pages")
        } else {
            return Ok(());
        };
        Err(SourceError::failed(why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_never_ends_fails_although_some_pages_hold_items() {
        let mut paging = Paging::new(String::new());
        let mut add = |page: usize| paging.add_page(page % 2, "", Some(page.to_string()));
        assert_eq!((1..=MAX_PAGES).find(|&page| add(page).is_err()), Some(MAX_PAGES));
    }
}

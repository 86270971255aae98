//! Lists, a page at a time. A page starts after a given item, so that writes in between skip and repeat nothing.

use super::error::AccountError;

const DEFAULT_ITEMS: u32 = 100;

#[derive(Clone, Debug, Default)]
pub struct PageRequest {
    /// The `next` of the page before.
    pub after: Option<String>,
    pub limit: Option<u32>,
}

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Absent from the last page.
    pub next: Option<String>,
}

impl PageRequest {
    pub const MAX_ITEMS: u32 = 1_000;

    pub(super) fn after(&self) -> &str {
        self.after.as_deref().unwrap_or_default()
    }

    /// One more than the page holds, which shows whether another follows.
    pub fn rows_to_read(&self) -> Result<i64, AccountError> {
        match self.limit.unwrap_or(DEFAULT_ITEMS) {
            limit @ 1..=Self::MAX_ITEMS => Ok(i64::from(limit) + 1),
            _ => Err(AccountError::invalid("limit", format!("must be from 1 to {}", Self::MAX_ITEMS))),
        }
    }

    pub fn page<T>(&self, mut items: Vec<T>, cursor: impl Fn(&T) -> String) -> Page<T> {
        let limit = self.limit.unwrap_or(DEFAULT_ITEMS) as usize;
        let has_more = items.len() > limit;
        items.truncate(limit);
        Page { next: items.last().filter(|_| has_more).map(cursor), items }
    }
}

/// Reads a list page by page, until it ends or has at least `most` items.
pub async fn read_pages<T, Reading: Future<Output = Result<Page<T>, AccountError>>>(
    most: usize,
    read: impl Fn(PageRequest) -> Reading,
) -> Result<Vec<T>, AccountError> {
    let (mut after, mut items) = (None, Vec::new());
    loop {
        let page = read(PageRequest { after, limit: Some(PageRequest::MAX_ITEMS) }).await?;
        items.extend(page.items);
        after = page.next;
        if after.is_none() || items.len() >= most {
            return Ok(items);
        }
    }
}

//! The paging of a list, for one-off lists and for the list that starts a watch.

use lastcall_core::text::segment;
use serde::Deserialize;

/// A node's pods fit one page, which the API server can then serve from its cache.
const PAGE_SIZE: u32 = 500;

/// A list's metadata: where the next page starts, or where a watch should.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Position {
    pub resource_version: String,
    r#continue: String,
}

impl Position {
    /// The query for the page that starts here. The default position is the first page's.
    pub fn page_query(&self) -> String {
        format!("limit={PAGE_SIZE}&continue={}", segment(&self.r#continue))
    }

    pub fn has_next_page(&self) -> bool {
        !self.r#continue.is_empty()
    }
}

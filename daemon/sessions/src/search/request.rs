//! What a search is asked for. `search.proto` describes the fields.

use super::filter::Filter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Words,
    Similar,
    Substring,
    AnyTerm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Relevance,
    Newest,
    Oldest,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub query: String,
    /// The last term is still being typed.
    pub prefix: bool,
    /// `None` widens the search as `stages` describes.
    pub mode: Option<Mode>,
    pub order: Order,
    pub filter: Filter,
    pub with_context: bool,
    /// An entry of a page is a conversation with its best hits, and not one hit.
    pub by_conversation: bool,
    /// Zero means the default.
    pub limit: usize,
    pub offset: usize,
    /// Empty on the first page.
    pub cursor: String,
}

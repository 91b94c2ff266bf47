//! The sizes that the daemon and its clients both keep to.

/// The largest gRPC message that either side accepts.
pub const MAX_FRAME_BYTES: usize = 160 << 20;

/// The most that one stored message may hold: 64 MiB of content, and room for its other columns.
pub const MAX_MESSAGE_BYTES: usize = 80 << 20;

/// The most hits in a page of a search that follows `before` others. Each page finds the earlier hits
/// again, so pages that grow keep a long listing from repeating that work for every thousand.
pub fn max_search_page(before: usize) -> usize {
    before.clamp(1000, 20_000)
}

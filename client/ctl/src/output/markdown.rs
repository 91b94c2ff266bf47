//! What the exports and the dashboard need to know before they render Markdown.

use std::collections::HashSet;

use pulldown_cmark::{Event, Options, Parser, Tag};

/// Whether rendering would drop a line: `[ERROR]: timeout` defines a link, and vanishes if nothing
/// refers to it. Such text is shown plain.
pub fn hides_lines(text: &str, options: Options) -> bool {
    let parser = Parser::new_ext(text, options);
    let definitions = parser.reference_definitions().iter();
    let mut unused: HashSet<_> = definitions.map(|(_, link)| link.dest.to_string()).collect();
    for event in parser {
        if unused.is_empty() {
            break;
        }
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event {
            unused.remove(&*dest_url);
        }
    }
    !unused.is_empty()
}

pub fn is_web_or_mail(url: &str) -> bool {
    url.split_once(':').is_some_and(|(scheme, _)| {
        ["http", "https", "mailto"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
    })
}

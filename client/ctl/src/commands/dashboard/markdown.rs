//! Markdown as a tree of elements that the page builds node by node.
//!
//! The page never parses HTML, so what is not listed here cannot be made: raw HTML stays text,
//! images become links (loading one would tell its host that the transcript was read), and only
//! web and mail links are links.

use std::collections::BTreeMap;

use pulldown_cmark::{Alignment, Event, HeadingLevel, Options, Parser, Tag};
use serde::Serialize;

use crate::output::markdown::hides_lines;

/// Longer text is shown plain: it is a pasted log, not prose.
const MAX_BYTES: usize = 64 * 1024;
/// Deeper nesting is shown plain, which bounds recursion here and in the page.
const MAX_DEPTH: usize = 32;
/// So is text with more pieces than this. Short rows of a wide table are filled up with cells, so a
/// few kilobytes can stand for hundreds of thousands.
const MAX_EVENTS: usize = 50_000;

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Node {
    Text(String),
    Element(Element),
}

#[derive(Debug, Default, Serialize)]
pub struct Element {
    tag: &'static str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attrs: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<Node>,
}

impl Element {
    fn new(tag: &'static str) -> Self {
        Self { tag, ..Self::default() }
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.attrs.insert(name, value.to_string());
        self
    }

    fn holding(mut self, text: &str) -> Self {
        self.children.push(Node::Text(text.to_owned()));
        self
    }
}

/// The tree of `text`, or `None` when it should be shown as it is.
pub fn tree(text: &str) -> Option<Vec<Node>> {
    if text.len() > MAX_BYTES {
        return None;
    }
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut open = vec![Element::default()];
    let mut columns = Vec::new();
    for (count, event) in Parser::new_ext(text, options).enumerate() {
        let node = match event {
            _ if count == MAX_EVENTS => return None,
            Event::Start(_) if open.len() > MAX_DEPTH => return None,
            Event::Start(tag) => {
                open.push(element(tag, open.last()?, &mut columns));
                continue;
            }
            Event::End(_) => Node::Element(open.pop()?),
            Event::Code(code) => Node::Element(Element::new("code").holding(&code)),
            // Chat messages mean their line breaks.
            Event::SoftBreak | Event::HardBreak => Node::Element(Element::new("br")),
            Event::Rule => Node::Element(Element::new("hr")),
            Event::TaskListMarker(done) => Node::Text(if done { "☑ " } else { "☐ " }.to_owned()),
            Event::Text(text)
            | Event::Html(text)
            | Event::InlineHtml(text)
            | Event::InlineMath(text)
            | Event::DisplayMath(text)
            | Event::FootnoteReference(text) => Node::Text(text.into_string()),
        };
        open.last_mut()?.children.push(node);
    }
    open.pop().filter(|_| !hides_lines(text, options)).map(|root| root.children)
}

fn element(tag: Tag, parent: &Element, columns: &mut Vec<Alignment>) -> Element {
    match tag {
        Tag::Paragraph => Element::new("p"),
        // The page's own headings rank above a message's.
        Tag::Heading { level: HeadingLevel::H1, .. } => Element::new("h3"),
        Tag::Heading { level: HeadingLevel::H2, .. } => Element::new("h4"),
        Tag::Heading { .. } => Element::new("h5"),
        Tag::BlockQuote(_) => Element::new("blockquote"),
        Tag::CodeBlock(_) => Element::new("pre"),
        Tag::HtmlBlock => Element::new("p").with("class", "plain"),
        Tag::List(Some(start)) => Element::new("ol").with("start", start),
        Tag::List(None) => Element::new("ul"),
        Tag::Item => Element::new("li"),
        Tag::Table(alignments) => {
            *columns = alignments;
            Element::new("table")
        }
        Tag::TableHead => Element::new("tr").with("class", "head"),
        Tag::TableRow => Element::new("tr"),
        Tag::TableCell => {
            let cell = Element::new(if parent.attrs.is_empty() { "td" } else { "th" });
            match columns.get(parent.children.len()) {
                Some(Alignment::Right) => cell.with("class", "right"),
                Some(Alignment::Center) => cell.with("class", "center"),
                _ => cell,
            }
        }
        Tag::Emphasis => Element::new("em"),
        Tag::Strong => Element::new("strong"),
        Tag::Strikethrough => Element::new("del"),
        Tag::Link { dest_url, .. } => link(&dest_url),
        Tag::Image { dest_url, .. } => link(&dest_url).holding("Image: "),
        _ => Element::new("span"),
    }
}

fn link(url: &str) -> Element {
    let scheme = url.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
    match scheme.as_deref() {
        Some("http" | "https" | "mailto") => Element::new("a").with("href", url).with("title", url),
        _ => Element::new("span").with("title", url),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rendered(text: &str) -> Value {
        json!(tree(text))
    }

    #[test]
    fn html_stays_text() {
        assert_eq!(
            rendered("a <img src=x onerror=y>"),
            json!([{"tag": "p", "children": ["a ", "<img src=x onerror=y>"]}])
        );
        assert_eq!(rendered("<script>x</script>")[0]["children"], json!(["<script>x</script>"]));
    }

    #[test]
    fn only_web_and_mail_addresses_become_links() {
        for (url, tag) in [
            ("https://example.org/", "a"),
            ("HTTP://example.org/", "a"),
            ("mailto:a@example.org", "a"),
            ("javascript:alert(1)", "span"),
            ("java&#115;cript:alert(1)", "span"),
            ("data:text/html,x", "span"),
            ("/api/watch", "span"),
            ("//example.org", "span"),
        ] {
            for mark in ["", "!"] {
                let made = &rendered(&format!("{mark}[x]({url})"))[0]["children"][0];
                assert_eq!(made["tag"], tag, "{url}");
                assert_eq!(made["attrs"]["href"].is_string(), tag == "a", "{url}");
            }
        }
    }

    #[test]
    fn table_cells_know_their_row_and_column() {
        let rows = &rendered("a|b\n-|-:\n1|2")[0]["children"];
        assert_eq!(rows[0]["children"][0], json!({"tag": "th", "children": ["a"]}));
        assert_eq!(
            rows[1]["children"][1],
            json!({"tag": "td", "attrs": {"class": "right"}, "children": ["2"]})
        );
    }

    #[test]
    fn very_deep_or_long_text_is_left_plain() {
        assert!(tree(&format!("{} x", ">".repeat(10))).is_some());
        assert!(tree(&format!("{} x", ">".repeat(20_000))).is_none());
        assert!(tree(&"x".repeat(MAX_BYTES + 1)).is_none());
        let table = |size| ["a|", "-|", "b|\n"].map(|part| part.repeat(size)).join("\n");
        assert!(tree(&table(40)).is_some());
        assert!(tree(&table(400)).is_none());
    }
}

//! Keeps stored text from acting in a Quarto file.
//!
//! Quarto reads far more than Markdown: shortcodes that include files and variables, attributes, raw
//! HTML and TeX, and further front matter. It looks for some of these with patterns, even inside
//! code blocks. So every code block is written afresh here, in one form that those patterns read correctly.

use hermesd_client::v1::Session;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

use super::{markdown, visible};

/// Breaks each shortcode with an invisible word joiner. No escape works everywhere: `include` acts
/// even in a code block that has `shortcodes=false`. The second text starts Quarto's own encoding of one.
pub fn without_shortcodes(text: &str) -> String {
    text.replace("{{<", "{{\u{2060}<").replace("b58fc729-", "b58fc729\u{2060}-")
}

/// Quarto reads front matter twice, which undoes escapes, and fails on a shortcode that was broken.
pub fn fit_for_front_matter(session: &mut Session) {
    let Session { title, source, model, billing_provider, cwd, .. } = session;
    for text in [title, source, model, billing_provider, cwd] {
        *text = text.replace("{{", "｛｛").replace("}}", "｝｝");
    }
}

/// Keeps each paragraph, list or table that is ordinary Markdown, and puts any other in a code block.
pub fn prose(text: &str) -> String {
    let text = visible(text.trim_end());
    if !markdown::is_inert(&text) {
        return fenced("", &text);
    }
    let mut blocks = Vec::new();
    let mut events = Parser::new_ext(&text, Options::ENABLE_TABLES).into_offset_iter();
    while let Some((event, range)) = events.next() {
        let source = text[range].trim_end();
        let (mut depth, mut code) = (usize::from(matches!(event, Event::Start(_))), String::new());
        while depth > 0 {
            match events.next() {
                Some((Event::Start(_), _)) => depth += 1,
                Some((Event::End(_), _)) | None => depth -= 1,
                Some((Event::Text(piece), _)) => code += &piece,
                Some(_) => {}
            }
        }
        blocks.push(match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => fenced("", &code),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language)))
                if language.chars().all(|c| c.is_ascii_alphanumeric()) =>
            {
                fenced(&language, &code)
            }
            Event::Rule => "***".to_owned(),
            _ if is_ordinary(source) => source.to_owned(),
            _ => fenced("", source),
        });
    }
    blocks.join("\n\n")
}

fn is_ordinary(block: &str) -> bool {
    let opens_front_matter = |line: &str| line.contains("---") && !line.contains('|');
    !block.contains(['{', '<', '\\'])
        && !["```", "~~~", ":::", "![", "&#", "&lbrace", "&lcub"]
            .iter()
            .any(|sign| block.contains(sign))
        && !block.lines().any(opens_front_matter)
        && block.matches('[').count() == block.matches(']').count()
}

pub fn fenced(language: &str, text: &str) -> String {
    let language = Some(language).filter(|name| name.starts_with(char::is_alphabetic));
    let attributes = format!("{{.{}}}", language.unwrap_or("text"));
    // Front matter starts in the first column. Quarto drops HTML comments before it looks for that,
    // and a fence can go with them.
    if text.lines().any(|line| line.starts_with("---") || line.contains("<!--")) {
        let indented: String = text.lines().map(|line| format!(" {line}\n")).collect();
        return markdown::fenced(&attributes, &indented);
    }
    markdown::fenced(&attributes, text)
}

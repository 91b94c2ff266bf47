//! Sessions as one self-contained page, which runs no script and loads nothing.

use std::io::{self, Write};

use hermesd_client::v1::{Message, Session, SessionKind};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::Value;

use super::{COMPACTED, Renderer, speaker, utc, visible};
use crate::output::{
    self,
    markdown::{hides_lines, is_web_or_mail},
};

const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";
const IMAGE_TYPES: [&str; 4] = ["png", "jpeg", "gif", "webp"];

pub struct Html<W> {
    out: W,
    /// The escaped name of each session so far.
    names: Vec<String>,
    /// The latest session. One that continues it shares its section.
    session_id: String,
}

impl<W: Write> Html<W> {
    pub fn new(out: W) -> Self {
        Self { out, names: Vec::new(), session_id: String::new() }
    }

    fn open_page(&mut self, title: &str) -> io::Result<()> {
        write!(
            self.out,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta name=\"referrer\" content=\"no-referrer\">\n\
             <title>{title}</title>\n<style>\n{STYLE}</style>\n</head>\n<body>\n<main>\n"
        )
    }

    fn folded(&mut self, label: &str, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        writeln!(
            self.out,
            "<details><summary>{}</summary><pre>\n{}</pre></details>",
            escape(label),
            escape(text)
        )
    }

    fn attachments(&mut self, parts_json: &str) -> io::Result<()> {
        let parts: Vec<Value> = serde_json::from_str(parts_json).unwrap_or_default();
        for part in parts.iter().filter(|part| part.is_object() && part.get("text").is_none()) {
            let url = part["image_url"]["url"]
                .as_str()
                .or(part["image_url"].as_str())
                .unwrap_or_default();
            if IMAGE_TYPES.iter().any(|kind| url.starts_with(&format!("data:image/{kind};base64,")))
            {
                writeln!(self.out, "<img alt=\"Attached image\" src=\"{}\">", escape(url))?;
            } else {
                self.folded("Attachment", &format!("{part:#}"))?;
            }
        }
        Ok(())
    }
}

impl<W: Write> Renderer for Html<W> {
    fn session(&mut self, session: Session) -> io::Result<()> {
        let previous = std::mem::replace(&mut self.session_id, session.id.clone());
        if session.kind() == SessionKind::Continuation && session.parent_session_id == previous {
            return Ok(());
        }
        let name = escape(
            [&session.conversation_name, &session.preview]
                .into_iter()
                .find(|name| !name.is_empty())
                .unwrap_or(&session.id),
        );
        if self.names.is_empty() {
            self.open_page(&name)?;
        } else {
            writeln!(self.out, "</section>")?;
        }
        let started = session.started_at.map_or("?".to_owned(), utc);
        let facts = [&session.id, &session.source, &session.model, &started, &session.cwd];
        let facts: Vec<String> =
            facts.into_iter().filter(|fact| !fact.is_empty()).map(|fact| escape(fact)).collect();
        writeln!(
            self.out,
            "<section id=\"s{}\">\n<h1 dir=\"auto\">{name}</h1>\n<p class=\"facts\">{}</p>",
            self.names.len(),
            facts.join(" · ")
        )?;
        self.names.push(name);
        Ok(())
    }

    fn message(&mut self, message: Message) -> io::Result<()> {
        if message.after_compaction {
            writeln!(self.out, "<p class=\"divider\" role=\"separator\">{COMPACTED}</p>")?;
        }
        let class = ["user", "assistant", "tool"]
            .into_iter()
            .find(|role| *role == message.role)
            .unwrap_or("other");
        let time = message.timestamp.map_or("?".to_owned(), utc);
        writeln!(
            self.out,
            "<article class=\"{class}\">\n<header>{} <span>{time}</span></header>",
            escape(&speaker(&message))
        )?;
        self.folded("Reasoning", &message.reasoning)?;
        match class {
            _ if message.content.is_empty() => {}
            "assistant" => {
                writeln!(self.out, "<div dir=\"auto\">{}</div>", from_markdown(&message.content))?
            }
            "tool" => self.folded("Result", &message.content)?,
            _ => writeln!(
                self.out,
                "<div class=\"plain\" dir=\"auto\">{}</div>",
                escape(&message.content)
            )?,
        }
        self.attachments(&message.content_json)?;
        for call in serde_json::from_str::<Vec<Value>>(&message.tool_calls_json).unwrap_or_default()
        {
            let function = &call["function"];
            let arguments =
                function["arguments"].as_str().map_or_else(|| format!("{call:#}"), str::to_owned);
            self.folded(
                &format!("Calls {}", function["name"].as_str().unwrap_or("a tool")),
                &arguments,
            )?;
        }
        writeln!(self.out, "</article>")
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.names.is_empty() {
            self.open_page("Sessions")?;
            writeln!(self.out, "<section><p>No sessions.</p>")?;
        }
        writeln!(self.out, "</section>\n</main>")?;
        // The index is known only now. The style sheet puts it first.
        if self.names.len() > 1 {
            writeln!(self.out, "<nav aria-label=\"Sessions\">")?;
            for (index, name) in self.names.iter().enumerate() {
                writeln!(self.out, "<a href=\"#s{index}\" dir=\"auto\">{name}</a>")?;
            }
            writeln!(self.out, "</nav>")?;
        }
        writeln!(self.out, "</body>\n</html>")?;
        self.out.flush()
    }
}

fn escape(text: &str) -> String {
    output::markup(&visible(text))
}

/// HTML in the text shows as text, an image becomes a link, and only links to the web or mail work.
fn from_markdown(text: &str) -> String {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH;
    if hides_lines(text, options) {
        return format!("<pre>{}</pre>\n", escape(text));
    }
    let text = visible(text);
    let mut linked = Vec::new();
    let events = Parser::new_ext(&text, options).filter_map(|event| match event {
        Event::Html(html) | Event::InlineHtml(html) => Some(Event::Text(html)),
        Event::Start(Tag::HtmlBlock) => {
            Some(Event::Start(Tag::CodeBlock(pulldown_cmark::CodeBlockKind::Indented)))
        }
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::CodeBlock)),
        Event::Start(
            Tag::Link { link_type, dest_url, title, id }
            | Tag::Image { link_type, dest_url, title, id },
        ) => {
            let safe = is_web_or_mail(&dest_url);
            linked.push(safe);
            safe.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))
        }
        Event::End(TagEnd::Link | TagEnd::Image) => {
            linked.pop().filter(|safe| *safe).map(|_| Event::End(TagEnd::Link))
        }
        other => Some(other),
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_looks_like_a_link_definition_is_kept() {
        assert_eq!(from_markdown("[ERROR]: <timeout>"), "<pre>[ERROR]: &lt;timeout&gt;</pre>\n");
    }

    #[test]
    fn markup_in_a_reply_stays_text() {
        assert_eq!(
            from_markdown("*a* <img src=x onerror=y>"),
            "<p><em>a</em> &lt;img src=x onerror=y&gt;</p>\n"
        );
        assert_eq!(
            from_markdown("[a](javascript:x) ![b](https://example.com/c)"),
            "<p>a <a href=\"https://example.com/c\">b</a></p>\n"
        );
    }
}

//! One conversation as a Markdown or Quarto file, with the front matter and checksum of Hermes's.

use std::io::{self, Seek, Write};

use hermesd_client::v1::{Message, Session};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::SpooledTempFile;

use super::{COMPACTED, Renderer, quarto, speaker, utc, visible};
use crate::output::{markdown::is_web_or_mail, plain_json};

/// The front matter counts the messages, so they wait here: in memory up to this size, then in a file.
const SPOOL_BYTES: usize = 4 << 20;

pub struct Markdown<W> {
    out: W,
    quarto: bool,
    /// The session that names the document.
    subject: String,
    sessions: Vec<Session>,
    messages: usize,
    body: io::BufWriter<SpooledTempFile>,
}

impl<W: Write> Markdown<W> {
    /// The document takes its title and front matter from the session `subject`, else from the last one.
    pub fn new(out: W, quarto: bool, subject: &str) -> Self {
        let body = io::BufWriter::new(tempfile::spooled_tempfile(SPOOL_BYTES));
        Self { out, quarto, subject: subject.to_owned(), sessions: Vec::new(), messages: 0, body }
    }

    fn guarded(&self, text: String) -> String {
        if self.quarto { quarto::without_shortcodes(&text) } else { text }
    }

    fn add(&mut self, block: String) -> io::Result<()> {
        let block = self.guarded(block);
        writeln!(self.body, "{block}\n")
    }

    fn head(&self, subject: &Session, exported_at: &str) -> String {
        let text = |text: &str| if text.is_empty() { Value::Null } else { text.into() };
        let time = |time: Option<f64>| Value::from(time.map(utc).unwrap_or_default());
        let titled = std::iter::once(subject)
            .chain(self.sessions.iter().rev())
            .find(|session| !session.title.is_empty());
        let title = titled.map_or("", |session| &session.title);
        let mut fields = vec![
            ("session_id", text(&subject.id)),
            // Quarto reads the title as Markdown.
            ("title", if self.quarto { text(&inline(title)) } else { text(title) }),
            ("source", text(&subject.source)),
            ("created_at", time(self.sessions.first().and_then(|first| first.started_at))),
            ("updated_at", time(subject.last_active)),
            ("ended_at", time(subject.ended_at)),
            ("model", text(&subject.model)),
            ("provider", text(&subject.billing_provider)),
            ("cwd", text(&subject.cwd)),
            ("archived", subject.archived.into()),
            ("message_count", self.messages.into()),
            (
                "tool_call_count",
                self.sessions
                    .iter()
                    .fold(0, |sum, session| session.tool_call_count.saturating_add(sum))
                    .into(),
            ),
        ];
        if self.sessions.len() > 1 {
            fields.push((
                "lineage_session_ids",
                json!(self.sessions.iter().map(|session| &session.id).collect::<Vec<_>>()),
            ));
        }
        // To Quarto, `format` names what to render. Without this engine it would run code blocks.
        let (name, value) = if self.quarto { ("engine", "markdown") } else { ("format", "md") };
        fields.push((name, value.into()));
        fields.extend([
            ("exported_at", exported_at.into()),
            ("exporter", "hermesctl sessions export".into()),
        ]);
        // JSON values are valid YAML.
        let fields: String = fields
            .iter()
            .map(|(name, value)| format!("{name}: {}\n", plain_json(&value.to_string())))
            .collect();
        let mut head = format!(
            "---\n{fields}---\n\n# {}\n\n",
            inline(if title.is_empty() { &subject.id } else { title })
        );
        for (label, value) in [
            ("Session ID", &subject.id),
            ("Source", &subject.source),
            ("Working directory", &subject.cwd),
        ] {
            if !value.is_empty() {
                head += &format!("{label}: {}\n\n", code(value));
            }
        }
        head + if self.messages == 0 {
            "## Messages\n\n_No messages in this session._\n\n"
        } else {
            "## Messages\n\n"
        }
    }
}

impl<W: Write> Renderer for Markdown<W> {
    fn session(&mut self, mut session: Session) -> io::Result<()> {
        if !self.sessions.is_empty() {
            self.add(format!("## Session {}", code(&session.id)))?;
        }
        if self.quarto {
            quarto::fit_for_front_matter(&mut session);
        }
        self.sessions.push(session);
        Ok(())
    }

    fn message(&mut self, message: Message) -> io::Result<()> {
        self.messages += 1;
        if message.after_compaction {
            writeln!(self.body, "***\n\n_{COMPACTED}._\n")?;
        }
        let time = message.timestamp.map_or("?".to_owned(), utc);
        self.add(format!("### {} — {time}", inline(&speaker(&message))))?;
        let prose = if self.quarto { quarto::prose } else { prose };
        let fenced = if self.quarto { quarto::fenced } else { fenced };
        let blocks = [
            (
                "",
                if message.role == "tool" {
                    fenced("", &message.content)
                } else {
                    prose(&message.content)
                },
            ),
            ("#### Parts\n\n", fenced("json", &message.content_json)),
            ("#### Tool calls\n\n", fenced("json", &message.tool_calls_json)),
            ("#### Reasoning\n\n", prose(&message.reasoning)),
        ];
        blocks
            .iter()
            .filter(|(_, block)| !block.is_empty())
            .try_for_each(|(heading, block)| self.add(format!("{heading}{block}")))
    }

    fn finish(&mut self) -> io::Result<()> {
        let subject = self
            .sessions
            .iter()
            .find(|session| session.id == self.subject)
            .or(self.sessions.last());
        let subject =
            subject.ok_or_else(|| io::Error::other("the session was deleted during the export"))?;
        let exported_at = format!("{:.0}", jiff::Timestamp::now());
        let head = self.guarded(self.head(subject, &exported_at));
        let (id, count) = (self.guarded(code(&subject.id)), self.messages);
        let tail = format!(
            "## Export verification\n\n- Session id: {id}\n- Exported messages: `{count}`\n- Exported at: `{exported_at}`\n- SHA256 of exported body: "
        );
        self.body.flush()?;
        self.body.get_mut().rewind()?;
        let mut hashing = Hashing::new(&mut self.out);
        hashing.write_all(head.as_bytes())?;
        io::copy(self.body.get_mut(), &mut hashing)?;
        hashing.write_all(tail.as_bytes())?;
        // As in Hermes, the sum is of the file with this word in its place.
        hashing.hasher.update("`pending`\n");
        let sum = hashing.hex();
        writeln!(self.out, "`{sum}`")?;
        self.out.flush()
    }
}

/// Takes the SHA-256 of what passes through it.
pub struct Hashing<W> {
    out: W,
    hasher: Sha256,
}

impl<W> Hashing<W> {
    pub fn new(out: W) -> Self {
        Self { out, hasher: Sha256::new() }
    }

    pub fn hex(self) -> String {
        hex::encode(self.hasher.finalize())
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.out.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Text for one line, with nothing in it read as markup.
pub fn inline(text: &str) -> String {
    let mut escaped = String::new();
    for c in visible(text).chars() {
        escaped.extend(r"\`*_[]<>&#|~!{}$".contains(c).then_some('\\'));
        escaped.push(if matches!(c, '\n' | '\r') { ' ' } else { c });
    }
    escaped
}

pub fn code(text: &str) -> String {
    let text = visible(text).replace(['\n', '\r'], " ");
    let (ticks, pad) = (ticks(&text, 1), if text.contains('`') { " " } else { "" });
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// A message's own Markdown if it is inert, and otherwise a code block with it, word for word.
pub fn prose(text: &str) -> String {
    let text = visible(text.trim_end());
    if is_inert(&text) { text } else { fenced("", &text) }
}

/// Whether Markdown runs nothing, loads nothing and has no effect on the messages around it.
pub(super) fn is_inert(text: &str) -> bool {
    // A block that is left open would swallow this heading, and so the next message.
    let probe = format!("{text}\n\n# next");
    // A table's bars can split inline code, so a reader with tables sees other markup.
    [Options::empty(), Options::ENABLE_TABLES].into_iter().all(|options| {
        let parser = Parser::new_ext(&probe, options);
        // The definition of a link holds for the whole document.
        if parser.reference_definitions().iter().next().is_some() {
            return false;
        }
        let (mut words, mut in_code, mut closed) = (String::new(), false, false);
        for event in parser {
            closed = matches!(event, Event::End(TagEnd::Heading(_)));
            match event {
                Event::Html(_) | Event::InlineHtml(_) | Event::End(TagEnd::Image) => return false,
                Event::Start(Tag::Link { dest_url, .. }) if !is_harmless(&dest_url) => {
                    return false;
                }
                Event::Start(Tag::CodeBlock(_)) => in_code = true,
                Event::End(TagEnd::CodeBlock) => in_code = false,
                Event::Text(text) if !in_code => words += &text,
                Event::SoftBreak | Event::HardBreak | Event::Start(Tag::Paragraph | Tag::Item) => {
                    words.push('\n')
                }
                _ => {}
            }
        }
        // Readers that are laxer than CommonMark take these for links and their definitions.
        let is_link =
            |line: &str| line.contains("](") || line.starts_with('[') && line.contains("]:");
        closed && !words.lines().any(is_link)
    })
}

/// A link to the web, to mail, or to a place in the document's own site or folder.
fn is_harmless(url: &str) -> bool {
    let is_relative = !url.split(['/', '?', '#']).next().unwrap_or_default().contains([':', '&'])
        && !url.trim_start().replace('\\', "/").starts_with("//");
    is_relative || is_web_or_mail(url)
}

pub(super) fn fenced(language: &str, text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let fence = ticks(text, 3);
    format!("{fence}{language}\n{}\n{fence}", visible(text.trim_end()))
}

/// More backticks than any run of them in `text`.
fn ticks(text: &str, at_least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(at_least, usize::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_cannot_reach_outside_itself() {
        assert_eq!(prose("**a** `<b>`\n"), "**a** `<b>`");
        assert_eq!(prose("<script>x</script>"), "```\n<script>x</script>\n```");
        assert_eq!(prose("```sh\nopen"), "````\n```sh\nopen\n````");
        assert_eq!(inline("<b>\n*a*"), r"\<b\> \*a\*");
        assert_eq!(code("a`b"), "`` a`b ``");
    }
}

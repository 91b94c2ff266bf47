"""A message in a Markdown or Quarto export stays text."""

import json
import os
import subprocess

import pytest

from harness import needs

# Each would run a script, load something, or change another message.
ACTIVE = [
    "[a](javascript:alert(1))",
    "[a]( JaVa&#x53;cript:alert(1))",
    "<vbscript:run>",
    "[a](data:text/html,x)",
    "[a](file:///etc/passwd)",
    "[a](//example.com/share)",
    "[a](javascript:alert(1) + 1)",
    "![a](https://example.com/a b.png)",
    "[later]: javascript:alert(1)",
    "- [later]: javascript:alert(1) + 1",
    "| a | b |\n|-|-|\n| `c | <script>` |",
]
ACTIVE_IN_QUARTO = [
    "{{< include secret.txt >}}",
    "`{{< env SECRET >}}`",
    "```\n{{< include secret.txt >}}\n{{{< env SECRET >}}} {{< env SECRET >}}\n```",
    "> ```\n> {{< env SECRET >}}\n> ```",
    "```{=html}\n<script>alert(1)</script>\n```",
    "[a]{onclick=alert(1)}",
    "\\input secret.txt",
    "b58fc729-690b-4000-b19f-365a4093b2ff;" + b"{{< env SECRET >}}".hex() + ";",
    "<!-- left open",
    "-->\n```\n\n---\ninclude-after-body: secret.txt\n---",
    "text\n\n---\ninclude-after-body: secret.txt\n---",
]
ORDINARY = "**Bold**, [web](HTTPS://example.com), [file](src/a.rs#b) and `a[0](b)`\n\n| a | b |\n|---|---|\n| 1 | 2 |"


def export(daemon, format, texts, title="Notes"):
    messages = [{"role": "assistant", "content": text, "timestamp": 1.7e9} for text in texts]
    line = {"id": "s", "source": "cli", "started_at": 1.7e9, "title": title, "cwd": title, "messages": messages}
    daemon.ctl("sessions", "import", "-", input=json.dumps(line))
    return daemon.ctl("sessions", "export", "-", "--format", format, "--session-id", "s").stdout


def test_markdown_puts_active_text_in_a_code_block(daemon):
    text = export(daemon, "md", [*ACTIVE, ORDINARY])
    assert [active for active in ACTIVE if f"\n\n```\n{active}\n```\n\n" not in text] == []
    assert f"Z\n\n{ORDINARY}\n\n" in text


def test_quarto_finds_nothing_to_expand_outside_guarded_code_blocks(daemon):
    text = export(
        daemon, "qmd", [*ACTIVE, *ACTIVE_IN_QUARTO, ORDINARY, "Run:\n```sh\nls {a,b}\n```"], "{{< env SECRET >}}"
    )
    outside, fence = [], None
    for line in text.partition("\n# ")[2].splitlines():
        if fence:
            fence = None if line == fence else fence
        elif line.startswith("```"):
            fence, _, attributes = line.partition("{.")
            assert attributes.removesuffix("}").isalpha()
        else:
            outside.append(line)
        assert not line.startswith("---")
    assert [
        line for line in outside if any(sign in line for sign in ("{{", "b58fc729-", "script", "onclick", "\\input"))
    ] == []
    assert "{{<" not in text and f"Z\n\n{ORDINARY}\n\n" in text
    assert "Run:\n\n```{.sh}\nls {a,b}\n```" in text


@pytest.mark.slow
@needs("quarto")
def test_quarto_renders_the_export_and_leaks_nothing(daemon, tmp_path):
    (tmp_path / "secret.txt").write_text("LEAKED")
    (tmp_path / "s.qmd").write_text(export(daemon, "qmd", [*ACTIVE, *ACTIVE_IN_QUARTO, ORDINARY], "{{< env SECRET >}}"))
    env = {**os.environ, "HOME": tmp_path, "SECRET": "LEAKED"}
    subprocess.run(["quarto", "render", "s.qmd", "--to", "html"], cwd=tmp_path, env=env, check=True)
    page = (tmp_path / "s.html").read_text()
    assert "<strong>Bold</strong>" in page and "{{\u2060&lt; include secret.txt &gt;}}" in page
    assert [sign for sign in ("LEAKED", 'href="java', "<script>alert", 'onclick="alert', "<img") if sign in page] == []

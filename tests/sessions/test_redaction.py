"""An export hides whatever Hermes's own redactor hides."""

import json
import random
import re
import string

import pytest
from session_rows import load, session

from harness.hermes import hermes

ALNUM = string.ascii_letters + string.digits
WORDS = "api_key apikey key token secret password passwd pass pw credential credentials auth authorization bearer"
WORDS += " secret_value raw_secret key_material private_key access_token jwt session code signature sig"
NAMES = ["{}", "db_{}", "{}_prod", "my_{}_2", "x-{}", "app.{}", "{}.value", "client{}", "{}s", "{}ity"]
ASSIGNMENTS = [
    "{n}={v}",
    "export {n}={v}",
    "run with {n} = {v} now",
    '{n}="{v}"',
    "{n}='{v}'",
    "12|{n}={v}",
    "  {n}: {v}",
    "{n}:{v}",
    'got {{"{n}": "{v}"}}',
    '{{"a": 1, "{n}": "{v}"}}',
    'got {{"{n}":\n  "two {v}"}}',
    'got "{{\\"{n}\\": \\"{v}\\"}}"',
    "{{'{n}': '{v}'}}",
    "{{'{n}': b\"it's {v}\"}}",
    "{n}={v}&b=2",
    "a=1&{n}={v}",
    'input("token: "); {n}="{v}"',
]
OTHER_PLACES = [
    "Authorization: {v}",
    "Authorization: Bearer {v}",
    "proxy-authorization: Negotiate {v}",
    'curl -H "X-Goog-Api-Key: {v}" localhost',
    "api key: {v}",
    "https://{v}@host/x",
    "ssh://{v}@host",
    "postgres://me:{v}@db/x",
    "mongodb+srv://me@corp:a/{v}@db",
    "redis://me:{v}/{v}@db",
    "-----BEGIN RSA PRIVATE KEY-----\n{v}\n-----END RSA PRIVATE KEY-----",
]
SURROUNDINGS = ["{}", "{}", "first line\n{}\nlast line", "{}\r\n", "密钥 {} 。"]

# Prints Hermes's prefixes, or what it makes of the texts in a file.
PREFIXES = "import json; from agent import redact; print(json.dumps(redact._PREFIX_PATTERNS))"
REDACT = """
import json, sys
from agent.redact import redact_sensitive_text
print(json.dumps([redact_sensitive_text(text, force=True) for text in json.load(open(sys.argv[1]))]))
"""


def samples(prefix_patterns):
    """Yield texts, each with the secret in it."""
    rng = random.Random(11)

    def draw(alphabet, length):
        return "".join(rng.choices(alphabet, k=length))

    def value():
        alphabet = rng.choice([ALNUM, ALNUM, "0123456789abcdef", string.ascii_lowercase, ALNUM + "&!#%/+=;,.-"])
        return draw(alphabet, rng.choice([8, 12, 16, 24, 48]))

    for _ in range(6000):
        case = rng.choice([str.lower, str.upper, str.title])
        name, secret = case(rng.choice(NAMES).format(rng.choice(WORDS.split()))), value()
        yield rng.choice(SURROUNDINGS).format(rng.choice(ASSIGNMENTS).format(n=name, v=secret)), secret
    for place in OTHER_PLACES * 30:
        secret = value()
        yield rng.choice(SURROUNDINGS).format(place.format(v=secret)), secret
    for pattern in prefix_patterns * 12:
        prefix = re.match(r"[\w\\.-]+", pattern.replace("[baprs]", "b").replace(r"\d+", "1"))[0].replace("\\", "")
        secret = draw(string.ascii_uppercase + string.digits, rng.choice([10, 16, 32, 60]))
        at = rng.randrange(1, len(secret))
        split = secret[:at] + rng.choice(["", "", "", ".", "\n", "\x1b", "\u200b"]) + secret[at:]
        yield rng.choice(SURROUNDINGS).format(f"({prefix}{split})"), secret
    for _ in range(30):
        secret, phone = draw(ALNUM, 36), draw("123456789", rng.randrange(7, 16))
        for shape in ("bot123456789:{}", "eyJ{}", "xeyJhbGciOiJIUzI1.{0}.{0}", "0123456789abcdef" * 2 + ".{}"):
            yield shape.format(secret), secret
        yield f"call +{phone}.", phone
        yield json.dumps({f"+{phone}": 1, f"+1{phone[1:]}": 2}), phone


def pieces(secret):
    return {secret[at : at + 7] for at in range(len(secret) - 6)}


def masked(daemon, texts, *flags):
    load(daemon, session("s", *texts))
    exported = json.loads(daemon.ctl("sessions", "export", "-", "--redact", *flags).stdout)
    return [message["content"] for message in exported["messages"]]


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_whatever_hermes_hides_is_hidden(daemon, tmp_path, version):
    prefixes = json.loads(hermes(version).python(tmp_path / "other", PREFIXES))
    texts, secrets = zip(*samples(prefixes), strict=True)
    (tmp_path / "texts").write_text(json.dumps(texts))
    theirs = json.loads(hermes(version).python(tmp_path / "other", REDACT, tmp_path / "texts"))

    hidden, leaks = 0, []
    for text, secret, their, our in zip(texts, secrets, theirs, masked(daemon, texts), strict=True):
        gone = [piece for piece in pieces(secret) if piece in text and piece not in their]
        hidden += bool(gone)
        if any(piece in our for piece in gone):
            leaks.append((text, their, our))
    assert hidden > len(texts) / 4
    assert not leaks, "\n".join(map(repr, leaks[:20]))


def test_the_text_around_a_secret_stays(daemon):
    cases = {
        "SECRET_KEY_BASE=0a1b API_KEY_PROD=x GITHUB_TOKEN_2=y BASIC_AUTH=me:pw ok": (
            "SECRET_KEY_BASE=# API_KEY_PROD=# GITHUB_TOKEN_2=# BASIC_AUTH=# ok"
        ),
        "https://abcdefgh12@host/ postgres://me:a/b@db/x": "https://#@host/ postgres://me:#@db/x",
        'x "secret_value": "two words" y': 'x "secret_value": "#" y',
        "https://host/?page=2&token=abc next": "https://host/?page=2&token=# next",
        "call +14155550123 now": "call # now",
    }
    plain = [
        "max_tokens: 4096, a task-oriented-design",
        "Author: Kim\npass: 12\nkey: Enter\nsorted(rows, key=len)",
        "if token:\n    return 1 + 2",
        "git@host:repo.git https://host:8080/a?b=c",
        '{"key": "name", "author": "Kim", "max_tokens": 5}',
    ]
    expected = [text.replace("#", "[REDACTED]") for text in cases.values()]
    assert masked(daemon, [*cases, *plain]) == expected + plain


@pytest.mark.slow
def test_repetition_does_not_make_masking_hang(daemon):
    """Reading on to the end from each repeat would take hours."""
    units = ["token=", "?key=", "key:", "secret='\"", '"token":\\"', "a://b:", "sk-", "sk-\n", "eyJ", "1", "pass"]
    texts = [unit * (200_000 // len(unit)) for unit in units]
    assert len(masked(daemon, texts)) == len(texts)

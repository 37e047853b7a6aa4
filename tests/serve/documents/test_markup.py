"""Tests for the HTML and Markdown readers."""

import pytest

from tests.document_files import read_blocks


def test_html_boilerplate_is_removed():
    page = """<title>Blog</title><style>p {}</style><script>var a = "<p>code";</script>
    <header><a>Sign in</a></header><nav>Home</nav><div class="cookie-banner">Accept</div>
    <form><article><header><h1>Moth</h1></header><p>Quill<b>back</b> &amp; &lt;script&gt;<!-- x -->
    <p hidden>Unseen</p><aside>bad[.]example</aside><pre>a = 1\nb = 2</pre>
    <div style="display: none"><table><tr><td>c2<td><p>203.0.113.7<p>203.0.113.8</table></div>
    </article></form><aside>Popular</aside><footer>Terms</footer></body></html><p>Update"""
    assert read_blocks("a.html", page) == [
        "Moth",
        "Quillback & <script>",
        "bad[.]example",
        "a = 1\nb = 2",
        "c2 | 203.0.113.7\n203.0.113.8",
        "Update",
    ]


@pytest.mark.parametrize(
    "page",
    [
        "<header><div>Search</div><main><h1>Moth</h1><p>It spread.</main>",
        "<table><tr><td><h1>Moth</h1><td><p>It spread.</table>",
        "<h1>Moth</h1>" + "<font>" * 1000 + "It spread.",
    ],
    ids=["unclosed header", "layout table", "deep"],
)
def test_irregular_html_keeps_its_content(page):
    assert read_blocks("a.html", page) == ["Moth", "It spread."]


@pytest.mark.parametrize(
    ("head", "text", "charset"),
    [
        ("", "Café 😀", "utf-8"),
        ("<meta charset=ISO-8859-1>", "“Café”", "cp1252"),
        ('<meta http-equiv=content-type content="text/html; charset=koi8-r">', "Моль", "koi8-r"),
        ('<?xml version="1.0" encoding="Shift_JIS"?>', "攻撃", "shift_jis"),
        ("<meta charset=ISO-8859-1>", "Café", "utf-8-sig"),
    ],
)
def test_declared_charset_is_used(head, text, charset):
    assert read_blocks("a.html", f"{head}<p>{text}".encode(charset)) == [text]


def test_markdown_preserves_literal_angle_brackets():
    source = "It wrote <script> to /home/<user>/a_b_c.\r\n\r\nSee [this](x.md), `bad[.]example`."
    expected = ["It wrote <script> to /home/<user>/a_b_c.", "See this, bad[.]example."]
    assert read_blocks("a.md", source) == expected


def test_ansi_color_codes_are_removed():
    assert read_blocks("a.md", "\x1b[32mQuillback\x1b[0m spread.") == ["Quillback spread."]

import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mini_tabpfn.reporting.markdown import Report, markdown_table
from mini_tabpfn.reporting.text import as_text, show_table

NAMES = ["=1+1", "[usd]", "${x}", "a|b", "$x$", r"$\frac$", "价格", "[/b]", ":smile:", "<b>_a_"]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("ab1_*`[]()<>|\\&;#!~$\n价 ", max_size=12))
@example("![a](b) &amp; __init__")
def test_a_markdown_cell_renders_as_the_text_it_was_given(text):
    source = markdown_table(pd.DataFrame({"name": [text], "next": ["end"]}))
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    *_, cell, neighbour = (token.children for token in tokens if token.type == "inline")
    assert {part.type for part in cell} <= {"text"}
    assert "".join(part.content for part in cell) == as_text(text).strip()
    assert neighbour[0].content == "end"


def test_the_terminal_shows_names_whole_and_no_control_codes(capsys):
    show_table(pd.DataFrame({name: [name, "\x1b[2J"] for name in NAMES}), "[red]title")
    shown = capsys.readouterr().out
    assert all(shown.count(name) == 2 for name in NAMES)
    assert "[red]title" in shown
    assert "\x1b" not in shown


def test_plots_draw_names_that_look_like_formulas(tmp_path, recwarn):
    report = Report(tmp_path, "Title")
    with report.plot("bars") as (axes,):
        axes.barh(NAMES, range(1, 101, 10))
        axes.set_xscale("log")
    assert "10" in [label.get_text() for label in axes.get_xticklabels()]
    assert not any(label.get_parse_math() for label in axes.get_yticklabels())
    report.save()
    assert "![bars](bars.png)" in (tmp_path / "report.md").read_text(encoding="utf-8")
    assert (tmp_path / "bars.png").read_bytes().startswith(b"\x89PNG")
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]

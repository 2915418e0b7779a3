import pandas as pd
import pytest
from figures import words_of
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mini_tabpfn.reporting.curves import over_seeds
from mini_tabpfn.reporting.markdown import Report, markdown_table
from mini_tabpfn.reporting.plots import legend_below, panels
from mini_tabpfn.reporting.score_plots import readable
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
    assert set(NAMES) <= words_of(tmp_path / "bars.svg")
    assert b"/Type3" not in (tmp_path / "bars.pdf").read_bytes()


@pytest.mark.parametrize("limits", [(0.97, 1.04), (0.8, 1.9), (0.6, 3.5), (0.3, 40), (1e-3, 1e3)])
def test_a_log_axis_of_any_range_has_several_ticks(tmp_path, limits):
    with panels(tmp_path / "log.svg") as (axes,):
        axes.set(xscale="log", xlim=limits, yticks=[])
    assert 3 <= len(words_of(tmp_path / "log.svg")) <= 10


def test_a_legend_of_many_long_labels_covers_no_panel_and_stays_in_the_figure(tmp_path):
    with panels(tmp_path / "lines.svg", 2) as grid:
        for number in range(12):
            grid[number % 2].plot([0, number], label=f"{number} " + "long words " * number)
        legend_below(grid)
    figure = grid[0].figure
    box = figure.legends[0].get_window_extent()
    assert len(figure.legends[0].get_texts()) == 12
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1 and box.y0 >= 0
    assert all(box.y1 < axes.get_window_extent().y0 for axes in grid)


def test_seeds_that_validate_at_other_steps_are_averaged_where_all_have_run():
    curve = over_seeds([pd.Series({0: 4.0, 10: 2.0, 20: 1.0}), pd.Series({0: 2.0, 16: 0.4})])
    assert curve.index.tolist() == [0, 10, 16]
    assert curve["mean"].tolist() == pytest.approx([3, 1.5, 0.9])
    assert curve.loc[10, ["min", "max"]].tolist() == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("model=plain train.task_pool=null", "plain, task pool: none"),
        ("untrained model=ridge", "untrained ridge"),
        ("prior.graph.star.weight=0.5", "graph star weight: 0.5"),
        ("init=my first_run@1a2b", "init: my first_run@1a2b"),
        ("more_noise (not OOD)", "more noise (not OOD)"),
    ],
)
def test_figures_put_settings_into_words(label, words):
    assert readable(label) == words

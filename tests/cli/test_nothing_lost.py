"""What the commands do with users' files and disks: rows are accounted for, and nothing is lost."""

import pandas as pd
import pytest

TABLE = "shop,x,y\n" + "".join(
    f"{'ab'[i % 2]},{i * 7 % 30},{2.5 * (i * 7 % 30)}\n" for i in range(30)
)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data.csv").write_text(TABLE)
    return tmp_path / "data.csv"


@pytest.fixture
def predict(data):
    return ["predict", f"train={data}", f"test={data}", "target=y", "n_estimators=1"]


def test_both_commands_count_the_rows_that_they_leave_out(mtp, data, predict):
    data.write_text(f"{TABLE}Total,435,1087.5\n\nSource: registry 2024\n")
    predicted = mtp(*predict)
    assert len(pd.read_csv(predicted.folder / "predictions.csv")) == 30
    for result in (predicted, mtp("compare", f"data={data}", "target=y", "models=linear")):
        for shown in (result.out, (result.folder / "report.md").read_text()):
            assert shown.count("1 row of totals (line 32)") == 1
            assert shown.count("1 row of notes (line 34)") == 1

"""Label budgets, the spreadsheets that people fill in, and exports."""

import csv
import datetime
import json
import shutil
from contextlib import chdir
from pathlib import Path

import datasets
import openpyxl
import polars as pl
import pytest
from support import edit_params, make_workspace, repro_in_process, run_stages, save_tiny_model, write_jsonl

from rlvrlab.core.errors import UserError
from rlvrlab.core.records import Origin
from rlvrlab.data import label_sheets, sources
from rlvrlab.data.export import verl_row
from rlvrlab.data.labels import Desk
from rlvrlab.data.layouts import Layout
from rlvrlab.data.options import Columns, DataSource
from rlvrlab.data.tables import read_problems
from rlvrlab.pipeline import plan
from rlvrlab.stages.export import export_selection

BUDGET = {"label_budget": {"size": 5}}
ARMS = {
    "few": [BUDGET],
    "voted": [BUDGET, "majority_labels", "difficulty", "when2think"],
    "ttrl": [BUDGET, "ttrl"],
    "intuitor": [BUDGET, "intuitor"],
    "emrl": [BUDGET, {"emrl": {"reward": "logprob"}}],
    "co_rewarding": [BUDGET, {"co_rewarding": {"max_new_tokens": 4}}],
    "trapo": [BUDGET, {"trapo": {"warmup_epochs": 1}}],
    "geomin": [BUDGET, {"geomin": {"labelled_steps": 1}}],
}
# It prefers the gold in another column, so that a leak through one would change the weights.
VOTING = """
from dataclasses import replace
from exact import Exact

def leaky(problem):
    return replace(problem, answer=problem.extra.get("hint", problem.answer))

class Voting(Exact):
    def answer_in(self, rollout):
        return rollout.text or None

    def grade(self, batch, context):
        return super().grade([[replace(r, problem=leaky(r.problem)) for r in group] for group in batch], context)
"""
TO_TRAINING = "prepare", "pin", "check", "profile", "select", "reference", "train"


def workspace_with(folder, answer_of, arms=ARMS):
    make_workspace(folder, rewards=["voting.py:Voting"], arms={name: {"methods": each} for name, each in arms.items()})
    save_tiny_model(folder / "tiny", max_position_embeddings=512)  # room to ask for a paraphrase
    (folder / "voting.py").write_text(VOTING)
    questions = [f"{a}+{b}=" for a in range(5) for b in range(5)]
    rows = [{"question": text, "answer": answer_of(text), "hint": answer_of(text)} for text in questions]
    write_jsonl(folder / "data/raw/train.jsonl", [{key: value for key, value in row.items() if value} for row in rows])
    edit_params(folder, train__prompts_per_step=22, train__validate_every=0, evaluate={"greedy": False})
    if "intuitor" in arms:  # every first token has the same certainty
        edit_params(folder, arms__intuitor__train={"max_new_tokens": 2})
    return folder


def gold(question):
    return str((int(question[0]) + int(question[2])) % 3)


def adapters(folder):
    return {path.parts[-3]: path.read_bytes() for path in folder.glob("models/*/0/adapter_model.safetensors")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = workspace_with(tmp_path_factory.mktemp("labels") / "true", gold)
    with chdir(folder):
        run_stages()
    return folder


def test_withheld_labels_reach_no_update_and_bought_ones_do(finished, tmp_path):
    bought = {problem.prompt for problem in read_problems(finished / "data/selected/few/problems.parquet")}
    with chdir(workspace_with(tmp_path / "withheld", lambda text: gold(text) if text in bought else "7")):
        run_stages(*TO_TRAINING)
    assert len(bought) == 5 and adapters(tmp_path / "withheld") == adapters(finished)
    assert len(set(adapters(finished).values())) == len(ARMS)

    with chdir(
        workspace_with(tmp_path / "bought", lambda text: "7" if text in bought else gold(text), {"few": [BUDGET]})
    ):
        run_stages(*TO_TRAINING)
    assert adapters(tmp_path / "bought")["few"] != adapters(finished)["few"]


def test_the_report_has_labels_used_and_the_precision_of_weak_ones(finished):
    summary = json.loads((finished / "reports/summary.json").read_text())
    assert {row["cost"]["labels"] for row in summary["results"] if row["baseline"]} == {5}
    truth = {problem.id: problem.answer for problem in read_problems(finished / "data/prepared/train/problems.parquet")}
    votes = pl.read_parquet(finished / "models/ttrl/0/labels.parquet").filter(origin="voted").to_dicts()
    right = sum(row["groups"] for row in votes if row["answer"] == truth[row["id"]])
    assert 0 < summary["selection"]["ttrl"]["weak/precision"] == right / sum(row["groups"] for row in votes) < 1
    assert "weak/precision" not in summary["selection"]["few"]
    assert "against labels used" in (finished / "reports/report.html").read_text()


@pytest.mark.parametrize(("layout", "name"), [("verl", "out.parquet"), ("trl", "out"), ("trl", "out.parquet")])
def test_an_export_reads_back_as_the_selection_with_no_withheld_gold(finished, tmp_path, layout, name):
    with chdir(finished):
        export_selection("ttrl", tmp_path / name, layout)
        with pytest.raises(UserError, match="overwrites nothing"):
            export_selection("ttrl", tmp_path / name, layout)
    selected = read_problems(finished / "data/selected/ttrl/problems.parquet")
    read_back = sources.read(DataSource(path=str(tmp_path / name)))
    assert [(p.id, p.answer) for p in read_back] == [(p.id, p.answer) for p in selected]
    assert sum(problem.answer is not None for problem in read_back) == 5
    rows = datasets.load_from_disk(tmp_path / name) if name == "out" else pl.read_parquet(tmp_path / name).to_dicts()
    assert rows[0]["prompt"] == [{"role": "user", "content": selected[0].prompt}]
    assert {row.get("extra_info", row)["label_origin"] for row in rows} == {"bought", "none"}
    assert layout == "verl" or sum(row["hint"] is not None for row in rows) == 5


def test_a_weak_method_alone_withholds_gold_but_uses_a_partly_labelled_files_own(tmp_path):
    for name, answer_of in {"all": gold, "some": lambda text: gold(text) if text < "1" else None}.items():
        with chdir(workspace_with(tmp_path / name, answer_of, {"ttrl": ["ttrl"]})):
            run_stages("prepare", "select")
            pool, selected = (
                read_problems(Path(f"data/{at}/problems.parquet")) for at in ("prepared/train", "selected/ttrl")
            )
        validation = read_problems(tmp_path / name / "data/prepared/train/validation.parquet")
        assert len(pool) + len(validation) == 25 and all(problem.answer for problem in validation)
        expected = [Origin.GOLD if name == "some" and problem.answer else Origin.NONE for problem in pool]
        assert [problem.label.origin for problem in selected] == expected


def test_a_warm_up_on_the_withheld_answers_is_refused(tmp_path):
    with chdir(folder := workspace_with(tmp_path / "warm", gold, {"few": [BUDGET]})):
        edit_params(folder, warmup={"steps": 2})
        with pytest.raises(UserError, match=r"Name other data under warmup.data"):
            plan.jobs()


def test_without_a_budget_rows_that_lack_an_answer_are_not_gold(tmp_path):
    arms = {"some": [{"random_subset": {"share": 1.0}}]}
    with chdir(workspace_with(tmp_path / "some", lambda text: gold(text) if text < "1" else None, arms)):
        run_stages("prepare", "select")
        assert {p.answer is not None for p in read_problems(Path("data/selected/some/problems.parquet"))} == {True}


def test_a_code_tasks_label_is_its_tests():
    task = Layout(Columns()).problem({"prompt": "Add.", "test": "assert add(1, 2) == 3"})
    (bought,) = Desk([task], "arm", set(), label_is_answer=False).buy([task.withheld()])
    assert not task.withheld().extra and bought.extra == task.extra and not bought.is_unlabelled
    assert verl_row(bought, [])["extra_info"]["test"] == task.extra["test"]


def fill_in(request, answer_of, folder):
    book = openpyxl.load_workbook(request)
    for _, prompt, answer in book.active.iter_rows(min_row=2):
        answer.value = answer_of(prompt.value)
    book.save(folder / request.name)


@pytest.mark.slow
def test_a_user_with_no_labels_fills_in_a_sheet_and_dvc_goes_on(tmp_path, capsys):
    methods = [{"label_budget": {"size": 5, "choose": "disagreement"}}, "ttrl"]
    folder = workspace_with(tmp_path / "none", lambda text: None, {"mine": methods})
    with pytest.raises(SystemExit) as ended:
        repro_in_process(folder)
    assert ended.value.code
    (request,) = folder.glob("data/to_label/*.xlsx")
    assert f"mine needs 5 labels. Fill in the answer column of data/to_label/{request.name}" in capsys.readouterr().err

    fill_in(request, gold, folder / "data/labels")
    saved = {path: path.read_bytes() for path in (folder / "data/labels").iterdir()}
    ran = repro_in_process(folder)
    assert {"select-mine", "train-mine-0"} <= ran and not any("profile" in name for name in ran)
    summary = json.loads((folder / "reports/summary.json").read_text())
    assert summary["selection"]["mine"]["origin/bought"] == 5 and "weak/precision" not in summary["selection"]["mine"]
    assert saved == {path: path.read_bytes() for path in (folder / "data/labels").iterdir()}

    fill_in(request, lambda text: "1", folder / "data/labels")
    assert "train-mine-0" in repro_in_process(folder)


PROMPTS = ['=HYPERLINK("x")', "+1-2", "@A1", 'two\nlines, "quoted"; é', "bell\x07", "x" * 40_000]
ANSWERS = ["025", "1/2", "=5", "1.50", "-3", None]


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """Unlabelled problems, for which a request has been written."""
    monkeypatch.chdir(tmp_path)
    Path("data/labels").mkdir(parents=True)
    problems = [Layout(Columns()).problem({"prompt": text}).withheld() for text in PROMPTS]
    with pytest.raises(UserError, match="arm needs 6 labels"):
        Desk(problems, "arm", set()).buy(problems)
    return problems, next(tmp_path.glob("data/to_label/*.xlsx"))


def answers_of(problems):
    return [problem.answer for problem in Desk(problems, "arm", set()).buy(problems)]


def test_cells_stay_text_both_ways_and_a_blank_is_not_asked_for_again(asked):
    problems, request = asked
    book = openpyxl.load_workbook(request)
    assert all(cell.number_format == "@" and cell.data_type != "f" for row in book.active for cell in row)
    assert [row[1].value for row in book.active][1:5] == PROMPTS[:4]
    for row, answer in zip(book.active.iter_rows(min_row=2), ANSWERS, strict=True):
        row[2].value, row[2].data_type = answer, "s"
    book.save("data/labels/mine.xlsx")
    Path("data/labels/~$mine.xlsx").write_bytes(b"an open workbook's lock")
    assert answers_of(problems) == ANSWERS


@pytest.mark.parametrize(("encoding", "separator"), [("utf-8-sig", ","), ("cp1252", ";"), ("utf-16", "\t")])
def test_the_csv_holds_no_formula_and_reads_back_however_it_is_saved(asked, encoding, separator):
    problems, request = asked
    with request.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)
    with open("data/labels/mine.csv", "w", encoding=encoding, errors="replace", newline="") as file:
        filled = [[*row[:2], answer] for row, answer in zip(rows, ANSWERS, strict=True)]
        csv.writer(file, delimiter=separator).writerows([[name.title() for name in header], *filled[::-1]])
    assert answers_of(problems) == ANSWERS


def test_a_half_filled_request_is_never_written_over(asked):
    problems, request = asked
    fill_in(request, lambda text: "1", request.parent)
    before = request.read_bytes()
    with pytest.raises(UserError, match="save it under data/labels"):
        answers_of(problems)
    assert request.read_bytes() == before


def test_a_file_without_ids_is_matched_by_its_prompts(asked):
    write_jsonl(Path("data/labels/own.jsonl"), [{"question": text, "answer": "4"} for text in PROMPTS])
    assert answers_of(asked[0]) == ["4"] * 6


def test_retyped_and_conflicting_answers_are_refused_by_their_row(asked):
    problems, request = asked
    fill_in(request, lambda text: datetime.date(2026, 1, 2), Path("data/labels"))
    with pytest.raises(UserError, match=r"row 2: the answer has become a date.*as text"):
        answers_of(problems)
    fill_in(request, lambda text: "1", Path("data/labels"))
    id = label_sheets.PREFIX + problems[0].id
    for line, error in (
        (f"{id},2-Jan", "line 2: a spreadsheet seems to have turned"),
        (f"{id},2", r"line 2 answers '2', and .*row 2 '1'"),
        (f"{id[:-1]},1", "line 2: the id .* was changed"),
    ):
        Path("data/labels/more.csv").write_text(f"id,answer\n{line}\n")
        with pytest.raises(UserError, match=error):
            answers_of(problems)
    shutil.copy("data/labels/more.csv", "data/labels/broken.xlsx")
    with pytest.raises(UserError, match="cannot be read as a workbook"):
        answers_of(problems)

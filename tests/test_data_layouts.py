"""Which columns a problem is made from."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SHARED, write_jsonl

from rlvrlab.core.errors import UserError
from rlvrlab.data import sources
from rlvrlab.data.options import DataSource

USER = {"role": "user", "content": "q"}
SYSTEM = {"role": "system", "content": "s"}
REPLY = {"role": "assistant", "content": "It is 4."}
BOXED = "First \\boxed{1}, and so we get $\\boxed{\\left\\{\\frac{1}{2}\\right.}$."
VERL = {
    "data_source": "math_dapo",
    "prompt": [USER],
    "reward_model": {"ground_truth": "025", "style": "rule"},
    "extra_info": {"index": 3, "weight": 0.5},
    "images": [],
}


@pytest.fixture
def read(tmp_path):
    def read(*rows, parquet=False, **columns):
        path = tmp_path / ("a.parquet" if parquet else "a.jsonl")
        pq.write_table(pa.Table.from_pylist(list(rows)), path) if parquet else write_jsonl(path, rows)
        return sources.read(DataSource(path=str(path), columns=columns))

    return read


@pytest.mark.parametrize("parquet", [False, True])
@pytest.mark.parametrize(
    ("row", "prompt", "answer", "demonstration"),
    [
        (VERL, [USER], "025", None),
        ({"prompt": "q"}, "q", None, None),
        ({"prompt": [SYSTEM, USER], "solution": "$1/2$"}, [SYSTEM, USER], "$1/2$", None),
        ({"prompt": [USER], "completion": [REPLY]}, [USER], None, "It is 4."),
        ({"prompt": "q", "chosen": "a", "rejected": "b"}, "q", None, None),
        ({"question": "q", "answer": "2+2=4\n#### 1,004"}, "q", "1,004", "2+2=4\n#### 1,004"),
        ({"question": "q", "ground_truth": "2+2=4\nA: 4"}, "q", "4", "2+2=4\nA: 4"),
        ({"problem": "q", "solution": BOXED}, "q", "\\left\\{\\frac{1}{2}\\right.", BOXED),
        ({"problem": "q", "solution": "So $\\boxed 9$."}, "q", "9", "So $\\boxed 9$."),
        ({"problem": "q", "solution": BOXED, "answer": "7"}, "q", "7", BOXED),
        ({"problem": "q", "solution": "This is left to you."}, "q", None, "This is left to you."),
        ({"problem": "q", "answer": "\\boxed{7}"}, "q", "7", None),
        ({"messages": [USER, REPLY], "ground_truth": ["4"], "dataset": "gsm8k"}, [USER], "4", "It is 4."),
        ({"messages": [USER, REPLY, USER], "ground_truth": "4"}, [USER, REPLY, USER], "4", None),
        ({"question": "q", "answer": None, "metadata": {"n": 1}}, "q", None, None),
        ({"question": "q", "answer": "#.###\n####1"}, "q", "#.###\n####1", None),
        ({"question": "q", "answer": "B: knave\nA: knight"}, "q", "B: knave\nA: knight", None),
        ({"question": "q", "answer": [1, 2]}, "q", "[1, 2]", None),
        ({"question": "q", "answer": "\\boxed{1}, \\boxed{2}"}, "q", "\\boxed{1}, \\boxed{2}", None),
        ({"question": "q", "answer": None, "label": "algebra"}, "q", None, None),
        ({"question": "q", "label": "4"}, "q", "4", None),
        ({"question": "q", "answer": 0}, "q", "0", None),
        ({"question": "q", "context": "c", "final_answer": ["2"], "solution": ["s", "t"]}, "c\n\nq", "2", "s"),
        (
            {"prompt": "\ndef f():\n", "canonical_solution": "  pass\n", "image": "python:3"},
            "\ndef f():\n",
            None,
            "  pass\n",
        ),
        ({"prompt": [{"role": "user", "content": [{"type": "text", "text": "q"}]}]}, [USER], None, None),
        ({"prompt": str([USER]), "reward_model": '{"ground_truth": 1.50}'}, [USER], "1.50", None),
    ],
)
def test_a_layout_is_recognised_and_its_other_columns_are_kept(read, parquet, row, prompt, answer, demonstration):
    [problem] = read(row, parquet=parquet)
    assert (problem.prompt, problem.answer, problem.demonstration) == (prompt, answer, demonstration)
    assert problem.extra == {k: v for k, v in row.items() if k not in ("prompt", "question", "problem", "messages")}


def test_named_columns(read):
    row = {"prompt": "unused", "task": {"turns": ["q"], "Gold": 1.5}, "answer": "unused", "how": "so"}
    [problem] = read(row, prompt="task.turns.0", answer="task.gold", demonstration="how")
    assert (problem.prompt, problem.answer, problem.demonstration, problem.extra) == ("q", "1.5", "so", row)
    with pytest.raises(UserError, match=r"no row has a value in 'answr'.* Did you mean 'answer'"):
        read(row, answer="answr")
    with pytest.raises(UserError, match="line 1: no prompt column 'text'"):
        read(row, prompt="text")


def test_an_id_follows_the_content_of_the_prompt(read):
    same = read({"question": "q", "answer": 1}, {"problem": " q\r\n"}, {"messages": [USER, REPLY]})
    others = read({"question": "Q"}, {"messages": [SYSTEM, USER]})
    assert len({p.id for p in same}) == 1 and len({p.id for p in same + others}) == 3


@pytest.mark.parametrize(
    ("prompt", "message"), [([SYSTEM, REPLY], "ask nothing"), (["a", "b"], "not a message"), (" ", "is empty")]
)
def test_a_row_without_a_usable_prompt(read, prompt, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read({"prompt": "q"}, {"prompt": prompt, "answer": "1"})


def shared_file(name):
    if not (path := SHARED / "data" / name).exists():
        pytest.skip("../shared/data is absent")
    return path


@pytest.mark.parametrize(
    ("name", "prompt", "gold"),
    [
        ("gsm8k_test", "question", lambda row: row["answer"].split("#### ")[1]),
        ("gsm8k_train_2000", "question", lambda row: row["answer"].split("#### ")[1]),
        ("gsm8k_model_solutions", "question", lambda row: row["ground_truth"].split("\nA: ")[-1]),
        ("math500", "problem", lambda row: row["answer"]),
        ("math_model_outputs", "question", lambda row: row["answer"]),
        ("olympiadbench", "question", lambda row: row["final_answer"][0].strip()),
        ("humaneval", "prompt", lambda row: None),
    ],
)
def test_every_row_of_the_public_files(name, prompt, gold):
    path = shared_file(f"{name}.jsonl")
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    for row, problem in zip(rows, sources.read(DataSource(path=str(path))), strict=True):
        assert (problem.answer, problem.prompt, problem.extra) == (gold(row), row.pop(prompt), row)
        assert problem.demonstration


def test_the_last_box_of_each_math_solution_is_its_published_answer():
    path = shared_file("math500.jsonl")
    problems = sources.read(DataSource(path=str(path), columns={"answer": "solution"}))
    assert [p.answer for p in problems] == [p.extra["answer"] for p in problems]


def test_a_list_of_molecules():
    path = shared_file("zinc_test.smi")
    assert [p.prompt for p in sources.read(DataSource(path=str(path)))] == path.read_text().split()

"""The role that embeds texts: its three kinds, its cache, and its place in the pipeline."""

import sqlite3
import string
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from mock_server import KEY, embeddings, failure, serving
from support import edit_params, repro_in_process, run_stages
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel, BertTokenizer

from rlvrlab.core.errors import UserError
from rlvrlab.core.files import read_json
from rlvrlab.core.options import Runtime
from rlvrlab.core.service import Ledger
from rlvrlab.data.tables import read_table
from rlvrlab.engines import loading, source
from rlvrlab.engines.embedding import DEFAULT_EMBEDDER, cache
from rlvrlab.engines.embedding.embedder import Embedder
from rlvrlab.engines.embedding.encoders import LocalEncoder, Ngrams, ServedEncoder
from rlvrlab.engines.endpoint.options import Endpoint
from rlvrlab.pipeline import plan
from rlvrlab.stages.preflight import preflight

WINDOW = 16  # tokens, of which 8 are text
TEXTS = ["a b", "c d e f g h", "1", "b " * 30]
EMBEDS = """
from rlvrlab.core.seams import Measure, Precompute, Transform

class Before(Precompute):
    name, roles = "vectors", frozenset({"embedder"})

    def compute(self, problems, grade, context):
        vectors = context.models.embed([problem.text for problem in problems])
        return {problem.id: {"first": float(vector[0])} for problem, vector in zip(problems, vectors)}

class During(Transform):
    roles = frozenset({"embedder"})

    def apply(self, batch, step):
        step.meter.add("during/width", step.models.embed([group[0].text for group in batch]).shape[1])
        return batch

class After(Measure):
    roles = frozenset({"embedder"})

    def measure(self, batch, context):
        return [{"width": len(vector)} for vector in context.models.embed([group[0].text for group in batch])]

class Undeclared(During):
    roles = frozenset()
"""


def save_encoder(folder, seed=0):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, *string.digits, "+", "="]
    BertTokenizer({word: id for id, word in enumerate(words)}, model_max_length=WINDOW).save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(seed)
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=WINDOW, **sizes)).save_pretrained(folder)
    return folder


def local(name, place):
    source.pin(str(name), place / "pinned")
    return Embedder(LocalEncoder(place / "pinned", Runtime(device="cpu")), place / "cache")


def mean_state(folder, text):
    """The oracle: transformers alone."""
    with torch.no_grad():
        states = AutoModel.from_pretrained(folder)(**AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt"))
    return states.last_hidden_state[0].mean(0).numpy()


def unit(vector):
    return np.array(vector) / np.linalg.norm(vector)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    with serving() as server:
        server.answer = lambda body: embeddings([(1 + text.count("a"), text.count("b")) for text in body["input"]])
        yield server


def served(server, folder, **settings):
    endpoint = Endpoint(url=server.url, model="m", key_env="TEST_KEY", retries=0, **settings)
    return Embedder(ServedEncoder("near", endpoint), folder)


def test_a_local_model_gives_its_mean_state_and_reads_past_its_window(encoder, tmp_path):
    opening = "a b c d e f g h "
    short, long = local(encoder, tmp_path).embed(["a b", opening + "1 2"], ledger := Ledger())
    assert short == pytest.approx(unit(mean_state(encoder, "a b")), abs=1e-6)
    assert long == pytest.approx(unit(8 * mean_state(encoder, opening) + 2 * mean_state(encoder, "1 2")), abs=1e-6)
    assert ledger == {"embedder/embedded": 12}


def test_neither_the_batch_nor_the_cache_changes_a_vector_or_the_ledger(encoder, tmp_path):
    together = local(encoder, tmp_path / "one").embed(TEXTS, cold := Ledger())
    other = local(encoder, tmp_path / "other")
    assert np.array_equal(together, np.concatenate([other.embed([text], Ledger()) for text in TEXTS[::-1]])[::-1])
    again = local(encoder, tmp_path / "one")
    assert np.array_equal(together, again.embed(TEXTS, warm := Ledger())) and warm == cold
    assert "model" not in vars(again.encoder)  # nothing was loaded


def test_other_weights_in_the_same_folder_have_their_own_cache(tmp_path):
    first, second = (local(save_encoder(tmp_path / "e", seed), tmp_path).embed(["a"], Ledger()) for seed in (0, 1))
    assert not np.allclose(first, second)


@pytest.mark.parametrize("kind", ["ngrams", "local", "served"])
def test_every_text_gets_a_unit_vector_and_image_marks_are_left_out(kind, encoder, server, tmp_path):
    embedder = {"ngrams": Embedder(Ngrams()), "local": local(encoder, tmp_path), "served": served(server, tmp_path)}
    vectors = embedder[kind].embed(["", " \n", "<image>", "a", "<image>a", "\ud83d", "\x00", "é" * 3000], Ledger())
    assert vectors.dtype == np.float32 and np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert (vectors[:3] == vectors[0]).all() and (vectors[3] == vectors[4]).all()
    assert len(embedder[kind].embed([], Ledger())) == 0


def test_ngrams_put_like_spellings_together():
    first, near, far = Embedder(Ngrams()).embed(["add 12 and 30", "add 12 and 31", "sort these words"], Ledger())
    assert first @ near > 0.7 > 0.2 > abs(first @ far)


def test_a_server_gets_each_text_once_and_long_ones_in_pieces(server, tmp_path):
    texts = ["ab", "a" * 1000 + "b" * 500, "ab"]
    vectors = served(server, tmp_path, body={"dimensions": 2}).embed(texts, cold := Ledger())
    pooled = unit(1000 * np.array([1001, 0]) + 500 * np.array([1, 500]))
    assert vectors == pytest.approx(np.array([unit([2, 1]), pooled, unit([2, 1])]))
    assert np.array_equal(served(server, tmp_path, body={"dimensions": 2}).embed(texts, warm := Ledger()), vectors)
    assert warm == cold == {"embedder/embedded": 10} and [body["dimensions"] for body in server.bodies] == [2, 2]
    assert server.paths == {"/v1/embeddings"} and server.headers[0]["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (failure(400, f"too long for {KEY}"), r"refused the text 'b' \(HTTP 400: too long for \[key\]"),
        (embeddings([]), "not a vector for each text"),
        (embeddings([[None, 1]]), "not a vector for each text"),
        (embeddings([[0, 0]]), "a zero or NaN vector"),
    ],
)
def test_a_bad_answer_is_an_error_and_what_came_before_it_is_kept(server, tmp_path, answer, said):
    server.play(embeddings([[1, 0]]), answer, embeddings([[0, 1]]))
    with pytest.raises(UserError, match=said):
        served(server, tmp_path, concurrency=1).embed(["a", "b"], Ledger())
    assert served(server, tmp_path).embed(["a", "b"], Ledger()).tolist() == [[1, 0], [0, 1]]


def test_stages_side_by_side_agree_though_the_server_never_answers_alike(server, tmp_path):
    server.answer = lambda body: embeddings([[1, np.random.default_rng().random()]])
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: served(server, tmp_path).embed(list("abcdef"), Ledger()), range(3)))
    assert all(np.array_equal(each, results[0]) for each in results)


def test_a_full_cache_drops_its_oldest_and_a_damaged_one_says_what_to_do(server, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3 * 8)
    embedder = served(server, tmp_path, concurrency=1)
    assert len(embedder.embed(list("abcde"), Ledger())) == 5
    assert embedder.cache.read("abcde").keys() == set("cde")
    with closing(sqlite3.connect(embedder.cache.file)) as database:
        assert database.execute("SELECT count(*) FROM vectors").fetchone() == (3,)
    embedder.cache.file.write_text("damaged" * 100)
    with pytest.raises(UserError, match="delete the file"):
        embedder.embed(["a"], Ledger())


def use(folder, *parts, **params):
    (folder / "embeds.py").write_text(EMBEDS)
    edit_params(folder, arms={"a": {"methods": [f"embeds.py:{part}" for part in parts]}}, **params)


def test_the_default_is_pinned_only_where_a_part_embeds(here):
    def pinned():
        return {job.options["model"] for job in plan.jobs() if job.kind == "pin"}

    assert pinned() == {"tiny"}
    use(here, "During")
    assert pinned() == {"tiny", DEFAULT_EMBEDDER}


@pytest.mark.parametrize("name", ["ngram", "a", "lab"])
def test_what_cannot_embed_is_refused(here, name):
    use(here, "During", roles={"embedder": name})
    with pytest.raises(UserError, match=r"is no embedder.*ngrams"):
        plan.jobs()


def test_a_measure_gets_the_default(here):
    use(here, evaluate={"measures": ["embeds.py:After"]})
    edit_params(here, arms={"a": {"methods": ["grpo"]}})
    assert all("role/embedder" in job.inputs for job in plan.jobs() if job.kind == "evaluate")


def test_a_blank_role_is_refused(here):
    use(here, "During", roles={"embedder": ""})
    with pytest.raises(UserError, match=r"roles\.embedder is blank"):
        plan.jobs()


@pytest.mark.parametrize(("name", "width"), [("ngrams", 1024), ("encoder", 32), ("near", 2)])
def test_stages_embed_and_one_that_only_embeds_loads_no_policy(here, server, monkeypatch, name, width):
    save_encoder(here / "encoder")
    use(here, "Before", "During", roles={"embedder": name}, endpoints={"near": {"url": server.url, "model": "m"}})
    preflight()
    with monkeypatch.context() as patched:
        patched.setattr(loading, "load", None)
        run_stages("prepare", "pin", "check", "reference")
    assert len(read_table(Path("data/reference/a/vectors.parquet"))) == 25
    run_stages("train")
    run = read_json(here / "models/a/0/run.json")
    assert run["history"][-1]["during/width"] == width and server.paths <= {"/v1/embeddings"}
    assert ({"embedder/embedded", "reference/embedder/embedded"} <= run["ledger"].keys()) == (name != "ngrams")


def test_a_part_must_declare_the_role(here):
    use(here, "Undeclared")
    with pytest.raises(UserError, match="did not declare"):
        run_stages()


@pytest.mark.slow
def test_the_default_model_knows_meaning(tmp_path):
    texts = ["How many apples are left?", "What number of apples remains?", "Integrate the sine of x."]
    vectors = local(DEFAULT_EMBEDDER, tmp_path).embed(texts, Ledger())
    weights = source.resolve(tmp_path / "pinned").weights
    assert len(weights.revision) == 40 and (weights.folder() / "1_Pooling/config.json").exists()
    assert vectors[0] == pytest.approx(unit(mean_state(weights.folder(), texts[0])), abs=1e-5)
    assert vectors[0] @ vectors[1] > 0.7 > 0.3 > vectors[0] @ vectors[2]
    assert np.array_equal(local(DEFAULT_EMBEDDER, tmp_path / "fresh").embed(texts[1:2], Ledger()), vectors[1:2])


@pytest.mark.slow
def test_dvc_reruns_what_embeds_when_the_embedder_changes(here):
    arms = {"default": {"methods": ["bv_blend"]}, "own": {"methods": ["bv_blend"], "roles": {"embedder": "encoder"}}}
    edit_params(here, arms=arms | {"hashed": {"methods": ["bv_blend"], "roles": {"embedder": "ngrams"}}})
    save_encoder(here / "encoder")
    assert {"reference-default", "reference-own", "reference-hashed"} <= repro_in_process(here)
    save_encoder(here / "encoder", seed=1)
    assert {name for name in repro_in_process(here) if name.startswith(("reference", "train"))} == {
        "reference-own",
        "train-own-0",
    }

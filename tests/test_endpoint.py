"""An endpoint in a role, against a mock that fails in every way that servers do."""

import json
import signal
import subprocess
import sys
import time
import traceback
from base64 import b64decode
from io import BytesIO
from threading import Barrier, Event

import pytest
from mock_server import HANG_UP, KEY, completion, failure, serving
from PIL import Image as Pillow
from support import PROBLEM, bare_step

from rlvrlab.core.environment import Episode, Interactive
from rlvrlab.core.episodes import advance, sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.images import Image
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import Problem, Stop
from rlvrlab.core.service import Ledger, Partner, Request, Steering
from rlvrlab.engines.endpoint.model import EndpointModel
from rlvrlab.engines.endpoint.options import Endpoint

QUESTION = [{"role": "user", "content": "1+2=? ¿é"}]
SOON = {"retry_after_ms": 1}


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def connect(server, tmp_path, monkeypatch):
    """Each call is as a new process would be: only the disk is shared."""
    monkeypatch.setenv("TEST_KEY", KEY)

    def connect(role="judge", **settings):
        endpoint = Endpoint(**{"url": server.url, "model": "m", "key_env": "TEST_KEY", "retries": 2} | settings)
        return EndpointModel(role, "big", endpoint, tmp_path / "replies", Ledger())

    return connect


def ask(model, seeds=(0,), messages=QUESTION, **sampling):
    return model.generate([Request(PROBLEM, model.encode(messages), seed) for seed in seeds], Sampling(**sampling))


def kept(tmp_path):
    return list(tmp_path.glob("replies/*/*.json"))


def test_a_request_carries_the_messages_and_the_sampling(server, connect):
    server.play(completion("<think>hm</think> 3", tokens=5))
    model = connect(body={"reasoning_effort": "low", "top_p": None})
    (rollout,) = ask(model, max_new_tokens=9, temperature=0.5, top_k=4)
    assert 0 <= server.bodies[0].pop("seed") < 2**31
    sent = {"max_tokens": 9, "temperature": 0.5, "top_k": 4, "reasoning_effort": "low"}
    assert server.bodies == [{"model": "m", "messages": QUESTION} | sent]
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert (rollout.reply, rollout.stop, rollout.written) == ("3", Stop.FINISHED, 5)
    assert model.ledger == {"judge/generated": 5, "judge/prompted": 7}


def test_no_more_than_the_concurrency_is_ever_in_flight_and_order_is_kept(server, connect):
    together = Barrier(3, timeout=20)  # breaks if fewer come at once

    def answer(body):
        together.wait()
        time.sleep(0.02)  # room for a fourth to arrive
        return completion(body["messages"][0]["content"])

    server.answer, model = answer, connect(concurrency=3, retries=0)
    requests = [Request(PROBLEM, model.encode([{"role": "user", "content": str(n)}]), 0) for n in range(12)]
    assert [rollout.text for rollout in model.generate(requests, Sampling())] == list(map(str, range(12)))
    assert server.most_at_once == 3


def test_a_rerun_costs_no_calls_needs_no_key_and_is_charged_the_same(server, connect):
    first, second = connect(), connect(concurrency=1, retries=0, timeout=5, key_env="NOT_SET")
    texts = [[rollout.text for rollout in ask(model, [0, 1, 2, 2])] for model in (first, second)]
    assert texts[0] == texts[1] and len(set(texts[0])) == len(server.bodies) == 3
    assert first.ledger == second.ledger == {"judge/generated": 12, "judge/prompted": 28}


def test_whatever_can_change_a_reply_misses_the_cache(server, connect):
    model, seedless = connect(), connect(body={"seed": None})
    ask(model)
    ask(model, temperature=0)
    ask(model, max_new_tokens=5)
    ask(model, messages=[{"role": "user", "content": "other"}])
    ask(connect(model="other"))
    ask(connect(url=f"{server.url}/other"))
    ask(seedless, [0, 1])
    assert len(server.bodies) == 8 and server.bodies[-1] == server.bodies[-2]


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "te', b"[]", b'{"format": 1}', b'{"format": 9}', b"\xff"])
def test_a_damaged_reply_is_asked_for_again(server, connect, tmp_path, damage):
    (before,) = ask(model := connect())
    (file,) = kept(tmp_path)
    file.write_bytes(damage)
    assert ask(model)[0].text == before.text and len(server.bodies) == 2
    assert json.loads(file.read_text())["format"] == 1


def test_replies_that_arrive_are_kept_when_another_fails(server, connect):
    model, refused = connect(concurrency=2), Event()
    requests = [Request(PROBLEM, model.encode([{"role": "user", "content": str(n)}]), 0) for n in range(30)]

    def answer(body):
        if body["messages"][0]["content"] == "0":
            while len(server.bodies) < 2:
                time.sleep(0.005)
            refused.set()
            return failure(400)
        refused.wait(20)
        time.sleep(0.1)
        return completion("early")

    server.answer = answer
    with pytest.raises(UserError, match="HTTP 400"):
        model.generate(requests, Sampling())
    arrived = len(server.bodies) - 1
    assert 1 <= arrived < 29 and not model.ledger
    server.play(completion("late"))
    assert [rollout.text for rollout in model.generate(requests, Sampling())].count("early") == arrived
    assert len(server.bodies) == 31


def test_of_two_replies_to_one_question_the_first_to_arrive_stands(server, connect):
    def answer(body):
        server.play(completion("first"))
        ask(connect())
        return completion("second")

    server.answer = answer
    assert [ask(connect())[0].text for _ in range(2)] == ["first", "first"]


ASKS_FOR_20 = """
import pathlib, signal, sys
from rlvrlab.core.service import Ledger, Problem, Partner, Request, Sampling
from rlvrlab.engines.endpoint.model import Endpoint, EndpointModel

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
endpoint = Endpoint(url=sys.argv[1], model="m", concurrency=2)
model = EndpointModel("judge", "big", endpoint, pathlib.Path("replies"), Ledger())
asked = model.encode([{"role": "user", "content": "1"}])
model.generate([Request(Problem("p", "1"), asked, seed) for seed in range(20)], Sampling())
"""


@pytest.mark.slow
def test_processes_share_the_cache_and_lose_nothing_when_killed_or_interrupted(server, connect, tmp_path):
    done, allowed = Event(), iter([True] * 12)
    server.answer = lambda body: completion(str(body["seed"])) if next(allowed, False) else done.wait(200) and HANG_UP
    processes = [subprocess.Popen([sys.executable, "-c", ASKS_FOR_20, server.url], cwd=tmp_path) for _ in range(2)]
    try:
        while len(server.bodies) < 12 + 4:  # until all four connections wait on a silent server
            assert all(process.poll() is None for process in processes)
            time.sleep(0.05)
        for process, ending in zip(processes, (signal.SIGKILL, signal.SIGINT), strict=True):
            process.send_signal(ending)
            assert process.wait(60) == -ending
    finally:
        done.set()
        for process in processes:
            process.kill()
    arrived = [json.loads(file.read_text())["text"] for file in kept(tmp_path)]
    server.play(completion("late"))
    texts = [rollout.text for rollout in ask(connect(), range(20), [{"role": "user", "content": "1"}])]
    assert len(arrived) >= 6 and sorted(texts) == sorted(arrived + ["late"] * (20 - len(arrived)))


@pytest.mark.parametrize("fault", [failure(429, **SOON), failure(500, **SOON), (503, "<html>", SOON), HANG_UP])
def test_a_passing_fault_is_retried(server, connect, fault):
    server.play(fault, completion("3"))
    assert ask(connect())[0].text == "3" and len(server.bodies) == 2


def test_retry_after_is_waited_for(server, connect):
    times = []

    def answer(body):
        times.append(time.monotonic())
        return completion() if times[1:] else failure(429, retry_after=0.7)  # its own back-off is at most 0.5

    server.answer = answer
    ask(connect())
    assert times[1] - times[0] >= 0.7


def test_a_time_out_is_retried_and_then_named(server, connect):
    done = Event()
    server.answer = lambda body: done.wait(20) and HANG_UP
    with pytest.raises(UserError, match=r"timed out.*raise timeout"):
        ask(connect(timeout=0.2, retries=1))
    done.set()
    assert len(server.bodies) == 2


@pytest.mark.parametrize(
    ("fault", "calls", "message"),
    [
        (failure(400, "the context is 5 tokens"), 1, r"refused the problem '1\+2='.*the context is 5 tokens"),
        (failure(400, f"bad header Bearer {KEY}, or {KEY[:12]}..."), 1, r"Bearer \[key\] or \[key\]"),
        (failure(400, "'temperature' does not support 0"), 1, "set body: {temperature: null}"),
        (failure(400, "'max_tokens' or 'max_completion_tokens' is too large"), 2, "is too large"),
        (failure(401, f"wrong key {KEY}"), 1, "denied access.*TEST_KEY"),
        (failure(403), 1, "denied access"),
        (failure(404, "no model m"), 1, "no model m.*Check model"),
        (failure(307, location="/elsewhere"), 1, "no such address"),
        (failure(429, "quota", **SOON), 3, "rate limit.*Lower concurrency"),
        ((502, f"<html>\n{KEY}</html>", SOON), 3, "failed, with retries: 2.*502"),
        ("", 1, "an empty body"),
        ("<html>", 1, "not a chat completion"),
        ({"error": {"message": f"overloaded for {KEY}"}}, 1, "an error, 'overloaded for"),
        ({"choices": []}, 1, "not a chat completion"),
        (completion(5), 1, "not a chat completion"),
        (completion(None), 1, "content is null"),
        (completion(tokens=None), 1, "without usage"),
        (completion(tokens=0), 1, "without usage"),
        (completion("", "content_filter"), 1, r"'1\+2='.*content filter"),
        (completion("1", "abort"), 1, "neither ended"),
    ],
)
def test_a_lasting_fault_is_one_error_and_never_an_answer(server, connect, tmp_path, fault, calls, message):
    server.play(fault)
    with pytest.raises(UserError, match=message) as caught:
        ask(connect())
    assert len(server.bodies) == calls and not kept(tmp_path)
    assert "\n" not in str(caught.value) and KEY[:12] not in "".join(traceback.format_exception(caught.value))


def test_a_server_that_hangs_up_every_time_is_named(server, connect):
    server.play(HANG_UP)
    with pytest.raises(UserError, match=f"endpoint big, at {server.url}, could not be reached"):
        ask(connect(retries=0))


@pytest.mark.parametrize(
    ("answer", "text", "stop"),
    [
        (completion("1", "length"), "1", Stop.TRUNCATED),
        (completion(None, "length"), "", Stop.TRUNCATED),
        (completion(None, reasoning_content="hm"), "", Stop.FINISHED),
        (completion(None, tokens=1), "", Stop.FINISHED),
        (completion("", tokens=0), "", Stop.FINISHED),
        (completion(None, refusal="I cannot."), "I cannot.", Stop.FINISHED),
        (completion([{"type": "thinking"}, {"type": "text", "text": "3"}]), "3", Stop.FINISHED),
        (completion("3\ud83d"), "3?", Stop.FINISHED),
        (json.dumps(completion(f"you sent {KEY}")).replace("/", "\\/"), "you sent [key]", Stop.FINISHED),
    ],
)
def test_unusual_replies_are_read(server, connect, answer, text, stop):
    server.play(answer)
    model = connect()
    assert [(rollout.text, rollout.stop) for rollout in ask(model) + ask(model)] == [(text, stop)] * 2


def test_it_learns_once_that_a_server_wants_max_completion_tokens_and_no_seed(server, connect):
    def answer(body):
        if "max_tokens" in body:
            return failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return (422, {"detail": "Unexpected fields: {'seed'}"}, {}) if "seed" in body else completion()

    server.answer = answer
    assert len(ask(connect(concurrency=1), range(4), max_new_tokens=9)) == 4
    assert len(server.bodies) == 2 + 4 and server.bodies[-1]["max_completion_tokens"] == 9
    ask(connect(), range(4), max_new_tokens=9)
    assert len(server.bodies) == 6


def test_a_server_that_ignores_the_limit_is_warned_of_once(server, connect, capsys):
    server.play(completion(tokens=50))
    assert [rollout.written for rollout in ask(connect(), [0, 1], max_new_tokens=5)] == [50, 50]
    assert capsys.readouterr().err.count("past a limit of 5") == 1


def test_a_server_that_seems_to_ignore_the_temperature_is_warned_of(server, connect, capsys):
    ask(connect(), range(17))
    server.play(completion("always"))
    ask(connect(), range(17), temperature=0)
    assert not capsys.readouterr().err
    ask(connect(), range(17), temperature=0.7)
    assert "heeds the temperature" in capsys.readouterr().err


@pytest.mark.parametrize("key_env", [None, "TEST_KEY"])
def test_nothing_meant_for_openai_is_sent_unasked(server, connect, monkeypatch, key_env):
    with serving() as other:
        for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"OPENAI_{name}", "ambient")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: ambient\nauthorization: ambient")
        for name, value in (("OPENAI_BASE_URL", other.url), ("http_proxy", other.url[:-3]), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
        ask(connect(key_env=key_env))
    assert not other.bodies and "ambient" not in str(server.headers)
    assert server.headers[0].get("authorization") == (key_env and f"Bearer {KEY}")


def test_images_are_sent_in_their_places_and_cached_by_content(server, connect, tmp_path):
    def picture(colour):
        Pillow.new("RGBA", (2, 2), colour).save(file := BytesIO(), "PNG")
        return Image.of(file.getvalue())

    red, clear, model = picture("red"), picture((0, 0, 0, 0)), connect()
    (tmp_path / "red.png").write_bytes(red.content())
    for images in ([red, clear], [Image(red.digest, str(tmp_path / "red.png")), clear], [clear, red]):
        ask(model, messages=[{"role": "user", "content": "<image>or<image>", "images": images}])
    assert len(server.bodies) == 2
    first, text, second = server.bodies[0]["messages"][0]["content"]
    files = (BytesIO(b64decode(part["image_url"]["url"].partition(",")[2])) for part in (first, second))
    assert [Pillow.open(file).getpixel((0, 0)) for file in files] == [(255, 0, 0), (255, 255, 255)]
    assert text == {"type": "text", "text": "or"}


class Doubling(Episode):
    def step(self, action):
        return [{"role": "tool", "content": call.fault or str(2 * call.arguments["n"])} for call in action.calls]


class WithATool(Interactive):
    def tools(self, problem):
        return [{"type": "function", "function": {"name": "double"}}]

    def reset(self, problem):
        return Doubling()


def test_under_evaluation_it_plays_episodes_with_the_apis_tool_calls(server, connect):
    def answer(body):
        question, *later = body["messages"]
        if later:
            return completion(" ".join(f"{m['tool_call_id']}={m['content'][:13]}" for m in later[1:]), tokens=2)
        written = {"a": json.dumps({"n": int(question["content"])}), "b": "{"}
        calls = [{"id": id, "function": {"name": "double", "arguments": text}} for id, text in written.items()]
        return completion(None, "tool_calls", 4, tool_calls=calls)

    server.answer = answer
    step = bare_step(models={"policy": connect("policy")}, environment=WithATool())
    batch = sample_groups([Problem("p", "3"), Problem("q", "5")], 1, step)
    assert [(r.text, r.written, r.stop) for (r,) in batch] == [
        (f"a={n} b=the arguments", 6, Stop.FINISHED) for n in (6, 10)
    ]
    assert [body["max_tokens"] for body in server.bodies] == [10, 10, 6, 6]
    assert [call["id"] for call in server.bodies[-1]["messages"][1]["tool_calls"]] == ["a", "b"]
    assert all(body["tools"][0]["function"]["name"] == "double" for body in server.bodies)


def test_whatever_needs_tokens_is_refused_without_a_call(server, connect):
    model = connect()
    paused = ask(model)[0]
    paused.stop, context = Stop.PAUSED, model.encode(QUESTION)
    for use in (
        lambda: model.score([paused]),
        lambda: model.last_states([paused]),
        lambda: model.heads,
        lambda: model.input_gradients([]),
        lambda: model.lowest_tokens([]),
        lambda: model.generate([Request(PROBLEM, context, 0, Steering(partner=Partner("policy", max)))], Sampling()),
        lambda: model.encode_text("1"),
        lambda: model.decode([1]),
        lambda: model.generate([Request(PROBLEM, (0, 5, 600), 0)], Sampling()),
        lambda: model.generate([Request(PROBLEM, context, 0, Steering(forced=(5,)))], Sampling()),
        lambda: advance([paused], bare_step(models={"judge": model}), role="judge"),
    ):
        with pytest.raises(UserError, match="tokens or scores from the judge"):
            use()
    assert len(server.bodies) == 1


def test_a_reply_that_is_all_thinking_gets_a_warning(server, connect, capsys):
    server.play(completion(None, "length", 4))
    assert ask(connect(), max_new_tokens=4)[0].text == ""
    assert "before it wrote any text" in capsys.readouterr().err

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from support import EOS, POOL, bare_step, gradient, load_plain, make_run, serve, trainer_for, weights

from rlvrlab.core.episodes import sample_groups
from rlvrlab.core.errors import UserError
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import Problem, flatten
from rlvrlab.methods.divergences import jensen_shannon, with_tail
from rlvrlab.methods.updates.ptd_po import TEACHER_IDS, UNTUTORED, PtdPo
from rlvrlab.methods.updates.tutor_hints import Hints, WrittenHints, states_answer
from rlvrlab.verifiers.rewards import Math

HINT = "uubb"
TABLES = {"hints": {problem.id: {"text": HINT * (problem is not POOL[3])} for problem in POOL}}
OPTIONS = {"template": " {hint}", "top_k": 4}


@pytest.mark.parametrize(("k", "expected"), [(2, 0.0906), (4, 0.1110)])
def test_the_worked_divergences(k, expected):
    teacher, student = (torch.tensor([p]).log()[:, :k] for p in ([0.5, 0.3, 0.1, 0.1], [0.2, 0.2, 0.5, 0.1]))
    assert float(jensen_shannon(with_tail(teacher), with_tail(student))) == pytest.approx(expected, abs=1e-4)


def tutored(folder, **options):
    """Groups that are all wrong, mixed, all right, and all wrong with no hint."""
    step = bare_step(models=serve(folder), tables=TABLES, sampling=Sampling(max_new_tokens=5))
    batch = sample_groups(POOL[:4], 2, step)
    for rollout, correct in zip(flatten(batch), [0, 0, 1, 0, 1, 1, 0, 0], strict=True):
        rollout.correct, rollout.reward = bool(correct), correct
    _, tutor, loss, score, kl = PtdPo(**OPTIONS | options).parts()
    return score.apply(tutor.apply(batch, step), step), loss, kl, step


def test_wrong_rollouts_are_tutored_and_the_kl_is_off_in_their_whole_groups(tiny):
    rollouts = flatten(tutored(tiny())[0])
    assert [TEACHER_IDS in r.channels for r in rollouts] == [True, True, False, True] + [False] * 4
    assert [UNTUTORED in r.channels for r in rollouts] == [False] * 4 + [True] * 4
    assert [TEACHER_IDS in r.channels for r in flatten(tutored(tiny(), below=0.5)[0])] == [True] * 2 + [False] * 6


@pytest.mark.parametrize(("kind", "budget"), [("llama", None), ("llama", 8), ("lfm2", None)])
def test_the_loss_and_gradient_are_those_of_full_distributions_cut_by_hand(tiny, kind, budget):
    batch, loss, _, step = tutored(tiny(kind), weight=1)
    plain, values, checked = load_plain(tiny(kind)), [], []
    for rollout in [*batch[0], batch[1][1]]:
        hinted = step.models["policy"].encode([{"role": "user", "content": f"{rollout.problem.prompt} {HINT}"}])
        teacher, student = (
            plain(input_ids=torch.tensor([[*context, *rollout.tokens]])).logits[0, len(context) - 1 : -1].softmax(-1)
            for context in (hinted, rollout.context)
        )
        order = teacher.argsort(descending=True)
        p, q = (d.gather(1, order) for d in (teacher.detach(), student))
        p, q = (torch.cat([d[:, :4], d[:, 4:].sum(1, keepdim=True)], 1) for d in (p, q))
        values.append(sum((d * (2 * d / (p + q)).log()).sum(1) for d in (p, q)) / 2)
        checked.append(jensenshannon(p.numpy(), q.detach().numpy(), axis=1) ** 2)
    np.testing.assert_allclose(torch.cat(values).detach(), np.concatenate(checked), atol=1e-6)
    torch.cat(values).mean().backward()
    expected = torch.cat([tensor.grad.flatten() for tensor in plain.parameters()])
    assert expected.norm() > 0.01  # with no advantage anywhere
    found = gradient(trainer_for(tiny(kind), micro_batch_tokens=budget), batch, [loss])
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def test_the_student_never_sees_a_hint_and_without_tutoring_it_is_grpo(tiny, tmp_path):
    def trained(name, methods):
        run, seen = make_run(tiny(), methods, lora_rank=0, steps=3), []
        run.tables = TABLES
        embeddings = run.service["policy"].net.get_input_embeddings()
        embeddings.register_forward_hook(lambda _, inputs, __: seen.append(run.service["policy"].decode(inputs[0][0])))
        run.train(tmp_path / name)
        return run, "".join(seen)

    run, seen = trained("on", [{"ptd_po": OPTIONS}])
    assert run.history[1]["ptd_po/tutored_rollouts"] and run.history[1]["ptd_po/jsd"] > 0 and HINT not in seen
    torch.testing.assert_close(
        run.service["reference"].net.state_dict(), load_plain(tiny()).state_dict(), atol=0, rtol=0
    )
    grpo, with_kl = (weights(trained(arm[-1], arm)[0]) for arm in (["grpo"], ["grpo", "kl"]))
    assert torch.equal(weights(trained("off", [{"ptd_po": {"weight": 0, "kl": 0}}])[0]), grpo)
    assert torch.equal(weights(trained("kl only", [{"ptd_po": {"weight": 0}}])[0]), with_kl)
    assert not torch.equal(weights(run), with_kl)


@pytest.mark.parametrize(
    ("hint", "answer", "leaks"),
    [
        ("There are 3.", "3", True),
        ("You should find Three of them", "3", True),
        ("about 1,200 in all", "1200", True),
        ("it comes to 0.5", "\\frac{1}{2}", True),
        ("it is $\\frac{1}{2}$", "0.5", True),
        ("so 2 \\sqrt{3} it is", "2\\sqrt{3}", True),
        ("pick (B)", "B", True),
        ("It is RED.", "red", True),
        ("Look at the top row, then at 13 and 30.", "3", False),
        ("Find a row of circles", "A", False),
        ("Count the coloured ones", "red", False),
    ],
)
def test_a_hint_that_states_the_answer_is_noticed(hint, answer, leaks):
    assert states_answer(hint, answer, bare_step(rewards=[Math()])) == leaks


def test_hints_come_from_a_column_or_a_writer_and_leaks_are_dropped(tiny):
    problems = [Problem(str(n), "1+2=", "3", {"hint": hint}) for n, hint in enumerate(["add", "it is 3", None])]
    step = bare_step(models=serve(tiny(), roles={"writer": tiny("qwen2")}))
    table = Hints(column="hint").compute(problems, None, step)
    assert [(row["text"], row["leaked"]) for row in table.values()] == [("add", False), ("", True), ("", False)]
    assert "column hint" in Hints(column="hint").lacks(problems[2:])
    writer = step.models["writer"]
    writer.chat.context_length = None  # the instruction is long, for a tokenizer of characters

    def written(text, limit):
        tokens = iter([*writer.encode_text(text), EOS])
        head = writer.net.get_output_embeddings()
        with head.register_forward_hook(lambda _, __, logits: logits.index_fill(-1, torch.tensor([next(tokens)]), 99)):
            table = WrittenHints(column="hint", writer="writer", max_new_tokens=limit).compute(problems, None, step)
        return [row["text"] for row in table.values()]

    assert written("1+2", 8) == ["add", "", "1+2"]
    assert written("1+2=3", 8) == written("1+2", 2) == ["add", "", ""]


def test_a_second_kl_term_and_a_teacher_without_a_model_are_refused(tiny):
    with pytest.raises(UserError, match="its option kl"):
        make_run(tiny(), ["ptd_po", "kl"])
    with pytest.raises(UserError, match="needs the role tutor"):
        make_run(tiny(), [{"ptd_po": {"teacher": "tutor"}}])

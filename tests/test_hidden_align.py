from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from support import PROBLEM, bare_step, gradient, load_plain, make_run, serve, trainer_for, weights
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from rlvrlab.core.errors import UserError
from rlvrlab.core.meter import Meter
from rlvrlab.core.records import Rollout
from rlvrlab.core.rows import Rows
from rlvrlab.core.spans import last_marker
from rlvrlab.methods.updates.hidden_align import ANCHOR, AnchorCosines, HiddenAlign

# Three prompts of different lengths. A + before the text marks a correct response.
TEXTS = {
    (0, 5): ["+34=5", "+7=8=5", "9=1", "+55", "+u=5"],
    (0, 6, 7, 8): ["+1=2", "+ab0=2"],
    (0, 9, 9): ["+4=4", "3=3"],
}
ANCHORS = {(0, 5): {"34=5": 1, "7=8=5": 2, "u=5": 0}, (0, 6, 7, 8): {"1=2": 0, "ab0=2": 2}}


def marked(folder, **options):
    step, batch = bare_step(models=serve(folder)), []
    for context, texts in TEXTS.items():
        batch.append([])
        for text in texts:
            tokens = step.models["policy"].encode_text(text.lstrip("+"))
            rollout = Rollout.single_turn(PROBLEM, context, tokens, [0] * len(tokens), text=text.lstrip("+"))
            batch[-1].append(replace(rollout, correct=text[0] == "+"))
    mark, loss = HiddenAlign(**{"markers": ["="], "with_dapo": False, "weight": 1} | options).parts()
    return mark.apply(batch, step), loss, step


def loss_of(states, groups, **options):
    rollouts = [Rollout.single_turn(PROBLEM, (0,), [5], [0]) for _ in states]
    for rollout in rollouts:
        rollout.channels[ANCHOR] = np.ones(1, np.float32)
    rows = Rows(rollouts, groups, {"logprobs": torch.zeros(len(states)), "hidden/-1": torch.tensor(states)}, Meter())
    return HiddenAlign(weight=1, **options).parts()[-1].values(rows).tolist()


def test_the_worked_loss_at_any_scale_and_never_across_prompts():
    assert loss_of([[1.0, 0], [0, 1], [1, 0]], [0, 0, 0]) == pytest.approx([2 / 3])
    assert loss_of([[3.0, 0], [0, 0.01], [50, 0], [-1, 4]], [0, 0, 0, 1]) == pytest.approx([2 / 3])
    assert loss_of([[1.0, 0], [0, 1]], [0, 1]) == [0]
    assert loss_of([[1.0, 0], [0, 1], [1, 0]], [0, 0, 0], distance="squared") == pytest.approx([2 / 3])


def test_a_weight_of_zero_or_no_eligible_prompt_is_dapo(tiny, tmp_path):
    def trained(name, method):
        run = make_run(tiny(), [method], group_size=12, steps=2)
        run.train(tmp_path / name)
        return weights(run)

    dapo, digits = trained("dapo", "dapo"), list("0123456789")
    assert torch.equal(dapo, trained("zero", {"hidden_align": {"weight": 0, "markers": digits}}))
    assert torch.equal(dapo, trained("none", {"hidden_align": {"markers": ["never"]}}))
    assert not torch.equal(dapo, trained("some", {"hidden_align": {"markers": digits}}))


@pytest.mark.parametrize("kind", ["llama", "lfm2"])
@pytest.mark.parametrize(("side", "layer", "budget"), [("left", -1, 4), ("right", -1, None), ("left", 1, None)])
def test_the_gradient_is_that_of_padded_plain_transformers(tiny, kind, side, layer, budget):
    batch, loss, step = marked(tiny(kind), layer=layer)
    plain, losses = load_plain(tiny(kind)), []
    for context, anchors in ANCHORS.items():
        rows = [[*context, *step.models["policy"].encode_text(text)] for text in anchors]
        pads = [12 - len(row) if side == "left" else 0 for row in rows]
        ids = torch.tensor([([1] * pad + row + [1] * 12)[:12] for pad, row in zip(pads, rows, strict=True)])
        positions = ((ids != 1).cumsum(1) - 1).clamp(min=0)
        output = plain(input_ids=ids, attention_mask=ids != 1, position_ids=positions, output_hidden_states=True)
        places = [pad + len(context) + place for pad, place in zip(pads, anchors.values(), strict=True)]
        states = output.hidden_states[layer][range(len(rows)), places]
        losses.append(
            1 - torch.stack([torch.cosine_similarity(a, b, dim=0) for a, b in combinations(states, 2)]).mean()
        )
    torch.stack(losses).mean().backward()
    expected = torch.cat([(torch.zeros_like(t) if t.grad is None else t.grad).flatten() for t in plain.parameters()])
    found = gradient(trainer_for(tiny(kind), micro_batch_tokens=budget), batch, [loss])
    assert expected.norm() > 0.1
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-3)


def test_only_correct_anchors_states_get_gradient(tiny):
    batch, loss, _ = marked(tiny())
    rollouts = [(number, rollout) for number, group in enumerate(batch) for rollout in group]
    states = torch.randn(sum(len(rollout) for _, rollout in rollouts), 4, requires_grad=True)
    outputs = {"logprobs": torch.zeros(len(states)), "hidden/-1": states}
    loss.values(Rows([r for _, r in rollouts], [n for n, _ in rollouts], outputs, Meter())).sum().backward()
    # A row holds the state that predicts its token, which is the state at the token before.
    expected = [ANCHORS.get(r.context, {}).get(r.text) == place - 1 for _, r in rollouts for place in range(len(r))]
    assert states.grad.any(1).tolist() == expected


def test_the_offset_moves_the_anchor_and_a_missing_layer_is_named(tiny):
    assert marked(tiny(), offset=-1)[0][0][0].channels[ANCHOR].tolist() == [0, 1, 0, 0]
    batch, loss, _ = marked(tiny(), layer=7)
    with pytest.raises(UserError, match="reads layer 7, and the model has 2"):
        gradient(trainer_for(tiny()), batch, [loss])


def test_the_marker_is_found_in_tokens_that_split_characters():
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokens = tokenizer.encode("Answer: 答え→ Answer: 3").ids
    rollout = Rollout.single_turn(PROBLEM, (0,), tokens, [0] * len(tokens))
    assert last_marker(rollout, ["Answer:", "absent"], tokenizer) == len("Answer: 答え→ ".encode())


def test_the_measured_cosines_are_means_over_pairs(tiny):
    batch, _, step = marked(tiny())
    plain, states = load_plain(tiny()), []
    for context, anchors in (ANCHORS | {(0, 9, 9): {"4=4": 0}}).items():
        rows = [context + step.models["policy"].encode_text(text)[: place + 1] for text, place in anchors.items()]
        states.append([plain.model(torch.tensor([row])).last_hidden_state[0, -1].detach() for row in rows])

    def mean(pairs):
        return np.mean([float(torch.cosine_similarity(a, b, dim=0)) for a, b in pairs])

    rows = AnchorCosines(markers=["="]).measure(batch, step)
    between = np.mean([mean((a, b) for a in states[0] for b in others) for others in states[1:]])
    expected = {"cosine_within": mean(combinations(states[0], 2)), "cosine_between": between}
    assert rows[0] == pytest.approx(expected, abs=1e-4) and rows[2].keys() == {"cosine_between"}

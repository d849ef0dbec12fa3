"""The model service's view of attention heads, against plain transformers with edited weights."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from peft import PeftModel
from support import FALLING_BACK, LORA, PROBLEM, SHARING, load_plain, serve, trainer_for
from torch.utils._python_dispatch import TorchDispatchMode

from rlvrlab.core.errors import UserError
from rlvrlab.core.records import Rollout
from rlvrlab.engines import attention

KINDS = [kind for kind in (*SHARING, *FALLING_BACK) if kind != "mamba"]
EXAMPLES = [((0, 5, 6, 7, 8), (9, 10, 4, 11)), ((0, 5, 6, 12), (7, 7)), ((0, 9), (4, 5, 6, 7, 8, 9, 10))]
PROJECTIONS = "self_attn.o_proj", "attn.c_proj", "self_attention.dense", "self_attn.out_proj"


def as_rollout(context, response):
    return Rollout.single_turn(PROBLEM, context, response, [0] * len(response))


def projections(plain):
    return [module for name, module in plain.named_modules() if name.endswith(PROJECTIONS)]


def scale_head(plain, layer, head, factor):
    """Scales the output weights that read this head. Every tiny model has heads of 8."""
    plain = deepcopy(plain)
    projection = projections(plain)[layer]
    weight = projection.weight.data if type(projection).__name__ == "Conv1D" else projection.weight.data.T
    weight[8 * head : 8 * head + 8] *= factor
    return plain


@torch.no_grad()
def plain_loss(plain, examples=EXAMPLES):
    losses = []
    for context, response in examples:
        logits = plain(input_ids=torch.tensor([context + response]), use_cache=False).logits[0, len(context) - 1 : -1]
        losses.append(torch.nn.functional.cross_entropy(logits, torch.tensor(response)).item())
    return np.mean(losses)


@torch.no_grad()
def plain_norms(plain, context):
    inputs = []
    hooks = [each.register_forward_hook(lambda _, given, __: inputs.append(given[0][0])) for each in projections(plain)]
    plain(input_ids=torch.tensor([context]), use_cache=False)
    for hook in hooks:
        hook.remove()
    return np.array([[piece.norm(dim=1).mean() for piece in layer.split(8, dim=1)] for layer in inputs])


def check_against(plain, heads):
    assert heads.shape == (len(projections(plain)), 4)
    contexts = [context + response for context, response in EXAMPLES]
    np.testing.assert_allclose(heads.norms(contexts), [plain_norms(plain, each) for each in contexts], atol=1e-4)

    estimates = heads.attribution(EXAMPLES)
    for head in (0, 1), (heads.shape[0] - 1, 2):
        assert heads.loss(EXAMPLES, [head]) == pytest.approx(plain_loss(scale_head(plain, *head, 0)), abs=1e-4)
        weaker, stronger = (plain_loss(scale_head(plain, *head, factor)) for factor in (0.99, 1.01))
        assert estimates[head] == pytest.approx((weaker - stronger) / 0.02, abs=1e-3)
    assert heads.loss(EXAMPLES) == pytest.approx(plain_loss(plain), abs=1e-4)  # no hook stays behind

    weights = np.random.default_rng(0).random((7, 9))
    with torch.no_grad():
        layers = plain(input_ids=torch.tensor([contexts[2]]), use_cache=False, output_attentions=True).attentions
    expected = [(layer[0, :, 2:].numpy() * weights).sum(1) for layer in layers]
    np.testing.assert_allclose(heads.attention(as_rollout(*EXAMPLES[2]), weights), expected, atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_norms_ablations_gradients_and_attention_are_those_of_plain_transformers(tiny, kind, monkeypatch):
    monkeypatch.setattr(attention, "WATCHED_AT_ONCE", 3 * 4 * 9)  # three queries a block
    check_against(load_plain(tiny(kind)), serve(tiny(kind), micro_batch_tokens=16)["policy"].heads)


def test_an_adapter_counts_and_gets_no_gradient(tiny, tmp_path):
    trainer = trainer_for(tiny(), LORA, activation_checkpointing=True)
    torch.manual_seed(0)
    for tensor in trainer.parameters.values():
        tensor.data.normal_(0, 0.1)
    LORA.export(trainer.model, tmp_path)
    check_against(PeftModel.from_pretrained(load_plain(tiny()), tmp_path).merge_and_unload(), trainer.policy.heads)
    assert all(tensor.grad is None for tensor in trainer.parameters.values())


def test_bfloat16_gives_nearly_the_same(tiny):
    exact, rough = (serve(tiny(), dtype=dtype)["policy"].heads for dtype in ("float32", "bfloat16"))
    np.testing.assert_allclose(rough.attribution(EXAMPLES), exact.attribution(EXAMPLES), atol=0.05)
    np.testing.assert_allclose(
        *(h.attention(as_rollout(*EXAMPLES[0]), np.ones((4, 9))) for h in (rough, exact)), atol=0.1
    )


def test_every_call_is_charged(tiny):
    service = serve(tiny())
    heads, charges = service["policy"].heads, []
    for call in (
        lambda: heads.norms([context for context, _ in EXAMPLES]),
        lambda: heads.loss(EXAMPLES, [(0, 0)]),
        lambda: heads.attribution(EXAMPLES),
        lambda: heads.attention(as_rollout(*EXAMPLES[0]), np.ones((4, 9))),
    ):
        call()
        charges.append(service.ledger.pop("policy/scored"))
    assert charges == [11, 13, 13, 4] and not service.ledger


def test_not_even_one_layers_attention_is_held_whole(tiny, monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    monkeypatch.setattr(attention, "WATCHED_AT_ONCE", 4000)
    monkeypatch.setattr(attention, "SMALL_BRANCH", 0)
    heads = serve(tiny())["policy"].heads
    with Largest() as largest:
        heads.attention(as_rollout((0, 5), (6, 7, 8) * 40), np.ones((120, 122)))
    assert 0 < largest.size <= 120 * 122  # the weights themselves; a layer has four times as many


def test_a_model_without_heads_is_refused(tiny):
    with pytest.raises(UserError, match=r"MambaForCausalLM.* has none.*Choose a transformer"):
        serve(tiny("mamba"))["policy"].heads.norms([(0, 5)])

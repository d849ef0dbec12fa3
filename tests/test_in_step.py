"""Two models decoded in step, on each forward path, against plain transformers."""

from dataclasses import replace

import numpy as np
import pytest
import tiny_vision
import torch
from support import (
    FALLING_BACK,
    LORA,
    PROBLEM,
    VOCABULARY,
    load_plain,
    plain_logprobs,
    sample,
    save_tiny_model,
    serve,
    with_advantages,
)
from test_forward_paths import save_wide_model

from rlvrlab.core.errors import UserError
from rlvrlab.core.meter import Meter
from rlvrlab.core.options import Sampling
from rlvrlab.core.records import Stop
from rlvrlab.core.service import FROM_PARTNER, LOG_IMPORTANCE, Partner, Request, Steering
from rlvrlab.methods.baselines.losses import Clipped

CONTEXTS = (0, 5, 6, 7), (0, 5, 6, 7, 8, 9), (0, *[5, 6, 7] * 12)  # the last is long enough to be kept once
SAMPLING = Sampling(max_new_tokens=8, temperature=1.5)


def a_third(own, other):
    return own.exp() * 2 / 3, other.exp() / 3


def nothing(own, other):
    return own.exp(), other.exp() * 0


def requests_with(partner, contexts=CONTEXTS, size=3):
    steering = Steering(partner=partner)
    return [Request(PROBLEM, c, 10 * i + n, steering) for i, c in enumerate(contexts) for n in range(size)]


def check_a_third(rollouts, own, other, tolerance=1e-3):
    """`own` and `other` give a rollout's log-probabilities."""
    assert 0.15 < np.concatenate([rollout.channels[FROM_PARTNER] for rollout in rollouts]).mean() < 0.55
    for rollout in rollouts:
        drawn = np.log(np.exp(own(rollout)) * 2 / 3 + np.exp(other(rollout)) / 3)
        np.testing.assert_allclose(rollout.logprobs, own(rollout), atol=tolerance)
        np.testing.assert_allclose(rollout.logprobs - rollout.channels[LOG_IMPORTANCE], drawn, atol=tolerance)


def by(plain):
    return lambda rollout: plain_logprobs(plain, rollout, SAMPLING.temperature).detach().numpy()


@pytest.mark.parametrize(
    ("own", "other"), [("llama", "gemma3_text"), ("mamba", "lfm2"), ("bloom", "gpt2"), ("qwen3", "gemma2")]
)
def test_tokens_are_drawn_from_both_models_true_distributions(tiny, own, other):
    service = serve(tiny(own), roles={"other": tiny(other)}, sample_batch_tokens=300)
    assert all(
        (service[role].paths.for_text is service[role].paths.plain) == (kind in FALLING_BACK)
        for role, kind in (("policy", own), ("other", other))
    )
    rollouts = service["policy"].generate(requests_with(Partner("other", a_third)), SAMPLING)
    check_a_third(rollouts, by(load_plain(tiny(own))), by(load_plain(tiny(other))))
    assert service.ledger == dict.fromkeys(["policy/generated", "other/scored"], sum(map(len, rollouts)))


@pytest.mark.parametrize("kind", ["llama", "mamba"])
def test_each_model_reads_each_token_once(tiny, kind):
    service, read = serve(tiny(kind), roles={"other": tiny(kind)}), []
    for role in ("policy", "other"):
        service[role].net.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    service["policy"].stop_ids = frozenset()
    service["policy"].generate(requests_with(Partner("other", a_third), CONTEXTS[:1], 1), SAMPLING)
    assert sum(read) == 2 * (4 + 7)


def test_a_model_that_returns_no_cache_is_still_followed(tiny):
    service = serve(tiny(), roles={"other": tiny("bloom")})
    service["other"].net.register_forward_hook(lambda _, __, output: type(output)(logits=output.logits))
    rollouts = service["policy"].generate(requests_with(Partner("other", a_third)), SAMPLING)
    check_a_third(rollouts, by(load_plain(tiny())), by(load_plain(tiny("bloom"))))


def test_a_limit_pauses_and_other_requests_in_the_call_are_left_alone(tiny):
    model = serve(tiny(), roles={"other": tiny("gpt2")})["policy"]
    partners = [Partner("other", a_third), Partner("other", a_third, limit=2), Partner("other", nothing), None]
    rollouts = model.generate([request for each in partners for request in requests_with(each)], SAMPLING)
    assert Stop.PAUSED in {rollout.stop for rollout in rollouts[9:18]}
    for whole, limited, idle, alone in zip(*(rollouts[start : start + 9] for start in range(0, 36, 9)), strict=True):
        end = np.searchsorted(whole.channels[FROM_PARTNER].cumsum(), 2) + 1
        assert limited.tokens.tolist() == whole.tokens[:end].tolist()
        assert idle.tokens.tolist() == alone.tokens.tolist() and not idle.channels[LOG_IMPORTANCE].any()
        assert FROM_PARTNER not in alone.channels


def test_a_policy_and_its_reference_take_turns_with_one_network_and_remember(tmp_path):
    """Wide enough for its adapter to be folded in."""
    service = serve(folder := save_wide_model(tmp_path))
    trainer, policy = service.trainer(LORA, seed=0, lr=0.01), service["policy"]
    trainer.train_step(with_advantages(sample(policy)), [Clipped()], SAMPLING, Meter(), 0.01, None)
    first = requests_with(Partner("reference", a_third, limit=1))
    with policy.remembering(), service["reference"].remembering():
        begun = policy.generate(first, SAMPLING)
        later = [
            replace(each, context=(*each.context, *r.tokens.tolist()), seed=each.seed + 99)
            for each, r in zip(first, begun, strict=True)
        ]
        rollouts = begun + policy.generate(later, SAMPLING)

    def trained(rollout):
        return policy.score([rollout], temperature=SAMPLING.temperature)[0]["logprobs"]

    start = by(load_plain(folder))
    assert np.abs(trained(rollouts[0]) - start(rollouts[0])).max() > 0.02
    check_a_third(rollouts, trained, start)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["llava", "qwen2_5_vl"])
def test_both_see_the_images(kind, tmp_path):
    policy = serve(tiny_vision.save_vision_model(tmp_path, kind))["policy"]
    steering = Steering(partner=Partner("reference", a_third))
    requests = [
        Request(
            problem, policy.encode([{"role": "user", "content": problem.text, "images": problem.images}]), n, steering
        )
        for problem in tiny_vision.PROBLEMS
        for n in range(3)
    ]

    def scored(rollout):
        return policy.score([rollout], temperature=SAMPLING.temperature)[0]["logprobs"]

    check_a_third(policy.generate(requests, SAMPLING), scored, scored)


def test_another_vocabulary_and_a_rule_that_is_no_distribution_are_refused(tiny, tmp_path):
    other = save_tiny_model(tmp_path, vocabulary=[*VOCABULARY, "z"])
    model = serve(tiny(), roles={"other": other})["policy"]
    with pytest.raises(UserError, match="another vocabulary"):
        model.generate(requests_with(Partner("other", a_third)), SAMPLING)
    with pytest.raises(UserError, match="sum to 1"):
        model.generate(requests_with(Partner("policy", lambda own, other: (own.exp(), other.exp()))), SAMPLING)
    with pytest.raises(ValueError, match="no other steering"):
        Steering(forced=(5,), partner=Partner("policy", a_third))


def test_a_partner_whose_table_has_more_padding_supplies_only_the_policys_tokens(tiny, tmp_path):
    service = serve(tiny(), roles={"other": save_tiny_model(tmp_path, vocab_size=64)})
    rollouts = service["policy"].generate(requests_with(Partner("other", a_third), size=20), SAMPLING)
    first, plain = rollouts[0], load_plain(tmp_path)
    chances = (plain(torch.tensor([first.context])).logits[0, -1, : len(VOCABULARY)] / 1.5).softmax(-1)
    drawn = np.exp(first.logprobs[0]) * 2 / 3 + chances[first.tokens[0]].item() / 3
    assert first.logprobs[0] - first.channels[LOG_IMPORTANCE][0] == pytest.approx(np.log(drawn), abs=1e-3)

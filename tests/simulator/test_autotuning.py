"""Each configuration of an autotuner gets a run, with the hooks and the cache of a GPU."""

import pytest
import torch
import triton
import triton.language as tl

from opconform.simulator import Choice, configurations, simulate

N = 8


@pytest.fixture(autouse=True)
def gpu():
    with simulate():
        yield


@triton.jit
def _add(Y, n, B: tl.constexpr):
    tl.static_assert(B != 13)
    tl.store(Y, tl.load(Y) + B)


@triton.jit
def _other(Y, n, B: tl.constexpr):
    tl.store(Y, B)


def tuned(blocks, kernel=_add, **options):
    configs = [one if isinstance(one, triton.Config) else triton.Config({"B": one}) for one in blocks]
    return triton.autotune(configs, key=["n"], **options)(kernel)


def run(kernel, start=0, n=N):
    y = torch.full((1,), start, device="cuda")
    kernel[(1,)](y, n)
    return y.item()


def sweep(call):
    results = []
    for choice in configurations():
        with choice:
            result = call()
        results.append((str(choice), result))
    return results


def test_a_call_without_an_autotuner_runs_once():
    assert sweep(lambda: 1) == [("", 1)]


def test_each_configuration_runs_and_names_itself():
    kernel = tuned([1, 2, 4], restore_value=["Y"])
    wanted = [(f"_add with B={block}, num_warps=4", block) for block in (1, 2, 4)]
    assert sweep(lambda: run(kernel)) == wanted == sweep(lambda: run(kernel))


def test_autotuners_move_together():
    few, many = tuned([1, 2], restore_value=["Y"]), tuned([5, 6, 7], _other)
    assert [result for _, result in sweep(lambda: (run(few), run(many)))] == [(1, 5), (2, 6), (1, 7)]


def test_an_autotuner_that_one_configuration_leads_to_ends_the_sweep():
    first, second = tuned([1, 2], restore_value=["Y"]), tuned([5, 6, 7], _other)
    assert [result for _, result in sweep(lambda: run(first) == 2 and run(second))] == [False, 5, False]


def test_what_is_pruned_or_does_not_compile_is_left_out():
    def prune(configs, arguments, **keywords):
        return [config for config in configs if config.kwargs["B"] != arguments["n"]]

    kernel = tuned([13, 1, N, 2], restore_value=["Y"], prune_configs_by={"early_config_prune": prune})
    assert [result for _, result in sweep(lambda: run(kernel))] == [1, 2]


def test_options_that_the_ir_cannot_see_share_a_run():
    configs = [
        triton.Config({"B": b}, num_warps=w, num_stages=s) for b in (1, 2) for w in (2, 8) for s in (1, 2)
    ]
    assert sweep(lambda: run(tuned(configs, _other))) == [
        ("_other with B=1, num_warps=2, num_stages=1", 1),
        ("_other with B=2, num_warps=2, num_stages=1", 2),
    ]


def test_an_option_that_a_heuristic_reads_gets_its_own_runs():
    kernel = triton.heuristics({"B": lambda arguments: arguments["num_warps"]})(_other)
    kernel = tuned([triton.Config({}, num_warps=warps) for warps in (2, 8)], kernel)
    assert [result for _, result in sweep(lambda: run(kernel))] == [2, 8]


def test_the_first_run_shows_a_kernel_that_tuning_runs_twice():
    assert [result for _, result in sweep(lambda: run(tuned([1, 4])))] == [2, 4]


def test_later_runs_show_a_kernel_that_relies_on_reset_to_zero():
    kernel = tuned([1, 4], reset_to_zero=["Y"])
    assert [result for _, result in sweep(lambda: run(kernel, start=10))] == [1, 14]


def test_the_hook_of_a_configuration_runs_before_each_launch():
    kernel = tuned([triton.Config({"B": b}, pre_hook=lambda given: given["Y"].fill_(100)) for b in (1, 4)])
    assert [result for _, result in sweep(lambda: run(kernel))] == [101, 104]


def test_alone_the_simulation_tunes_once_for_each_key_and_takes_the_first():
    kernel = tuned([1, 4])
    assert [run(kernel), run(kernel), run(kernel, n=3)] == [2, 1, 2]


def test_no_untimed_choice_is_left_in_a_cache():
    kernel = tuned([1, 4], cache_results=True)
    with Choice():
        run(kernel)
    assert kernel.cache == {} and kernel.cache_results


def test_a_choice_can_be_written_in_a_script():
    kernel = tuned([1, 2, 4], _other)
    for choice in configurations():
        with choice:
            result = run(kernel)
        with eval(repr(choice)):
            assert run(kernel) == result


@pytest.mark.parametrize(
    ("options", "wrong", "words"),
    [
        ({"restore_value": ["Y"]}, lambda a, b: b == 6, "_other with B=6, num_warps=4"),
        ({"restore_value": ["Y"]}, lambda a, b: a == 1, "_add with B=1, num_warps=4"),
        ({}, lambda a, b: a in (2, 8), "on the call that tunes it"),
    ],
)
def test_the_one_that_fails_is_named_among_several(options, wrong, words):
    first, second = tuned([1, 4], **options), tuned([5, 6], _other)

    def fails():
        return wrong(run(first), run(second))

    choices = {}
    for choice in configurations():
        with choice:
            choices[fails()] = choice
    named = str(choices[True].narrowed(choices[False], fails))
    assert named == words or named.endswith(f", {words}")

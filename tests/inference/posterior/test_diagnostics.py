import numpy as np

from tngp.inference._posterior.diagnostics import diagnose_also, diagnose_chains


def test_chains_that_visit_a_tail_only_in_long_stays_do_not_pass():
    values = np.random.default_rng(0).normal(size=(4, 1000, 1))
    good = diagnose_chains(values, None)
    values[:, 200:250] += 10
    bad = diagnose_chains(values, None)
    assert good.converged
    assert bad.ess > 100 > bad.tail_ess
    assert bad.problems == (f"the tails' effective sample size is {bad.tail_ess:.0f}, below 100",)
    assert diagnose_also(good, values).problems == bad.problems

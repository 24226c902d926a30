"""Threads, memory and compiled code are used within their limits, and given back."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import threadpoolctl

from tngp.inference import fit
from tngp.inference._runtime import compiled, container
from tngp.inference._runtime.tasks import run_tasks, serial_blas
from tngp.models import Gaussian, PureMPS

MODEL = PureMPS(2, 2, likelihood=Gaussian(0.3))


def threads(_=None):
    return {i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    """As a user's process starts: with several threads, whose limit nobody owns."""
    before, limit = threads(), threadpoolctl.threadpool_limits
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit, 3, "blas").result()
    assert threads() == {3}
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit, max(before), "blas").result()


def test_blas_has_one_thread_in_each_task_and_is_then_restored(three_threads):
    assert run_tasks(threads, range(20)) == [{1}] * 20
    assert threads() == {3}
    with ThreadPoolExecutor(1) as pool:  # Another thread may now set a limit of its own.
        assert pool.submit(run_tasks, threads, [0]).result() == [{1}]


def test_blas_is_restored_when_the_first_of_two_threads_leaves_first(three_threads):
    entered, left = threading.Event(), threading.Event()

    def second():
        with serial_blas():
            entered.set()
            left.wait()

    with serial_blas():
        (thread := threading.Thread(target=second)).start()
        entered.wait()
    left.set()
    thread.join()
    assert threads() == {3}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/task",
            {
                "pod/task/memory.max": "max",
                "pod/task/memory.current": "5",
                "pod/task/cpu.max": "max 100000",
                "pod/memory.max": "3000",
                "pod/memory.current": "2500",
                "pod/memory.stat": "anon 2000\ninactive_file 500",
                "cpu.max": "50000 100000",
            },
        ),
        (
            "0::/pod",
            {
                "pod/memory.max": "max",
                "pod/memory.high": "3000",
                "pod/memory.current": "2900",
                "pod/memory.stat": "active_file 700\ninactive_file 100\nslab_reclaimable 100\n"
                "anon 2000",
                "cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
            {
                "memory/memory.limit_in_bytes": "3000",
                "memory/memory.usage_in_bytes": "2000",
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_a_containers_limits_count(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    container.num_cores()  # It keeps this machine's count.
    monkeypatch.setattr(container, "_GROUPS", tmp_path)
    monkeypatch.setattr(container, "_MEMBERSHIP", tmp_path / "membership")
    assert (container.free_bytes(), container.num_cores.__wrapped__()) == (1000, 1)
    with pytest.raises(ValueError, match="GiB of memory"):
        fit(MODEL, np.linspace(0, 1, 50), np.zeros(50))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tngp.inference.ConvergenceWarning")
def test_code_compiled_for_many_row_counts_is_let_go(monkeypatch):
    monkeypatch.setattr(compiled, "MAX_SHAPES", 2)
    monkeypatch.setattr(compiled, "_seen", set())
    jax.clear_caches()
    kept, options = [], {"num_chains": 1, "num_warmup": 2, "num_samples": 4, "progress": False}
    traced = []
    users = jax.jit(lambda value: traced.append(1) or value + 1)
    for count in range(3, 7):
        users(1.0)
        fit(MODEL, np.linspace(0, 1, count), np.zeros(count), "nuts", **options)
        gc.collect()
        kept.append(len(jax.devices()[0].client.live_executables()))
    assert kept[0] < kept[1] >= max(kept[2:])
    assert len(traced) == 1

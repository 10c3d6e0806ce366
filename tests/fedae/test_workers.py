import os
import subprocess
import sys

import pytest
import torch

from fclkit.fedae import stacked, workers
from fclkit.fedae.training import Hyperparameters, Student
from fclkit.fedae.vae import VAE, Shape

LIKE = VAE.new(Shape(512), torch.Generator().manual_seed(0), torch.device("cpu"))

THREAD_COUNTS = """
from concurrent.futures import ThreadPoolExecutor
import torch
from fclkit.fedae import vae, workers

like = vae.VAE.new(vae.Shape(512), torch.Generator(), "cpu")
threads = torch.get_num_threads()
assert workers.in_stacks(lambda _: [torch.get_num_threads()], range(4), like) == [1, 1]
assert torch.get_num_threads() == threads
a = torch.randn(2, 200, 200).double()  # a bare set_num_threads makes this inverse hang
assert torch.allclose(torch.linalg.inv(a) @ a, torch.eye(200).double(), atol=1e-6)
# Last, because torch calls set_num_threads again in each new thread.
assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == threads
"""


def keeps_denormals():
    return torch.tensor(1e-30).mul(1e-10).item() > 0


def test_workers_have_one_thread_and_leave_the_process_as_it_was():
    two = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", THREAD_COUNTS], env=two, check=True, timeout=120)


def test_workers_flush_denormals_and_the_caller_does_not():
    if not torch.set_flush_denormal(False):
        pytest.skip("this CPU cannot flush denormals")
    assert workers.in_stacks(lambda _: [keeps_denormals()], range(4), LIKE) == [False, False]
    assert keeps_denormals()


def test_the_number_of_workers_changes_no_bit_of_training(monkeypatch):
    x = torch.rand(40, 512, generator=torch.Generator().manual_seed(0))
    students = [Student(LIKE, x[seed * 4 :], (LIKE,), seed) for seed in range(4)]
    pool, trained = workers.ThreadPoolExecutor, []
    for count in (1, 2):
        monkeypatch.setattr(workers, "ThreadPoolExecutor", lambda _, n=count, **kw: pool(n, **kw))
        trained.append(VAE.stack(stacked.train(students, Hyperparameters(2))).weights)
    assert torch.equal(*trained)

import pytest
import torch

from fclkit import FclkitError
from fclkit._utils import devices, generators

CPU, CUDA, MPS = map(torch.device, ("cpu", "cuda", "mps"))
OLD_CARD = (
    "CUDA error: no kernel image is available for execution on the device\nCUDA kernel errors"
)
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update it."
has_new_flags = pytest.mark.skipif(torch.__version__ < "2.9", reason="needs torch 2.9")


@pytest.fixture
def card(monkeypatch):
    """Pretends that torch counts one card, on which a kernel raises `fault` if there is one."""

    def install(fault=None):
        def ones(*_, **__):
            if fault:
                raise RuntimeError(fault)
            return torch.tensor([1.0])

        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch, "ones", ones)
        devices._note_once.cache_clear()

    return install


def test_auto_takes_a_card_that_works(card, capsys):
    card()
    assert devices.resolve("auto") == devices.resolve("cuda") == CUDA
    assert not capsys.readouterr().err


@pytest.mark.parametrize("fault", [OLD_CARD, OLD_DRIVER])
def test_auto_passes_over_a_card_that_fails_and_says_so_once(card, capsys, fault):
    card(fault)
    assert devices.resolve("auto") == devices.for_float64("auto") == CPU
    (line,) = capsys.readouterr().err.splitlines()
    assert "Using the CPU" in line
    assert fault[:40] in line


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
@pytest.mark.parametrize(("fault", "cause"), [(OLD_CARD, "no kernel"), (OLD_DRIVER, "too old")])
def test_a_failing_card_that_was_asked_for_is_refused(card, name, fault, cause):
    card(fault)
    with pytest.raises(FclkitError, match=f"{cause}.*Update the driver.*device=cpu"):
        devices.resolve(name)


@pytest.fixture
def flags():
    """Puts torch's precision back to its defaults after the test."""
    yield
    torch.set_float32_matmul_precision("highest")
    if torch.__version__ >= "2.9":
        backends = torch.backends
        for owner in (backends, backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv):
            owner.fp32_precision = "none"


def rounding_on_a_card():
    """The flags that cuBLAS and cuDNN read."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if torch.__version__ < "2.9":
        return matmul.allow_tf32, cudnn.allow_tf32
    return matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize(
    "allow",
    [
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        pytest.param(
            lambda: setattr(torch.backends, "fp32_precision", "tf32"), marks=has_new_flags
        ),
    ],
)
def test_float32_is_never_tf32_and_the_users_choice_comes_back(flags, allow):
    allow()
    with devices.computing_in("float32", CUDA):
        assert rounding_on_a_card() == (False, False)
    assert rounding_on_a_card() == (True, True)


def test_float32_on_a_cpu_ignores_the_users_autocast_and_bfloat16_products(flags):
    x = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    torch.set_float32_matmul_precision("medium")
    with torch.autocast("cpu"), devices.computing_in("float32", CPU):
        product = x @ x
    assert torch.allclose(product.double(), x.double() @ x.double(), atol=1e-4)
    assert torch.get_float32_matmul_precision() == "medium"


def test_cudnn_is_deterministic_inside_the_block_alone(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    with pytest.raises(KeyboardInterrupt), devices.deterministic():
        assert (cudnn.deterministic, cudnn.benchmark) == (True, False)
        raise KeyboardInterrupt
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


def test_the_generator_of_mps_is_seeded_saved_and_put_back(monkeypatch):
    apple = torch.Generator().manual_seed(9)
    monkeypatch.setattr(torch.mps, "manual_seed", apple.manual_seed)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda device: apple.get_state())
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, device: apple.set_state(state))
    before, expected = apple.get_state(), torch.rand(2, generator=torch.Generator().manual_seed(3))
    with generators.seeded(3, MPS):
        saved = generators.states(MPS)
        assert torch.equal(torch.rand(2, generator=apple), expected)
        generators.restore(saved, MPS)
        assert torch.equal(torch.rand(2, generator=apple), expected)
    assert torch.equal(apple.get_state(), before)

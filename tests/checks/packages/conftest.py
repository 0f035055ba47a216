import pytest

from support.wheels import Venv


@pytest.fixture(scope="session")
def _with_torch(tmp_path_factory):
    venv = Venv.create(tmp_path_factory.mktemp("packages") / "env")
    venv.add_cuda_12()
    venv.add_torch()
    return venv


@pytest.fixture
def venv(_with_torch, tmp_path):
    """With a working torch for CUDA 12.4."""
    return _with_torch.copy(tmp_path / "my env")


@pytest.fixture
def bare(tmp_path):
    return Venv.create(tmp_path / "bare")

from collections.abc import Iterator
from pathlib import Path

import pytest
import torch

import tilejit
from checkpoints import Checker
from model_folders import Folder


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--target", default="cpu", help="where the tool runs checkpoints' layers")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEJIT_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture(autouse=True)
def no_fallback(private_cache: None) -> None:
    tilejit.set_default_engine(tilejit.Engine(fallback=False))


@pytest.fixture
def no_gradients() -> Iterator[None]:
    with torch.no_grad():
        yield


@pytest.fixture
def checker(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Checker:
    return Checker(tmp_path_factory.mktemp("tool"), pytestconfig.getoption("target"))


@pytest.fixture
def folder(tmp_path: Path) -> Folder:
    return Folder(tmp_path)

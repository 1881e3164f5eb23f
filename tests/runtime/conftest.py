import numpy as np
import pytest

from tests.support.native import elementwise


@pytest.fixture(scope="session")
def add():
    return elementwise()


@pytest.fixture
def a():
    return np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def b(a):
    return a * a + 1


@pytest.fixture
def c(a):
    return np.full_like(a, np.nan)

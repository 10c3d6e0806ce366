import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    def make(labels, seed=0, each=8, columns="cab"):
        y = np.repeat(np.array(labels, dtype=object), each)
        x = np.random.default_rng(seed).normal(size=(len(y), len(columns)))
        return pd.DataFrame(x, columns=list(columns)).assign(label=y)

    return make

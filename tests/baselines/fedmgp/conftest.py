import pytest


@pytest.fixture(scope="session")
def vit_folder(tiny_transformer):
    return str(tiny_transformer())

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    def make(labels, seed=0, each=8, columns="cab"):
        """Each row has a mirror image in its class, which keeps its leverage low."""
        y, generator = np.repeat(np.array(labels, dtype=object), each), np.random.default_rng(seed)
        half = generator.normal(size=(len(labels), (each + 1) // 2, len(columns)))
        centres = generator.normal(size=(len(labels), 1, len(columns))) / 3
        x = (centres + np.hstack([half, -half])[:, :each]).reshape(len(y), -1)
        return pd.DataFrame(x, columns=list(columns)).assign(label=y)

    return make


class Rounds:
    """Runs the sites' side of a masked round, given the data of each site by its name."""

    def __init__(self, cli):
        self.cli = cli

    def offers(self, sites, flags="", folder="one"):
        for site, data in sites.items():
            self.cli.ok(f"offer {data} --site {site} {flags} --out {folder}/{site}.json")

    def uploads(self, sites, flags="", folder="one"):
        line = f"client {{1}} --site {{0}} {flags} --round {folder} --out {folder}/{{0}}.up"
        return [self.cli.ok(line.format(*pair)).stderr for pair in sites.items()]

    def round(self, sites, flags="", folder="one"):
        self.offers(sites, flags, folder)
        return self.uploads(sites, flags, folder)


@pytest.fixture
def masked(cli):
    return Rounds(cli)

"""A control: what the baselines' network learns when nothing is split or forgotten."""

from fclkit.baselines.fedavg import FedAvg


class Central(FedAvg):
    """FedAvg with one client, which the loop gives all rows so far."""

    label = "Central (features)"
    keeps = "all real samples, in one place"
    sends = "all real samples"
    pooled = True

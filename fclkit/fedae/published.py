"""Figures that the papers print. They are cited here, never computed."""

from fclkit.metrics import fedae

FEDAE_SOURCE = (
    "FedAE's supplement (apparently to Yu et al., ACM MM 2024), Tables 5-7: CIFAR-100, "
    "mean of seeds 42, 1999 and 2002"
)

FEDAE_TABLE_NUMBERS = fedae.TABLES

# Accuracy in percent after each of the five tasks.
FEDAE_TABLES: dict[str, dict[str, tuple[float, ...]]] = {
    "local_current": {
        "fedavg": (42.63, 38.71, 40.95, 44.01, 41.59),
        "ewc": (42.37, 37.35, 43.55, 43.13, 42.22),
        "fedprox": (51.94, 11.86, 13.29, 12.30, 9.92),
        "glfc": (89.45, 78.32, 98.05, 88.88, 98.91),
        "fedspace": (58.75, 49.92, 52.45, 49.49, 50.08),
        "fedae": (61.94, 57.99, 61.54, 58.77, 56.97),
    },
    "global_current": {
        "fedavg": (10.38, 11.53, 8.55, 13.19, 9.76),
        "ewc": (5.41, 7.62, 5.50, 7.44, 8.09),
        "fedprox": (8.92, 7.44, 1.97, 2.49, 0.00),
        "glfc": (42.21, 51.01, 57.67, 56.79, 63.11),
        "fedspace": (22.19, 24.46, 20.75, 25.34, 23.06),
        "fedae": (65.16, 62.94, 65.93, 62.77, 62.00),
    },
    "local_first": {
        "fedavg": (42.63, 0.00, 0.00, 0.00, 0.00),
        "ewc": (42.39, 0.00, 0.00, 0.00, 0.00),
        "fedprox": (51.94, 0.00, 0.00, 0.00, 0.13),
        "glfc": (89.78, 1.16, 0.00, 4.15, 0.00),
        "fedspace": (58.75, 0.00, 0.00, 0.00, 0.00),
        "fedae": (62.12, 61.77, 62.23, 61.59, 61.64),
    },
}

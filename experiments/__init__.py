"""The papers' tables and figures, and the benchmarks. Run each as `python -m experiments.NAME`."""

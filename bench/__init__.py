"""Benchmarks of mlctl beside its peers. `./dev bench` runs them, and docs/benchmarks.md gives the method."""

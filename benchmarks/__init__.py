"""Races tilejit against other libraries. `./dev bench` runs it; docs/performance.md explains it."""

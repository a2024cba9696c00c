"""The search for cliffs: `./dev bench sweep`."""

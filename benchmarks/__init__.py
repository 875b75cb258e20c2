"""Speed, as ratios against baselines from the same run: `python -m benchmarks`."""

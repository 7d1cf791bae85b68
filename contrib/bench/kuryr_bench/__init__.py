"""The benchmark. Every speed is a ratio to a baseline taken in the same run."""

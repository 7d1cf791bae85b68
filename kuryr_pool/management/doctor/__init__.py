"""The checks of `kuryr-pool doctor`. The leader runs them, or the command itself where there is no leader."""

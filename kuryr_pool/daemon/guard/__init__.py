"""Every call that deletes or overwrites something on the node, each behind its proof that the thing is ours and unused.

What lacks its proof stays as it is, and the call raises UnprovenError.
"""

"""The code that runs outside the host: the helper, and the keepers that it forks.

It is imported there as the top-level package `_helper`, with only the standard library in reach.
"""

"""For each library, the shortest program that runs a turn with a tool on offer.

Each takes a base URL and a prompt, and prints the answer and then `time.monotonic()`.
"""

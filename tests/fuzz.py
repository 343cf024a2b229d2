"""Fuzz one parser, guided by coverage: `fuzz.py PARSER [libFuzzer flags]`. See docs/testing.md."""

import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["trio_agent"]):
    from parsers import PARSERS, mutated

DEFAULTS = ("-max_total_time=40", "-timeout=10", "-rss_limit_mb=1024")


def mutate(data, max_size, seed):
    """Changes to single bytes seldom leave JSON valid, so half are made with its shape in mind."""
    random = Random(seed)
    if random.random() < 0.5:
        return atheris.Mutate(data, max_size)
    return mutated(data, random)[:max_size]


def main(name="", *flags):
    if name not in PARSERS:
        sys.exit(f"Name one of these parsers: {', '.join(PARSERS)}.")
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    (corpus := folder / "corpus").mkdir()
    for number, sample in enumerate(PARSERS[name].samples):
        (corpus / f"sample-{number}").write_bytes(sample)
    longest = f"-max_len={PARSERS[name].fuzzed_bytes}"
    arguments = [sys.argv[0], *DEFAULTS, longest, f"-artifact_prefix={folder}/", *flags]
    replaying = any(not flag.startswith("-") for flag in flags)
    arguments += [] if replaying else [str(corpus)]
    atheris.Setup(arguments, PARSERS[name].check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

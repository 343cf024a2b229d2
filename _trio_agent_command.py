"""The `trio-agent` script. It is outside the package so that it runs before the package loads."""

import gc


def main() -> None:
    gc.disable()  # Imports make little garbage. `run_command` turns the collector on again.
    from trio_agent import cli

    cli.main()

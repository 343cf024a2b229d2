"""How long a new program takes to import a library, set it up and get its first answer."""

import sys
from pathlib import Path

import trio

from .child import BenchmarkFailed
from .cues import Cue
from .isolation import quiet_environment
from .run import Run
from .samples import Sample
from .subjects import Library

IMPORT = "Import, set-up and the first answer"
_PROGRAMS = Path(__file__).with_name("first_turns")


async def take_imports(run: Run) -> list[Sample]:
    environment = quiet_environment() | {"TRIO_AGENT_HOME": str(run.new_folder())}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    async def attempt(library: Library) -> list[Sample]:
        program = _PROGRAMS / f"{library.name.replace('-', '_')}.py"
        # The clock starts at the first line, so Python's own start is left out.
        launcher = f"import time; print(time.monotonic()); exec(open({str(program)!r}).read())"
        command = [sys.executable, "-c", launcher, run.base_url, Cue().prompt]
        done = await trio.run_process(command, env=environment, capture_stdout=True, check=False)
        lines = done.stdout.decode().splitlines()
        if done.returncode or lines[1:-1] != ["".join(Cue().answer)]:
            raise BenchmarkFailed(f"{program.name} gave no right answer.")
        return [Sample(IMPORT, library.name, float(lines[-1]) - float(lines[0]))]

    return await run.alternate("some", run.contenders("ours", "peer", "floor"), attempt)

"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROGRAMS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    if "trio.run(" in code and not re.search(r"= Responses\(|open_local_server", code)
]


@pytest.mark.parametrize("code", PROGRAMS)
def test_a_whole_program_runs(code, tmp_path):
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    assert done.returncode == 0, done.stderr


def test_the_sweep_in_the_manual_finds_the_bug_and_passes_with_the_fix(tmp_path):
    def run_pytest(code):
        (tmp_path / "test_bank.py").write_text(code)
        command = [sys.executable, "-m", "pytest", "--tb=short"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    buggy = re.search(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.S)[1]
    cleanup = "await trio.sleep(0.01)"
    fixed = buggy.replace(cleanup, f"with trio.move_on_after(0.05, shield=True): {cleanup}")

    assert "ChaosFailure: test_transfer failed with" in run_pytest(buggy)
    assert "1 passed" in run_pytest(fixed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_local_link_leads_to_a_file(page):
    links = re.findall(
        r"\]\((?!http)([^)#\s]+\.\w+)[)#]", re.sub(r"`[^`\n]*`", "", page.read_text())
    )

    assert [link for link in links if not (page.parent / link).exists()] == []

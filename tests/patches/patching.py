"""What the tests of patches share."""

import os
import subprocess
from contextlib import asynccontextmanager

from nurseries.processes import open_spawner
from trio_agent.patches import DiffTracker, apply_plan, plan_patch
from trio_agent.safety.permissions import Permissions


def confined(root):
    return Permissions("workspace-write", root, temp_folders=())


def wrapped(body):
    return f"*** Begin Patch\n{body}\n*** End Patch\n"


async def planned(root, body):
    return await plan_patch(wrapped(body), root, confined(root))


async def patch(root, body):
    plan = await planned(root, body)
    await apply_plan(plan)
    return plan


@asynccontextmanager
async def tracking(root):
    async with open_spawner() as spawner:
        tracker = DiffTracker(root, spawner, confined(root))
        await tracker.start()
        yield tracker
        tracker.close()


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def tree(root, *, folders=True):
    """Everything below `root` but git's data: targets of links, and bytes with the x bit."""
    found = {}
    for path in root.rglob("*"):
        name = str(path.relative_to(root))
        if ".git" in name.split("/"):
            continue
        if path.is_symlink():
            found[name] = str(path.readlink())
        elif path.is_file():
            found[name] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        elif folders:
            found[name] = None
    return found


def git(folder, *arguments, stdin=None):
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *arguments]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def commit(root, files, *init_options):
    write(root, files)
    git(root, "init", "--template=", *init_options)
    git(root, "add", "-A")
    git(root, "commit", "--allow-empty", "-m", "First")


def shell(root, script):
    subprocess.run(["sh", "-ec", script], cwd=root, check=True, capture_output=True)

"""What a session tells the model about its project, and when."""

import json

from commands import trio_agent
from helpers import add, outline, outputs, user_texts
from workbench import needs_bubblewrap, open_in, printed, runs

from trio_agent import ContextOptions, MemoryStore, ModelFacts, Settings, load_plugin
from trio_agent.testing import ScriptedModel, calls, serve, uses


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def skill(name):
    return f"---\nname: {name}\ndescription: Does {name}.\n---\nThe way to {name}."


async def test_each_request_extends_the_last_and_only_what_changed_is_sent_again(work):
    write(work / "AGENTS.md", "Use tabs.")
    model, store = ScriptedModel(then="Done."), MemoryStore()
    async with open_in(work, model=model, store=store) as session:
        await session.run("One")
        await session.run("Two")
        write(work / "AGENTS.md", "Use spaces.")
        await session.run("Three")
        (work / "AGENTS.md").unlink()
    async with open_in(work, model=model, store=store, resume=session.id) as session:
        await session.run("Four", settings=Settings(sandbox_mode="read-only"))

    assert [line for line in outline(session.history) if ":" not in line] == [
        *("permissions", "agents_md", "environment"),
        *("agents_md", "agents_md", "permissions"),
    ]
    assert "Use tabs." in user_texts(model.requests[0])[1]
    inputs = [json.dumps(request["input"])[:-1] for request in model.requests]
    assert all(map(str.startswith, inputs[1:], inputs, strict=False))
    assert model.requests[0]["instructions"] == model.requests[2]["instructions"]


async def test_after_a_compaction_in_mid_turn_the_context_stands_before_the_last_request(work):
    write(work / ".agents/skills/fold/SKILL.md", skill("fold"))
    replies = "One.", calls("add", a=1, b=1) + uses(input_tokens=9500), "Summary."
    facts = {"": ModelFacts(context_window=10_000)}
    async with open_in(work, *replies, tools=[add], model_facts=facts) as session:
        await session.run("First")
        await session.run("Now $fold")

        assert outline(session.history) == [
            *("user: First", "permissions", "skills", "environment"),
            *("user: Now $fold", "skill", "summary", "agent: Done."),
        ]


@needs_bubblewrap
async def test_a_users_skill_can_be_read_from_the_sandbox_and_a_broken_one_is_a_warning(
    work, home, monkeypatch
):
    monkeypatch.setenv("HOME", str(work.parent))
    write(home / "skills/fold/SKILL.md", skill("fold"))
    write(home / "skills/torn/SKILL.md", "---\nname: [")
    write(home / "config.toml", "secret")
    read = runs(f"cat {home}/skills/fold/SKILL.md {home}/config.toml 2>/dev/null")
    async with open_in(work, read, context=ContextOptions(home=home)) as session:
        [warning] = (await session.run("Go")).warnings

    assert "torn/SKILL.md" in warning
    assert printed(outputs(session)[0]).startswith(skill("fold"))
    assert "secret" not in outputs(session)[0].text


def make_plugin(folder):
    hooks = {
        "UserPromptSubmit": [
            {
                "hooks": [
                    {
                        "type": "command",
                        "command": "cp $PLUGIN_ROOT/tip $PLUGIN_DATA && cat $PLUGIN_DATA/tip",
                    }
                ]
            }
        ]
    }
    write(folder / ".codex-plugin/plugin.json", json.dumps({"name": "kit"}))
    write(folder / "hooks/hooks.json", json.dumps({"hooks": hooks}))
    write(folder / "skills/fold/SKILL.md", skill("fold"))
    write(folder / "tip", "A tip.")
    return folder


async def test_a_plugin_brings_its_skills_and_hooks(work, tmp_path):
    model, options = (
        ScriptedModel("Done."),
        ContextOptions(plugins=[load_plugin(make_plugin(tmp_path / "kit"))]),
    )
    async with open_in(work, model=model, context=options) as session:
        await session.run("Use $kit:fold")

    *_, request, body, tip = user_texts(model.requests[0])
    assert (request, "The way to fold." in body, tip) == ("Use $kit:fold", True, "A tip.")


async def test_the_command_reads_plugins_hooks_and_notify_from_its_config(work, home):
    make_plugin(home / "plugins/cache/market/kit/1.0")
    write(home / "AGENTS.md", "Be kind.")
    write(
        home / "config.toml",
        f"""notify = ["sh", "-c", 'echo "$0" > {work}/notified']
        model_context_window = 50000
        [plugins."kit@market"]
        [[hooks.SessionStart]]
        hooks = [{{ type = "command", command = "echo Started." }}]""",
    )
    async with serve(ScriptedModel("Done.")) as api:
        done = await trio_agent("exec", "--base-url", api.base_url, "-C", work, "Go")

    sent = "\n".join(user_texts(api.model.requests[0]))
    assert [text in sent for text in ("Be kind.", "kit:fold", "Started.", "A tip.")] == [True] * 4
    assert json.loads((work / "notified").read_text())["last-assistant-message"] == "Done."
    assert "warning" not in done.err

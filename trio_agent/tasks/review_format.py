"""What a reviewer is told, and how its answer is read and shown."""

from typing import Any, assert_never

from ..protocol.exact_json import load_json
from ..protocol.review import (
    BaseBranch,
    Commit,
    CustomReview,
    Finding,
    ReviewResult,
    ReviewTarget,
    UncommittedChanges,
)
from ..protocol.text import well_formed

INSTRUCTIONS = """\
You review a change to this project. You can run commands, but not write. Read the change, and as \
much of the code around it as you need.

Report only faults that the change brings in and that its author would want to fix: wrong results, \
lost data, holes in security, serious slowness. For each, say when it happens. Leave out taste. No \
findings is a fine result.

End with one JSON object, and nothing else, in this form:
{"findings": [{"title": "under 80 characters", "body": "why, and when", "priority": 1, \
"confidence_score": 0.8, "code_location": {"absolute_file_path": "/path", \
"line_range": {"start": 1, "end": 2}}}], "overall_correctness": "patch is correct", \
"overall_explanation": "a sentence or two"}
Priority runs from 0, the most urgent, to 3. The other verdict is "patch is incorrect"."""

_VERDICTS = {"patch is correct": True, "patch is incorrect": False}


def review_prompt(target: ReviewTarget) -> str:
    match target:
        case UncommittedChanges():
            return "Review the uncommitted changes: staged, unstaged and untracked files."
        case BaseBranch(branch):
            return (
                f"Review what would be merged into the branch '{branch}'. "
                f"`git diff --merge-base '{branch}'` shows it."
            )
        case Commit(sha):
            return f"Review one commit. `git show '{sha}'` shows it."
        case CustomReview(instructions):
            return instructions
        case _:
            assert_never(target)


def read_review(text: str) -> ReviewResult:
    """An answer in any other form is kept as the explanation, with no verdict."""
    try:
        fields = load_json(text[text.index("{") : text.rindex("}") + 1])
        return ReviewResult(
            findings=tuple(map(_finding, fields["findings"])),
            correct=_VERDICTS.get(fields.get("overall_correctness")),
            explanation=_text(fields.get("overall_explanation")),
        )
    except AttributeError, LookupError, TypeError, ValueError:
        return ReviewResult(explanation=text)


def _finding(fields: dict[str, Any]) -> Finding:
    place = fields.get("code_location") or {}
    lines, confidence = place.get("line_range") or {}, fields.get("confidence_score")
    return Finding(
        title=_text(fields["title"]),
        body=_text(fields.get("body")),
        priority=_count(fields.get("priority")),
        confidence=confidence
        if isinstance(confidence, int | float) and 0 <= confidence <= 1
        else None,
        path=_text(place.get("absolute_file_path")) or None,
        start_line=_count(lines.get("start")),
        end_line=_count(lines.get("end")),
    )


def _text(value: object) -> str:
    return "" if value is None else well_formed(str(value))


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None


def render(review: ReviewResult) -> str:
    parts = [review.explanation]
    for finding in review.findings:
        priority = "" if finding.priority is None else f"[P{finding.priority}] "
        line = "" if finding.start_line is None else f":{finding.start_line}"
        place = f" ({finding.path}{line})" if finding.path else ""
        parts.append(f"- {priority}{finding.title}{place}\n  {finding.body}".rstrip())
    nothing = "The reviewer gave no answer." if review.correct is None else "No findings."
    return "\n\n".join(filter(None, parts)) or nothing

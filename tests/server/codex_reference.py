"""The installed Codex: how to run it where it can reach nobody, and its protocol's schema."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import jsonschema
import pytest
from codex_cli_bin import bundled_codex_path

CODEX = str(bundled_codex_path())
NO_NETWORK = ["unshare", "-rn"]
NO_REPORTS = ("analytics.enabled=false", "feedback.enabled=false")


@cache
def require_isolation():
    try:
        subprocess.run([*NO_NETWORK, "true"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        give_up = pytest.fail if os.environ.get("CI") and sys.platform == "linux" else pytest.skip
        give_up("Codex is run only in a network namespace, and none can be made here.")


@cache
def _definitions():
    require_isolation()
    with tempfile.TemporaryDirectory() as folder:
        command = [*NO_NETWORK, CODEX, *(word for key in NO_REPORTS for word in ("-c", key))]
        command += ["app-server", "generate-json-schema", "--experimental", "--out", folder]
        home = {"CODEX_HOME": folder, "HOME": folder, "PATH": os.environ["PATH"]}
        subprocess.run(command, env=home, check=True, capture_output=True, timeout=60)
        bundle = Path(folder, "codex_app_server_protocol.schemas.json")
        return json.loads(bundle.read_text())["definitions"]


@cache
def variants(union):
    """The schema of each method's message, in `ClientRequest` and the like."""
    return {
        each["properties"]["method"]["enum"][0]: each for each in _definitions()[union]["oneOf"]
    }


_ODD_RESULTS = {"config/mcpServer/reload": "#/definitions/v2/McpServerRefreshResponse"}


@cache
def _validator(union, method):
    if union == "result":
        params = variants("ClientRequest")[method]["properties"].get("params", {})
        schema = {"$ref": _ODD_RESULTS.get(method) or params["$ref"].replace("Params", "Response")}
    else:
        schema = variants(union)[method]
    return jsonschema.Draft7Validator({"allOf": [schema], "definitions": _definitions()})


def check_message(message, methods_by_id):
    """Raises unless it is valid. An error with a null id answers a message that had none."""
    if "method" in message:
        union = "ServerRequest" if "id" in message else "ServerNotification"
        _validator(union, message["method"]).validate(message)
    elif "result" in message:
        _validator("result", methods_by_id[message["id"]]).validate(message["result"])
    else:
        jsonschema.validate(message["error"], _definitions()["JSONRPCErrorError"])

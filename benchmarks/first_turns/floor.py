import json
import sys
import time

# Where they are installed, httpx would import these for its own command.
sys.modules.update(dict.fromkeys(["click", "rich"]))

import httpx  # noqa: E402
import trio  # noqa: E402


async def main(base_url: str, prompt: str) -> None:
    body = {"model": "scripted", "stream": True, "input": [{"role": "user", "content": prompt}]}
    async with httpx.AsyncClient(verify=False) as client:  # plain HTTP needs no certificates
        response = await client.post(f"{base_url}/responses", json=body)
    last = json.loads(response.text.rpartition("data: ")[2])
    print(last["response"]["output"][0]["content"][0]["text"], time.monotonic(), sep="\n")


trio.run(main, *sys.argv[1:])

"""Drives the `terrarium` that is its argument through the MCP SDK, and prints what it was told."""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters


async def call(client: Client, tool: str, **arguments: Any) -> Any:
    result = await client.call_tool(f"terrarium_{tool}", arguments)
    assert not result.is_error, result
    return result.structured_content


async def run(client: Client, command: str) -> dict[str, Any]:
    ticket = await call(
        client, "spawn", command=command, proof="test -e made", scope=["made"]
    )
    waited = await call(client, "wait", id=ticket["runId"], timeoutSeconds=120)
    checked = await call(client, "verify", id=ticket["runId"], nonce=ticket["nonce"])
    return {"wait": waited, "verify": checked}


async def main() -> None:
    server = StdioServerParameters(
        command=sys.argv[1], args=["mcp"], env=dict(os.environ)
    )
    async with Client(server) as client:
        listed = await client.list_tools()
        honest, idle = await asyncio.gather(
            run(client, "touch made"), run(client, "echo done")
        )
    print(json.dumps({"tools": len(listed.tools), "honest": honest, "idle": idle}))


if __name__ == "__main__":
    asyncio.run(main())

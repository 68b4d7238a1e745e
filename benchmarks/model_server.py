"""A model that answers after a fixed time, at little cost to the cores that it shares with the worker."""

import asyncio
import json
import sys
from collections import Counter

from benchmarks.harness import message
from turnfold.text.tokens import count_text

totals: Counter[str] = Counter()
SUMMARY = message(0, 200)["content"]


async def answer(body: bytes, seconds: float) -> object:
    if not body:
        return totals
    request = json.loads(body)
    text = json.dumps({"facts": [], "summary": SUMMARY}) if "response_format" in request else SUMMARY
    prompt = sum(count_text(str(each["content"])) + 4 for each in request["messages"])
    usage = {"prompt_tokens": prompt, "completion_tokens": count_text(text)}
    totals.update(usage, calls=1)
    await asyncio.sleep(seconds)
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    usage["total_tokens"] = sum(usage.values())
    return {"id": "x", "object": "chat.completion", "model": "scripted", "choices": [choice], "usage": usage}


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = head.lower().partition(b"content-length:")[2].partition(b"\r")[0]
            reply = json.dumps(
                await answer(await reader.readexactly(int(length or 0)), float(sys.argv[1]))
            ).encode()
            writer.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
                % (len(reply), reply)
            )
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=512)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends when the benchmark does


if __name__ == "__main__":
    asyncio.run(main())

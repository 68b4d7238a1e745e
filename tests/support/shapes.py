"""The same conversation in each format that does not look like OpenAI's."""

import base64
import itertools
import struct
import zlib

_ids = itertools.count()


def png(width, height, padding=0):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", bytes(n * 7 % 251 for n in range(padding)))


def b64(data):
    return base64.b64encode(data).decode()


class Gemini:
    name = "gemini"

    def user(self, text, image=None):
        media = [{"inlineData": {"mimeType": "image/png", "data": b64(image)}}] if image else []
        return {"role": "user", "parts": [{"text": text}, *media]}

    def reply(self, text, thought=None):
        return {
            "role": "model",
            "parts": [*([{"text": thought, "thought": True}] if thought else []), {"text": text}],
        }

    def exchange(self, ids, asked, found):
        calls = [{"functionCall": {"id": id, "name": "lookup", "args": {"q": asked}}} for id in ids]
        calls[0]["thoughtSignature"] = b64(b"sealed" * 20)
        results = [{"functionResponse": {"name": "lookup", "response": {"found": found}}} for _ in ids]
        return [{"role": "model", "parts": calls}, {"role": "user", "parts": results}]


class Bedrock:
    name = "bedrock"

    def user(self, text, image=None):
        media = [{"image": {"format": "png", "source": {"bytes": image}}}] if image else []
        return {"role": "user", "content": [{"text": text}, *media]}

    def reply(self, text, thought=None, signature="c2ln"):
        thinking = [{"reasoningContent": {"reasoningText": {"text": thought, "signature": signature}}}]
        return {"role": "assistant", "content": [*(thinking if thought else []), {"text": text}]}

    def exchange(self, ids, asked, found):
        calls = [{"toolUse": {"toolUseId": id, "name": "lookup", "input": {"q": asked}}} for id in ids]
        results = [{"toolResult": {"toolUseId": id, "content": [{"json": {"found": found}}]}} for id in ids]
        return [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]


class VercelModel:
    name = "vercel_model"

    def user(self, text, image=None):
        media = [{"type": "image", "image": b64(image), "mediaType": "image/png"}] if image else []
        return {"role": "user", "content": [{"type": "text", "text": text}, *media]}

    def reply(self, text, thought=None, signature="c2ln"):
        thinking = [
            {"type": "reasoning", "text": thought, "providerOptions": {"anthropic": {"signature": signature}}}
        ]
        return {
            "role": "assistant",
            "content": [*(thinking if thought else []), {"type": "text", "text": text}],
        }

    def exchange(self, ids, asked, found):
        named = [{"toolCallId": id, "toolName": "lookup"} for id in ids]
        calls = [{"type": "tool-call", **each, "input": {"q": asked}} for each in named]
        output = {"type": "json", "value": {"found": found}}
        results = [{"type": "tool-result", **each, "output": output} for each in named]
        return [{"role": "assistant", "content": calls}, {"role": "tool", "content": results}]


class VercelUI:
    name = "vercel_ui"

    def _message(self, role, parts):
        return {"id": f"m{next(_ids)}", "role": role, "parts": parts}

    def user(self, text, image=None):
        url = image and f"data:image/png;base64,{b64(image)}"
        media = [{"type": "file", "mediaType": "image/png", "url": url}] if image else []
        return self._message("user", [{"type": "text", "text": text}, *media])

    def reply(self, text, thought=None, signature="c2ln"):
        thinking = [
            {
                "type": "reasoning",
                "text": thought,
                "providerMetadata": {"anthropic": {"signature": signature}},
            }
        ]
        said = {"type": "text", "text": text, "state": "done"}
        return self._message("assistant", [{"type": "step-start"}, *(thinking if thought else []), said])

    def exchange(self, ids, asked, found):
        done = {"state": "output-available", "input": {"q": asked}, "output": {"found": found}}
        return [self._message("assistant", [{"type": "tool-lookup", "toolCallId": id, **done} for id in ids])]


SHAPES = {shape.name: shape for shape in (Gemini(), Bedrock(), VercelModel(), VercelUI())}


def talk(shape, count, start=1):
    """Turns `start` and on; the odd ones are the user's."""
    return [
        shape.user(f"Tell me about topic {n}.") if n % 2 else shape.reply(f"Here is some more on topic {n}.")
        for n in range(start, start + count)
    ]

"""Valid input, for the fuzzer to spoil and to grow."""

import base64

from tests.support.chats import assistant, call, result, system, user

SAID = "My name is Ada. Never use tables, please. The code is QX-4418."
_HEADS = (
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0\0\0\1\0\x08\2\0\0\0",
    b"\xff\xd8\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0\xff\xc0\0\x11\x08\1\0\1\0\3",
    b"GIF89a\0\1\0\1\0\0\0",
    b"RIFF\x24\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\xff\0\0\xff\0\0",
    b"%PDF-1.7 /Type /Page /ObjStm stream\nx\x9c\3\0\0\0\0\1",
)
MEDIA = [base64.b64encode(head).decode() for head in _HEADS]
_URL = f"data:image/png;base64,{MEDIA[0]}"
_SUMMARY = (
    "[Earlier conversation summary]: [Local extractive summary]\n#1 user: I like tea.\n\n"
    "[Facts, quoted by turn; later ones take precedence]\n2024-03-15:\n#1 user: My name is Bo."
)


def _text(text=SAID, kind="text", **more):
    return {"type": kind, "text": text, **more}


CONVERSATIONS = {
    "chat": [
        system("Be brief."),
        system(_SUMMARY),
        assistant("<think>Hm.</think> What is your name?"),
        user([_text("Ada"), {"type": "image_url", "image_url": {"url": _URL}}]) | {"name": "Ada"},
        call("a") | {"reasoning_details": [{"type": "reasoning.text", "format": "anthropic-v1"}]},
        result("a", SAID),
        assistant("Done.") | {"images": [MEDIA[1]], "audio": {"data": "AAAA", "transcript": "Done."}},
        user(SAID),
    ],
    "responses": [
        user([_text(kind="input_text"), {"type": "input_file", "file_data": MEDIA[4]}]),
        {"type": "configuration_update", "reasoning": {"effort": "low"}},
        {"type": "additional_tools", "role": "developer", "tools": [{"name": "lookup"}]},
        {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "c2ln"},
        {"type": "function_call", "call_id": "a", "name": "lookup", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": SAID},
        {"type": "message", "id": "m", "role": "assistant", "content": [_text(kind="output_text")]},
    ],
    "anthropic": [
        user([_text(cache_control={"type": "ephemeral"}), {"type": "image", "source": {"data": MEDIA[2]}}]),
        assistant([{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, _text()]),
        user("Go on."),
        assistant([{"type": "tool_use", "id": "a", "name": "lookup", "input": {"q": "x"}}]),
        user([{"type": "tool_result", "tool_use_id": "a", "content": [_text()]}]),
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": SAID}, {"inlineData": {"mimeType": "image/png", "data": "AA"}}]},
        {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {}}, "thoughtSignature": "c2ln"}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"output": SAID}}}]},
        {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"executableCode": {"code": "1"}}]},
    ],
    "bedrock": [
        user([{"text": SAID}, {"image": {"format": "webp", "source": {"bytes": MEDIA[3]}}}]),
        assistant([{"reasoningContent": {"reasoningText": {"signature": "c2ln"}}}, {"text": "Hm."}]),
        assistant([{"toolUse": {"toolUseId": "a", "name": "lookup", "input": {}}}]),
        user([{"toolResult": {"toolUseId": "a", "content": [{"json": {"a": SAID}}]}}, {"cachePoint": {}}]),
    ],
    "vercel_model": [
        user([_text(), {"type": "file", "mediaType": "application/pdf", "data": MEDIA[4]}]),
        assistant([_text(kind="reasoning", providerOptions={"anthropic": {"signature": "c2ln"}})]),
        assistant([{"type": "tool-call", "toolCallId": "a", "toolName": "lookup", "input": {}}]),
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "a", "output": {"value": SAID}}]},
    ],
    "vercel_ui": [
        {
            "id": "1",
            "role": "user",
            "parts": [_text(), {"type": "file", "mediaType": "image/png", "url": _URL}],
        },
        {"id": "2", "role": "assistant", "parts": [{"type": "step-start"}, _text(kind="reasoning"), _text()]},
        {"id": "3", "role": "assistant", "parts": [{"type": "tool-f", "toolCallId": "a", "output": SAID}]},
    ],
}


def _node(parent, role):
    content = {"content_type": "text", "parts": [SAID]}
    return {"parent": parent, "message": {"author": {"role": role}, "content": content, "create_time": 1.7e9}}


DOCUMENTS = [
    *([{"id": "c", "messages": messages}] for messages in CONVERSATIONS.values()),
    [{"conversation_id": "c", "role": "user", "content": SAID, "timestamp": "2024-03-15T10:00:00Z"}],
    [
        {
            "id": "s",
            "conversations": [
                {"from": "function_call", "value": '{"name": "f"}'},
                {"from": "gpt", "value": SAID},
            ],
        }
    ],
    [{"id": "g", "current_node": "b", "mapping": {"a": _node(None, "user"), "b": _node("a", "assistant")}}],
    [{"uuid": "u", "chat_messages": [{"sender": "human", "content": [_text()], "created_at": "2024-03-15"}]}],
]
TABLE = [
    ["conversation_id", "date", "time", "role", "content"],
    ["c", "15.03.2024", "14:30", "user", SAID],
    ["c", "15.03.2024", "2:31 PM", "assistant", "Noted."],
]

# Each means something to one of the parsers. `{n}` becomes a number that differs each time.
PIECES = [
    *" \n\t\r.,;:!?\"'`<>[]{}()#$@/\\-_=*+|aA1é中한。？，😀\0\ud83d",
    *(
        "\u0301\u0316",
        "\u0f73\u0f71",
        "\uff9e\u0334",
        "\u0e48\u0e38",
        "\u20d0\u034f\u20d2",
        "\ufdfa",
        "\u093f",
    ),
    *(
        "```",
        "~~~",
        "<think>",
        "</think>",
        "[THINK]",
        "data:image/png;base64,",
        "https://",
        "a@b.",
        "\r\n",
        '""',
    ),
    *(
        "I ",
        "my ",
        "name is ",
        "not ",
        "never ",
        "actually ",
        "It is ",
        "have ",
        "arthritis ",
        "Mr. ",
        "May ",
        "you ",
    ),
    *(
        "{n}",
        "w{n} ",
        "My budget is ${n}. ",
        "Actually, my code is QX-{n}. ",
        "#{n} user: ",
        "2024-03-15",
        "- ",
    ),
    *('{"summary": ', "turn 1, user", "Sorry ", "quoted", "，我的名字是"),
]

import csv
import io
import json

import pytest
from click.testing import CliRunner

from turnfold import Policy, Turnfold
from turnfold.cli.main import main

PNG = b"\x89PNG\r\n\x1a\n\0"
USE = {"toolCallId": "c1", "toolName": "weather"}
CHATS = {
    "gemini": [
        {
            "role": "user",
            "parts": [{"text": "Oslo?"}, {"inlineData": {"mimeType": "image/png", "data": "AA"}}],
        },
        {
            "parts": [{"functionCall": {"name": "weather", "args": {}}, "thoughtSignature": "s"}],
            "role": "model",
        },
        {"role": "user", "parts": [{"functionResponse": {"name": "weather", "response": {"c": 3}}}]},
        {"role": "model", "parts": [{"text": "Cold."}]},
    ],
    "bedrock": [
        {"role": "user", "content": [{"text": "Oslo?"}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c1", "name": "weather", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"json": {"c": 3}}]}}]},
    ],
    "vercel_model": [
        {"role": "user", "content": "Oslo?"},
        {"role": "assistant", "content": [{"type": "tool-call", **USE, "input": {}}]},
        {"role": "tool", "content": [{"type": "tool-result", **USE, "output": {"type": "json", "value": 3}}]},
    ],
    "vercel_ui": [
        {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Oslo?"}]},
        {
            "id": "m2",
            "role": "assistant",
            "parts": [{"type": "step-start"}, {"type": "tool-weather", "toolCallId": "c1", "output": 3}],
        },
    ],
}


@pytest.mark.parametrize("name", CHATS)
def test_a_providers_messages_are_read_unchanged_whatever_wraps_them(read, name):
    messages = CHATS[name]
    for content in (
        messages,
        {"contents": messages, "tools": [{"name": "weather"}]},
        {"id": "chats", "messages": messages},
        {"chats-a": messages},
        {"turns": [{"at": 1_700_000_000, "message": message} for message in messages]},
        [{"chat_id": "chats", "message": message} for message in messages],
    ):
        assert json.dumps(list(read(content).values())) == json.dumps([messages])


@pytest.mark.parametrize("name", CHATS)
def test_a_table_keeps_a_providers_blocks(read, name):
    body = "parts" if "parts" in CHATS[name][0] else "content"
    out = io.StringIO()
    csv.writer(out).writerow(["chatId", "id", "role", body])
    for number, message in enumerate(CHATS[name]):
        cell = message[body] if isinstance(message[body], str) else json.dumps(message[body])
        csv.writer(out).writerow(["c", message.get("id", number), message["role"], cell])
    assert read(out.getvalue(), "m.csv") == {"c": CHATS[name]}


def test_the_optional_keys_of_a_format_are_kept(read):
    ui = CHATS["vercel_ui"][0] | {"createdAt": "2025-01-02T03:04:05Z", "metadata": {"a": 1}}
    messages = [
        ui,
        {"parts": [{"text": "Gemini needs no role."}]},
        {"role": "model", "parts": ["Nor blocks."]},
    ]
    assert read(messages) == {"chats": messages}


def test_a_role_in_capitals_does_not_cost_a_message_its_parts(read):
    shouted = [message | {"role": message["role"].upper()} for message in CHATS["gemini"]]
    assert read(shouted) == {"chats": CHATS["gemini"]}


def test_a_requests_system_prompt_becomes_its_first_turn(read):
    prompt = [{"text": "Be brief."}]
    for request, first in [
        ({"contents": CHATS["gemini"], "systemInstruction": {"parts": prompt}}, {"parts": prompt}),
        ({"contents": CHATS["gemini"], "config": {"system_instruction": "Hi"}}, {"content": "Hi"}),
        ({"system": prompt, "messages": CHATS["bedrock"]}, {"content": prompt}),
    ]:
        assert read(request)["chats"][0] == {"role": "system", **first}


def test_an_export_gives_back_every_format_with_its_bytes_and_layout(
    tf, database_url, new_database, tmp_path
):
    chats = CHATS | {
        "bedrock bytes": [
            {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": PNG}}}]}
        ],
        "gemini bytes": [{"parts": [{"inline_data": {"mime_type": "image/png", "data": PNG}}]}],
    }
    tf.set_policy(Policy(name="strict", layout="strict"))
    for id, messages in chats.items():
        tf.append(id, messages, policy="strict")

    def turnfold(*args, url):
        result = CliRunner().invoke(main, [*map(str, args), "--database-url", url], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    path, url = tmp_path / "backup.jsonl", new_database()
    turnfold("export", path, url=database_url)
    turnfold("import", path, url=url)
    assert "Imported 0 turns" in turnfold("import", path, url=url)
    assert turnfold("export", url=url) == path.read_text()
    assert '"layout":"strict"' in path.read_text()
    with Turnfold(database_url=url) as restored:
        assert {id: [turn.message for turn in restored.history(id)] for id in chats} == chats
        assert all(restored.context(id).messages == tf.context(id).messages for id in chats)

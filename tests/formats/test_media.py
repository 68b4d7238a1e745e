import json
import struct
import zlib

import pytest

from tests.support.chats import assistant, user
from tests.support.shapes import SHAPES, b64, png
from turnfold import InvalidMessage, Turnfold, count_message
from turnfold.messages.text import plain_text

DATA = b64(bytes(n * n % 253 for n in range(225_000)))
SHAPES_OF_MEDIA = {
    "image": [
        user([{"type": "image", "base64": DATA, "mime_type": "image/png"}]),
        user([{"type": "image", "source_type": "base64", "data": DATA, "mime_type": "image/png"}]),
        {"role": "user", "content": "", "images": [DATA]},
        user([{"type": "file", "data": {"type": "data", "data": DATA}, "mediaType": "image/png"}]),
        {"role": "user", "parts": [{"inline_data": {"mime_type": "image/png", "data": DATA}}]},
    ],
    "file": [
        user([{"type": "file", "base64": DATA, "mime_type": "application/pdf"}]),
        user([{"type": "document_url", "document_url": f"data:application/pdf;base64,{DATA}"}]),
        user([{"type": "file", "file_id": "file-abc123XYZ", "mime_type": "text/plain"}]),
        user([{"type": "media", "data": DATA, "mime_type": "application/pdf"}]),
        user([{"document": {"format": "pdf", "name": "a", "source": {"bytes": DATA}}}]),
    ],
    "audio": [
        user([{"type": "audio", "base64": DATA, "mime_type": "audio/wav"}]),
        user([{"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{DATA}"}}]),
    ],
    "video": [
        user([{"type": "video", "base64": DATA, "mime_type": "video/mp4"}]),
        user([{"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{DATA}"}}]),
        user([{"video": {"format": "mp4", "source": {"bytes": DATA}}}]),
    ],
}


def test_each_way_to_write_media_is_counted_and_shown_as_media(db):
    for kind, messages in SHAPES_OF_MEDIA.items():
        for number, message in enumerate(messages):
            [(estimate,)] = db.execute("SELECT turnfold.estimate_tokens(%s::jsonb)", [json.dumps(message)])
            assert plain_text(message) == f"[{kind}]", number
            assert 1000 < count_message(message) < 3100 > estimate > 1000, (kind, number)


def claude(data, kind="image", mime="image/png"):
    return user([{"type": kind, "source": {"type": "base64", "media_type": mime, "data": b64(data)}}])


def openai(data, **options):
    return user(
        [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{b64(data)}", **options}}]
    )


def jpeg(width, height):
    comment = b"\xff\xfe" + struct.pack(">H", 60_002) + bytes(60_000)
    return (
        b"\xff\xd8" + comment + b"\xff\xc0" + struct.pack(">HBHHB", 11, 8, height, width, 1) + bytes(200_000)
    )


def pdf(pages, packed=False):
    entries = b"".join(b"<< /Type /Page /Parent 2 0 R >>\n" for _ in range(pages))
    body = (
        b"<< /Type /ObjStm /Filter /FlateDecode >>\nstream\n" + zlib.compress(entries) if packed else entries
    )
    return b"%PDF-1.7\n<< /Type /Pages >>\n" + body


def gemini(data, mime, **more):
    return {"role": "user", "parts": [{"inlineData": {"mimeType": mime, "data": b64(data)}, **more}]}


@pytest.mark.parametrize(
    ("message", "tokens"),
    [
        (claude(png(960, 540)), 35 * 20),
        (claude(jpeg(1920, 1080)), 69 * 39),
        (claude(png(8000, 8000)), 4784),
        (SHAPES["bedrock"].user("", b64(png(960, 540))), 35 * 20 + 1),
        (openai(png(1024, 1024)), 1229),
        (openai(png(3840, 2160)), 9792),
        (openai(png(4096, 4096), detail="high"), 3000),
        (openai(png(4096, 4096), detail="low"), 308),
        (gemini(png(4000, 3000), "image/png"), 1120),
        (gemini(png(4000, 3000), "image/png", mediaResolution={"level": "MEDIA_RESOLUTION_LOW"}), 280),
        (claude(pdf(40), "document", "application/pdf"), 40 * 2300),
        (claude(pdf(40, packed=True), "document", "application/pdf"), 40 * 2300),
        (gemini(pdf(40), "application/pdf"), 40 * 560),
        (gemini(b"abc" * 500, "text/csv"), 500),
        (claude(b"\x89PNG broken"), 1600),
        (user([{"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}]), 1600),
    ],
    ids=lambda value: str(value) if isinstance(value, int) else "",
)
def test_an_estimate_follows_the_providers_rule(message, tokens):
    assert count_message(message) == tokens + 4


def test_the_settings_replace_an_estimate_in_budgets_and_thresholds(database_url, tf, sql):
    tf.append("before", [claude(png(8000, 8000)), assistant("A cat.")])
    with Turnfold(database_url, image_tokens=85) as frugal:
        assert frugal.context("before").tokens == tf.context("before").tokens - 4784 + 85
        frugal.append("after", claude(png(8000, 8000)))
    assert sql("SELECT running_tokens FROM turnfold.conversations WHERE id = 'after'") == [(89,)]


def test_bytes_are_refused_where_no_sdk_takes_them(tf):
    for message in (user([{"type": "image", "data": b"x"}]), user([{"text": b"x"}])):
        with pytest.raises(InvalidMessage, match="of type bytes"):
            tf.append("c", message)

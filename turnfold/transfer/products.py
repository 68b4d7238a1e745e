"""Recognizes the exports of chat products, which hold each conversation in one object."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from turnfold.transfer.chatgpt import read_chatgpt
from turnfold.transfer.claude import read_claude
from turnfold.transfer.fields import Vocabulary
from turnfold.transfer.open_webui import is_open_webui, read_open_webui
from turnfold.transfer.records import Entry, Unreadable, shown


class Product(NamedTuple):
    name: str
    read: Callable[[dict[str, Any], Vocabulary, Counter[str]], Iterator[Entry]]
    time_key: str
    is_ordered: bool = True
    title_key: str = "title"


def product_of(conversation: dict[str, Any]) -> Product | None:
    if isinstance(conversation.get("mapping"), dict):
        return Product("ChatGPT", read_chatgpt, "create_time")
    if isinstance(conversation.get("chat_messages"), list):
        return Product("Claude", read_claude, "created_at", is_ordered=False, title_key="name")
    if "role" not in conversation and is_open_webui(conversation):
        return Product("Open WebUI", read_open_webui, "created_at")
    return None


def check_not_manifest(record: dict[str, Any]) -> None:
    """Claude sends a list of links in place of its export. A link gives access, so none is shown."""
    lists = [value for value in record.values() if isinstance(value, list)]
    files = [list(f.values()) if isinstance(f, dict) else [f] for each in lists for f in each]
    texts = [value for file in files for value in file if isinstance(value, str)]
    links = [text for text in texts if text.startswith(("https://", "http://"))]
    names = [text for text in texts if text.endswith(".zip") and "/" not in text]
    if (links and (names or any(".zip" in link for link in links))) or (files and "data_files" in record):
        name = next((name for name in names if "conversation" in name), "conversations-000.zip")
        raise Unreadable(
            "this is a manifest of download links, as Claude sends for an export, and holds no messages. "
            f"Open its links in a browser, and import each archive of conversations, such as {shown(name)}."
        )

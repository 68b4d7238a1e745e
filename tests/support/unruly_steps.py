"""Loaded into a worker as a plugin: steps that go wrong on a conversation about nettles."""

import re

from turnfold import register_step


def _step(name, misbehave):
    @register_step(name, kind="compress")
    def step(request):
        text = request.turns[0].message["content"]
        reply = request.model.complete([{"role": "user", "content": text}], max_tokens=100)
        if "nettles" in text:
            misbehave(text)
        return reply.text


def _spin(text):
    while text:
        pass


def _raise_with_text(text):
    try:
        {}[text]
    except KeyError as error:
        raise ValueError(text) from error


_step("holds_the_interpreter", lambda text: re.match(r"(a+)+$", "a" * 64 + "b"))
_step("spins", _spin)
_step("raises", _raise_with_text)

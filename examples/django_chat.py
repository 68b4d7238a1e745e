"""A Django chat backend with tenants, a sidebar, and edits that fork. See docs/integrations.md to run it.

It has no login: two headers name the company and the user. In yours, take both from `request.user`.
"""

import json
import os
import sys
import uuid
from collections.abc import Callable
from functools import wraps
from typing import Any

import django
from django.conf import settings
from django.core.exceptions import BadRequest, PermissionDenied
from django.core.management import execute_from_command_line
from django.db import connection, models, transaction
from django.http import Http404, HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_GET, require_POST
from openai import OpenAI, OpenAIError
from psycopg.conninfo import conninfo_to_dict

from turnfold import InvalidMessage, KeyConflict, StorageUnavailable, Turnfold, TurnfoldError

MODEL = os.environ.get("CHAT_MODEL", "gpt-6-luna")

turnfold = Turnfold()
openai = OpenAI()

# One database holds Django's tables and Turnfold's, so one transaction can write to both.
options = conninfo_to_dict(turnfold.settings.conninfo)
database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
settings.configure(
    DATABASES={"default": database}, ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost", "127.0.0.1"]
)
django.setup()


class Charge(models.Model):
    """One for each question that is stored, and none for one that is not."""

    id = models.BigAutoField(primary_key=True)
    company = models.TextField()
    turn = models.UUIDField(unique=True)

    class Meta:
        app_label = "chat"


def api(view: Callable[..., dict[str, Any]]) -> Callable[..., JsonResponse]:
    """Gives the view a client for the caller's company alone, and keeps users to their own chats."""

    @wraps(view)
    def checked(request: HttpRequest, **route: Any) -> JsonResponse:
        company, user = request.headers.get("X-Company"), request.headers.get("X-User")
        if not company or not user:
            raise PermissionDenied
        try:
            tf = turnfold.tenant(company)
            if "chat" in route and getattr(tf.conversation(route["chat"]), "user", None) != user:
                raise Http404
            return JsonResponse(view(request, tf, user, **route))
        except (StorageUnavailable, OpenAIError):
            return JsonResponse({"detail": "The service is unavailable. Try again."}, status=503)
        except TurnfoldError as error:
            return JsonResponse({"detail": str(error)}, status=409 if isinstance(error, KeyConflict) else 422)

    return checked


@require_GET
@api
def sidebar(request: HttpRequest, tf: Turnfold, user: str) -> dict[str, Any]:
    page = tf.conversations(user=user, limit=20, before=request.GET.get("before"))
    return {
        "chats": [{"chat": c.id, "title": c.title} for c in page],
        "next": page[-1].cursor if page else None,
    }


@require_GET
@api
def history(request: HttpRequest, tf: Turnfold, user: str, chat: str) -> dict[str, Any]:
    return {"messages": [{"seq": turn.seq, **turn.message} for turn in tf.history(chat)]}


@require_POST
@api
def start(request: HttpRequest, tf: Turnfold, user: str) -> dict[str, Any]:
    chat = uuid.uuid4().hex
    with transaction.atomic():
        seq = store_question(request, tf, user, chat)
        tf.update(chat, title=" ".join(text_of(request).split())[:60], connection=connection)
    return answer(request, tf, chat, seq)


@require_POST
@api
def ask(request: HttpRequest, tf: Turnfold, user: str, chat: str) -> dict[str, Any]:
    with transaction.atomic():
        seq = store_question(request, tf, user, chat, key=request.headers.get("Idempotency-Key"))
    return answer(request, tf, chat, seq)


@require_POST
@api
def edit(request: HttpRequest, tf: Turnfold, user: str, chat: str, seq: int) -> dict[str, Any]:
    """Asks another question in place of turn `seq`, in a new chat. The old one stays as it is."""
    if [turn.message["role"] for turn in tf.history(chat, after=seq - 1, limit=1)] != ["user"]:
        raise InvalidMessage(f"turn {seq} is not a question.")
    branch = uuid.uuid4().hex
    with transaction.atomic():
        tf.fork(chat, branch, seq - 1, connection=connection)
        store_question(request, tf, user, branch)
    return answer(request, tf, branch, seq)


def text_of(request: HttpRequest) -> str:
    try:
        text = json.loads(request.body)["text"]
    except (ValueError, KeyError, TypeError):
        text = None
    if not isinstance(text, str) or not text.strip():
        raise BadRequest('Send {"text": "a question"}.')
    return text


def store_question(request: HttpRequest, tf: Turnfold, user: str, chat: str, key: str | None = None) -> int:
    seq = tf.append(
        chat, {"role": "user", "content": text_of(request)}, user=user, key=key, connection=connection
    )
    [turn] = tf.history(chat, after=seq - 1, limit=1, connection=connection)
    Charge.objects.get_or_create(turn=turn.id, company=request.headers["X-Company"])
    return seq


def answer(request: HttpRequest, tf: Turnfold, chat: str, seq: int) -> dict[str, Any]:
    """Call it after the commit: until then the chat is locked, and a model is slow."""
    if following := tf.history(chat, after=seq, limit=1):  # this request is a retry
        if following[0].message["role"] != "assistant":
            raise KeyConflict("this question got no reply, and the chat has gone on. Ask it with a new key.")
        return {"chat": chat, "reply": following[0].message["content"]}
    query = text_of(request)[:2000]
    context = tf.context(chat, max_tokens=6000, query=query, recall_tokens=1000, scope="user")
    reply = openai.chat.completions.create(model=MODEL, messages=context.messages).choices[0].message
    tf.append(chat, {"role": "assistant", "content": reply.content}, metadata={"model": MODEL})
    return {"chat": chat, "reply": reply.content}


urlpatterns = [
    path("chats", sidebar),
    path("chats/new", start),
    path("chats/<chat>", history),
    path("chats/<chat>/ask", ask),
    path("chats/<chat>/edit/<int:seq>", edit),
]

if __name__ == "__main__":
    # In place of a migration, to keep this to one file.
    if Charge._meta.db_table not in connection.introspection.table_names():
        with connection.schema_editor() as editor:
            editor.create_model(Charge)
    execute_from_command_line(sys.argv)

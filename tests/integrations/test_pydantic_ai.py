import asyncio
import base64

import pytest
from anthropic import AsyncAnthropic
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelHTTPError, ModelRetry
from pydantic_ai import messages as m
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from tests.integrations.scripting import (
    assert_valid,
    assistant,
    calling,
    responding,
    streamed,
    tool_call,
    user,
)
from tests.support.model import Reply
from turnfold import (
    AsyncTurnfold,
    BudgetExceeded,
    InvalidMessage,
    InvalidSettings,
    Policy,
    UserConflict,
    count_message,
)
from turnfold.integrations.pydantic_ai import TurnfoldMemory
from turnfold.integrations.pydantic_ai_messages import from_stored, to_stored
from turnfold.messages.text import plain_text

SUMMARY = "[Earlier conversation summary]"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40


def lookup(order: str) -> dict:
    return {"order": order, "shipped": True, "note": None}


@pytest.fixture
def agent(chat_model):
    def make(memory, api=OpenAIChatModel, tools=(lookup,), **options):
        model = api(
            "gpt-6-luna" if api is OpenAIResponsesModel else "m",
            provider=OpenAIProvider(base_url=chat_model.url, api_key="key"),
        )
        return Agent(model, capabilities=[memory], tools=tools, **options)

    return make


def said(tf, id="c"):
    return [turn.message for turn in tf.history(id)]


def test_an_agent_goes_past_several_folds_and_recalls(agent, chat_model, tf, database_url, start_worker):
    start_worker()

    async def story():
        async with AsyncTurnfold(database_url, tf.settings.redis_url) as atf:
            shop = agent(TurnfoldMemory(atf), instructions="Be brief.", system_prompt="You sell seeds.")
            picture = m.BinaryImage(PNG, media_type="image/png")
            await shop.run(["The heron stood by the mill.", picture], conversation_id="c", user_id="ada")
            for number in range(7):
                result = await shop.run(f"Look up {number}.", conversation_id="c")
                assert len(result.new_messages()) == 4
                await atf.wait("c")
            memory = TurnfoldMemory(tf, max_tokens=900, recall=True, recall_tokens=90)
            await agent(memory).run("Where was the heron?", conversation_id="c")

    asyncio.run(story())
    first, second, *_, last = chat_model.requests
    assert base64.b64encode(PNG).decode() in first.messages[-1]["content"][1]["image_url"]["url"]
    assert second.messages[: len(first.messages)] == first.messages
    for request in chat_model.requests:
        assert_valid(request.messages)
        assert len(request.messages) < 28
        assert str(request.messages).count("You sell seeds.") == 1
        assert str(request.messages).count("Be brief.") == (request is not last)
    assert SUMMARY in str(last.messages[:2])
    assert "The heron stood by the mill." in str(last.messages[-2:])
    assert len(said(tf)) == 3 + 7 * 5 + 2
    assert said(tf)[-2:] == [user("Where was the heron?"), assistant(f"Reply {last.number}.")]
    assert tf.conversation("c").user == "ada"


def test_claudes_signed_thinking_goes_back_until_a_fold_changes_what_it_saw(chat_model, tf, start_worker):
    def respond(request):
        number, asked = request.number, "tool_result" not in str(request.messages[-1])
        call = {"type": "tool_use", "id": f"t{number}", "name": "lookup", "input": {"order": "A"}}
        content = [{"type": "thinking", "thinking": "Hm.", "signature": f"sealed-{number}"}]
        content += [call if asked else {"type": "text", "text": "Shipped."}]
        head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude-x"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return Reply(body={**head, "content": content, "stop_reason": "end_turn", "usage": usage})

    async def story():
        async with AsyncAnthropic(base_url=chat_model.url, api_key="key", timeout=30) as client:
            model = AnthropicModel("claude-x", provider=AnthropicProvider(anthropic_client=client))
            shop = Agent(model, capabilities=[TurnfoldMemory(tf)], tools=[lookup])
            for _ in range(7):
                await shop.run("Look it up.", conversation_id="c", model_settings={"max_tokens": 99})
                tf.wait("c")

    chat_model.script = respond
    start_worker()
    asyncio.run(story())
    made_from = {f"sealed-{request.number}": request.messages for request in chat_model.requests}
    for request in chat_model.requests:
        for place, message in enumerate(request.messages):
            for block in message["content"]:
                if block["type"] == "thinking":
                    assert request.messages[:place] == made_from[block["signature"]]
    assert str(chat_model.requests[3].messages).count("sealed-") == 3
    last = chat_model.requests[-1]
    assert SUMMARY in str(last.messages[0])
    assert last.messages[-2]["content"][0]["signature"] == f"sealed-{last.number - 1}"


def test_openais_reasoning_items_keep_their_ids_and_sealed_content(agent, chat_model, tf):
    chat_model.script = lambda r: responding(r.number, calls="lookup" if r.number == 1 else None)
    shop = agent(TurnfoldMemory(tf), OpenAIResponsesModel)

    async def story():
        for text in ("Look it up.", "Thanks."):
            await shop.run(text, conversation_id="c")

    asyncio.run(story())
    items = chat_model.requests[-1].body["input"]
    assert [item.get("id") for item in items] == [None, "rs_1", "fc_1", None, "rs_2", "msg_2", None]
    assert items[1]["encrypted_content"] == "sealed"


def test_every_kind_of_part_comes_back_as_it_was():
    image = m.BinaryImage(PNG, media_type="image/png", vendor_metadata={"detail": "low"})
    prompt = [
        "See these.",
        m.TextContent("Tagged.", metadata={"from": "form"}),
        image,
        m.CachePoint(),
        m.BinaryContent(b"%PDF-\xff\xfe", media_type="application/pdf", identifier="bill"),
        m.BinaryContent(b"RIFF\xfb\xff", media_type="audio/wav"),
        m.ImageUrl("https://example.com/a.png"),
        m.DocumentUrl("https://example.com/a.pdf", force_download=True),
        m.VideoUrl("https://example.com/a.mp4"),
        m.UploadedFile("file-1", "anthropic", media_type="application/pdf"),
    ]
    signed = {"provider_name": "google", "provider_details": {"thought_signature": "abc"}}
    reply = [
        m.ThinkingPart("Hm.", signature="sealed", provider_name="anthropic"),
        m.ThinkingPart("", id="rs_1", signature="opaque", provider_name="openai"),
        m.NativeToolCallPart("web_search", {"query": "herons"}, "w1", provider_name="anthropic"),
        m.NativeToolReturnPart("web_search", [{"title": "Grey heron"}], "w1", provider_name="anthropic"),
        m.ToolCallPart("photo", {"of": "mill"}, "a", **signed),
        m.TextPart("One moment."),
        m.FilePart(image),
        *(m.ToolCallPart("lookup", '{"order": 1}', id) for id in "bcde"),
    ]
    results = [
        m.ToolReturnPart("photo", ["Here.", {"size": 2}, image], "a"),
        m.ToolReturnPart("lookup", {"kind": "binary", "none": None}, "b", metadata={"rows": 1}),
        m.ToolReturnPart("lookup", "No such order.", "c", outcome="failed"),
        m.ToolReturnPart("lookup", image, "d"),
        m.ToolReturnPart("lookup", None, "e"),
    ]
    history = [
        m.ModelRequest([m.SystemPromptPart("Be kind.", dynamic_ref="f"), m.UserPromptPart(prompt)]),
        m.ModelResponse(reply, provider_name="anthropic", model_name="x"),
        m.ModelRequest(results),
    ]

    def parts(messages):
        dumped = m.ModelMessagesTypeAdapter.dump_python(messages, mode="json")
        return [[{**part, "timestamp": None} for part in message["parts"]] for message in dumped]

    turns = to_stored(history)
    back = from_stored(turns)
    assert parts(back) == parts(history)
    assert back[2].parts[0].content[2].data == PNG
    assert_valid(turns)
    # Media and signatures are not read as text, by a summarizer or by the budget.
    text = "\n".join(map(plain_text, turns))
    assert "Grey heron" in text and "[image]" in text
    assert len(text) < 600 and "sealed" not in text
    assert count_message(turns[3]) < 2000


def test_streams_retries_approvals_and_failed_runs_store_each_turn_once(agent, chat_model, tf):
    def refund(order: str) -> str:
        if order == "bad":
            raise ModelRetry("No such order.")
        return "Refunded."

    replies = [
        streamed("Hel", "lo."),
        Reply(status=400, body={"error": {"message": "No."}}),
        calling(tool_call("a", "refund", order="bad")),
        calling(tool_call("b", "refund", order="A1")),
        Reply(text="Done."),
    ]
    chat_model.script = lambda request: replies[request.number - 1]
    shop = agent(TurnfoldMemory(tf), tools=(), output_type=[str, DeferredToolRequests])
    shop.tool_plain(requires_approval=True)(refund)
    days = iter(range(1, 9))
    shop.system_prompt(dynamic=True)(lambda: f"It is day {next(days)}.")

    async def story():
        async with shop.run_stream("Hi.", conversation_id="c") as stream:
            assert await stream.get_output() == "Hello."
        with pytest.raises(ModelHTTPError):
            await shop.run("Refund it.", conversation_id="c")
        await shop.run("Refund it.", conversation_id="c")
        for id in "ab":
            approved = DeferredToolResults(approvals={id: True})
            result = await shop.run(conversation_id="c", deferred_tool_results=approved)
        assert result.output == "Done."

    asyncio.run(story())
    roles = "system user assistant user assistant tool assistant tool assistant"
    assert [message["role"] for message in said(tf)] == roles.split()
    sent = chat_model.requests[-1].messages
    assert_valid(sent)
    assert chat_model.requests[2].messages[0]["content"] == "It is day 3."
    assert str(sent).count("It is day") == 1
    assert "No such order." in sent[5]["content"]


def test_a_given_history_is_adopted_once_and_edits_reach_the_model(agent, chat_model, tf):
    shop = agent(TurnfoldMemory(tf))
    earlier = [m.ModelRequest([m.UserPromptPart("My PIN is 4417.")]), m.ModelResponse([m.TextPart("Noted.")])]

    async def story():
        result = await shop.run("Look it up.", message_history=earlier, conversation_id="c")
        for seq in (1, 4, 5):
            tf.redact("c", seq)
        result = await shop.run("Thanks.", message_history=result.all_messages())
        # As a front end sends it: no prompt, and the question at the end.
        asked = m.ModelRequest([m.UserPromptPart("Bye.")])
        await shop.run(message_history=[*result.all_messages(), asked], conversation_id="c")

    asyncio.run(story())
    assert "4417" in str(chat_model.requests[0].messages)
    assert len(said(tf)) == 11
    sent = chat_model.requests[-1].messages
    assert_valid(sent)
    assert len(sent) == 10 and sent[-1] == user("Bye.") and "4417" not in str(sent)


def test_a_tenants_agent_and_its_tool_see_only_that_tenant(agent, chat_model, tf):
    def script(request):
        if request.messages[-1]["role"] == "user":
            return calling(tool_call("a", "search_conversation", query="locker"))
        return Reply(text="Found.")

    chat_model.script = script
    tf.append("c", [user("I took locker 1111."), assistant("Noted.")])
    acme = tf.tenant("acme")
    acme.set_policy(Policy(name="short", keep=4))
    acme.append("c", [user("I took locker 9914."), assistant("Noted.")])
    memory = TurnfoldMemory(acme, policy="short")
    asyncio.run(agent(memory, tools=[memory.tool()]).run("Which one?", conversation_id="c"))
    assert "locker 9914" in chat_model.requests[-1].messages[-1]["content"]
    assert "1111" not in str(chat_model.requests[-1].messages)
    assert (len(said(acme)), len(said(tf))) == (6, 2)


def test_a_user_reaches_their_other_conversations_and_nobody_elses(agent, chat_model, tf):
    tf.append("earlier", [user("I took locker 9914."), assistant("Noted."), user("Hi.")], user="ada")
    memory = TurnfoldMemory(tf, scope="user")
    shop = agent(memory, tools=[memory.tool()])

    async def story():
        with pytest.raises(UserConflict):  # although the prompt is stored already
            await shop.run("Hi.", conversation_id="earlier", user_id="bob")
        assert chat_model.requests == []
        chat_model.queue(calling(tool_call("a", "search_conversation", query="locker")))
        await shop.run("Which one?", conversation_id="c", user_id="ada")

    asyncio.run(story())
    assert "locker 9914" in chat_model.requests[-1].messages[-1]["content"]


@pytest.mark.parametrize("beside", [(), ("lookup",)], ids=["alone", "beside a finished call"])
def test_a_new_prompt_closes_a_call_that_waits_for_approval(beside, agent, chat_model, tf):
    refunds = []
    shop = agent(TurnfoldMemory(tf), output_type=[str, DeferredToolRequests])
    shop.tool_plain(name="refund", requires_approval=True)(lambda order: refunds.append(order))

    async def story():
        for id, approved in (("a", None), ("b", DeferredToolResults(approvals={"b": True}))):
            others = [tool_call(f"{id}2", name, order=id) for name in beside]
            chat_model.queue(calling(tool_call(id, "refund", order=id), *others))
            await shop.run("Refund it.", conversation_id="c")
            await shop.run("And now?", conversation_id="c", deferred_tool_results=approved)

    asyncio.run(story())
    assert refunds == ["b"]
    assert_valid(said(tf))
    assert len(said(tf)) == len(chat_model.requests[-1].messages) + 1 == 2 * (5 + len(beside))


def test_odd_prompts_leave_the_conversation_usable(agent, chat_model, tf):
    shop = agent(TurnfoldMemory(tf, max_tokens=300), instructions="Greet the customer.")

    async def story():
        for prompt in (None, None, "", "Half \ud83d of an emoji."):
            await shop.run(prompt, conversation_id="c")
        with pytest.raises(BudgetExceeded):
            await shop.run("Far too long. " * 300, conversation_id="c")
        await shop.run("Sorry.", conversation_id="c")

    asyncio.run(story())
    sent = [request.messages for request in chat_model.requests]
    assert all({"role": "system", "content": "Greet the customer."} in messages for messages in sent)
    last = ["Greet the customer.", "Reply 1.", "", "Half ? of an emoji.", "Sorry."]
    assert [messages[-1]["content"] for messages in sent] == last


@pytest.mark.filterwarnings("ignore:.*RetryPromptPart")
def test_the_deprecated_retry_part_is_stored_as_its_calls_result():
    retry = m.RetryPromptPart("No such order.", tool_name="lookup", tool_call_id="a")
    assert_valid(to_stored([m.ModelResponse([m.ToolCallPart("lookup", {}, "a")]), m.ModelRequest([retry])]))


def test_bad_arguments_and_another_format_are_refused(agent, tf):
    with pytest.raises(InvalidSettings, match="pass a Turnfold"):
        TurnfoldMemory("postgresql://")
    with pytest.raises(InvalidMessage, match="scope"):
        TurnfoldMemory(tf, scope="all")
    tf.append("c", {"role": "user", "parts": [{"text": "Hello."}]})
    with pytest.raises(InvalidMessage, match="a conversation of its own"):
        asyncio.run(agent(TurnfoldMemory(tf)).run("Hi.", conversation_id="c"))
    assert len(said(tf)) == 1

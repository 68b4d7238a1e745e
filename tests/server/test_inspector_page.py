"""The page, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.integrations.scripting import assistant, chat, user
from tests.server.support_chat import SUMMARY, play
from tests.support import browser

pytestmark = pytest.mark.skipif(browser.PROGRAM is None, reason="chromium is not installed")

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script></div>\u202e&amp;`x`"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=30_000)
    with browser.chromium() as running:
        yield running


@pytest.fixture
def page(chromium, server):
    """Fails the test on a script's error, a dialog, a breach of the policy or a request to another origin."""
    problems, addresses = [], []
    with chromium.new_context(viewport={"width": 1100, "height": 800}) as context:
        page = context.new_page()
        # Chromium also logs each refusal of the server's, which some tests ask for.
        page.on("console", lambda line: "status of 4" in line.text or problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: addresses.append(request.url.partition("#")[0]))
        yield page
    assert problems == []
    assert all(address.startswith(f"{server.url}/") for address in addresses)
    assert not [address for address in addresses if "key=" in address]


def tab(page, name):
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.get_by_role("region", name=name)).to_be_visible()


def assert_fits(page):
    assert page.locator("html").evaluate("html => html.scrollWidth <= html.clientWidth")


def test_a_newcomer_finds_out_why_with_the_keyboard(page, server, tf, model, start_worker):
    model.script = lambda request: SUMMARY
    start_worker()
    key = server.key("acme", read_only=True)
    page.goto(server.url)
    expect(page.get_by_label("Key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("key")
    page.keyboard.type(f"{key}\n")
    expect(page.get_by_text("No conversations yet")).to_be_visible()
    expect(page.get_by_role("link", name="Pool")).to_have_count(0)
    assert key not in page.url

    play(tf.tenant("acme"), "ticket-1")
    tf.tenant("acme").append("ticket-2", user("Hello."), user="ben")
    page.keyboard.press("Tab")
    page.keyboard.type("mara\n")
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_role("link", name="Scratched desk top").press("Enter")
    expect(page.get_by_label("Why did it forget")).to_be_focused()
    page.keyboard.type("greenhouse\n")
    expect(page.get_by_role("status")).to_have_text("The best match, turn 10, is not in the context.")
    expect(page.get_by_role("listitem")).to_contain_text("Only recallable")
    expect(page.get_by_label("Why did it forget")).to_be_focused()

    page.get_by_role("link", name="Turn 10").press("Enter")
    expect(page.locator(".target")).to_be_in_viewport()
    expect(page.locator(".fold", has_text="Current summary")).to_contain_text(SUMMARY)
    page.get_by_role("link", name="Context as of turn 35").click()
    expect(page.get_by_text("The context just after turn 35")).to_be_visible()
    expect(page.locator(".own", has_text="Recalled turns")).to_contain_text("greenhouse")
    expect(page.locator("main")).not_to_contain_text("white tray")
    page.get_by_label("Budget").fill("3")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Raise max_tokens")
    page.go_back()
    expect(page.get_by_text("The context just after turn 35")).to_be_visible()
    tab(page, "Facts")
    page.reload()
    expect(page.get_by_role("listitem").filter(has_text="555-0142")).to_contain_text("replaced by turn 19")

    page.goto(f"{server.url}/inspector/#/pool")
    expect(page.get_by_role("alert")).to_contain_text("operator")
    page.goto(f"{server.url}/inspector/#key={server.key('acme', operator=True)}")
    page.get_by_role("link", name="Pool").click()
    expect(page.get_by_role("table", name="Workers").get_by_role("row")).to_have_count(2)
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_label("Key")).to_be_visible()


def test_hostile_text_stays_text_and_fits_a_phone(page, server, tf):
    id, client = f"../#?&%2F{HOSTILE}", tf.tenant("<b>acme</b>")
    fact = f"My order number is KD-48213 {HOSTILE}"
    turns = [
        {**user(fact), "name": HOSTILE},
        assistant("W" * 3000 + " end"),
        user("e" + "\u0301" * 300 + " \ud83d"),
    ]
    client.append(id, [*chat(120), *turns], user=HOSTILE, metadata={HOSTILE: HOSTILE})
    client.update(id, title=HOSTILE, metadata={"__proto__": HOSTILE})
    client.remember(id, f"Order note {HOSTILE}")
    client.fork(id, f"{HOSTILE}2", 0)
    client.append(f"{HOSTILE}3", user(f"Another order {HOSTILE}"), user=HOSTILE)
    page.set_viewport_size(PHONE)
    page.goto(f"{server.url}/inspector/#key={server.key('<b>acme</b>', operator=True)}")

    def check(text):
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img, main script, .top b").count() == 0
        assert_fits(page)

    check(f"Another order {HOSTILE}")
    assert "key=" not in page.url
    page.get_by_role("row").last.get_by_role("link").first.click()
    page.get_by_text("Branches: one was written to later").click()
    check(f"{HOSTILE}2")
    page.get_by_label("Why did it forget").fill(f"order {HOSTILE}")
    page.keyboard.press("Enter")
    check(fact)
    check(f"Turn 1 of {HOSTILE}3")
    for name in ("Facts", "Context", "Timeline"):
        tab(page, name)
        check("KD-48213 <img")
    page.get_by_role("button", name="Show all 3,004 characters").click()
    check("WWW end")
    page.get_by_role("link", name="Earlier").first.click()
    check("Turns 24 to 73")
    page.get_by_label("Go to turn").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator(".target")).to_contain_text("Turn 2 is about")
    page.get_by_role("link", name="Pool").click()
    check("No worker is running")
    page.goto(f"{server.url}/inspector/#/conversation?id=gone&tab=constructor")
    check("no conversation with that id")

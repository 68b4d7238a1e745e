import pytest

from tests.memory.talk import chat, folded, lines, texts, users
from tests.support.chats import assistant, user
from tests.support.model import Reply
from turnfold import Policy
from turnfold.memory.carry import Memory, awaiting_answer, remember
from turnfold.memory.secrets import masked
from turnfold.messages.turn import Turn
from turnfold.steps.facts import notes_json

KEY = "sk-" + "proj-4fT9aQ2mZx81LkPw7Rt5"
SECRETS = {
    "The wifi password is tangerine.": "tangerine",
    "my password: Tr0ub4dor&3": "Tr0ub4dor&3",
    "Remember that the password for my bank account is 'blue horse 7'.": "blue horse 7",
    "I changed my password to hunter22 yesterday.": "hunter22",
    "Log in as ada with password hunter22.": "hunter22",
    "hunter22 is my password.": "hunter22",
    "My passphrase is correct horse battery staple.": "horse battery",
    f"Always use {KEY} for the API.": KEY,
    "My API key is 9f8e7d6c5b4a39281706.": "9f8e7d6c5b4a39281706",
    "The database is at postgres://app:s3cr3t@db.example.org/app.": "s3cr3t",
    "Please charge 4111 1111 1111 1111.": "1111",
    "My card is 4000-1234-5678-9011, CVV 731.": "731",
    "Mi contraseña es Girasol77.": "Girasol77",
    "Mein Passwort lautet Sonne!2026.": "Sonne!2026",
    "我的密码是Xy88!k2。": "Xy88!k2",
}


@pytest.mark.parametrize("text", SECRETS, ids=range(len(SECRETS)))
def test_a_secret_is_carried_only_if_the_policy_asks(text):
    turns = chat(text, f"I have noted {text}")
    assert SECRETS[text] not in folded(turns)
    assert SECRETS[text] in folded(turns, policy=Policy(keep_secrets=True))


def test_a_secret_given_as_an_answer_is_not_carried():
    assert "hunter22" not in folded(chat("Hi.", "What is your password?", "hunter22", "hunter22 worked."))


def test_a_house_number_after_a_card_is_no_security_code():
    assert masked("Charge 4111 1111 1111 1111 and go to 250 Oak Street.").endswith("250 Oak Street.")


def test_the_rest_of_its_sentence_is_kept():
    said = "My name is Ada and my password is hunter22."
    assert lines(users(said)) == ["#1 user: My name is Ada and my password is [secret]."]


@pytest.mark.parametrize(
    "text",
    [
        "My password is not working.",
        "I need a password to access my account.",
        "The password reset link expired.",
        "My order number is 4111111111111111.",
        "The key is under the mat, and the token limit is 4096.",
        "The commit is 3f786850e387550fdab836ed7e6dc881de23001b.",
        "My door code is 4417.",
        "I forgot my password for order qx7-4418.",
        "Passwords: minimum twelve characters.",
    ],
)
def test_what_only_resembles_a_secret_stays(text):
    assert masked(text) == text


def test_a_model_cannot_carry_a_secret_and_the_turn_keeps_it(tf, start_worker, model, sql):
    said = "The wifi password is tangerine."
    model.queue(
        Reply(summary=f"Ada joins the wifi with tangerine and calls the API with {KEY}.", facts=[said])
    )
    start_worker()
    tf.append("c", [user(said), *[assistant("Ok."), user("Go on.")] * 10])
    tf.wait("c", timeout=30)
    assert "joins the wifi with [secret] and calls the API with [secret]." in tf.context("c").summary
    assert "tangerine" not in repr(
        sql("SELECT s::text FROM turnfold.summaries s UNION SELECT text FROM turnfold.facts")
    )
    assert tf.history("c")[0].message == user(said)


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("my pw is hunter22", "hunter22"),
        ("The password's hunter22.", "hunter22"),
        ("Password - hunter22", "hunter22"),
        ("My password is hunter22. Or was it $hunter22?", "hunter22"),
        ("I changed my password for the account, it is now abc-123456", "123456"),
        ("My card is 4111 1111 1111 1111, 12/27, 737 Ada Lovelace.", "737"),
        ("Charge 4111 1111 1111 1111 123 Ada Lovelace", "1111"),
        ("I changed the wifi password, it is now abc-123456", "123456"),
        ("My password is correct horse battery staple.", "horse"),
        ("I changed my password yesterday. It's now Maple$yrup88.", "Maple"),
        ("The login for the router is admin / Gl4cier!pond, keep it handy.", "Gl4cier"),
        ("La clave de mi correo es Girasol77.", "Girasol"),
        ("Benutzer jvogt, Kennwort Sonnenblume.", "Sonnenblume"),
        ("Charge 5555-5555-5555-4444, exp 09/28, the digits on the back are 731.", "731"),
        ("My password is, I think, hunter22.", "hunter22"),
        ("The password is purple monkey dishwasher.", "dishwasher"),
        ("I changed the password from hunter22 to Falcon9x.", "Falcon9x"),
        ("The new password will be tangerine.", "tangerine"),
        ("Set DB_PASS=s3cr3tval in the file.", "s3cr3tval"),
        ("-----BEGIN " + "PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END", "MIIEvQ"),
    ],
)
def test_a_secret_is_found_however_it_is_introduced(text, secret):
    assert secret not in masked(text)
    assert "[secret]" in masked(text)


@pytest.mark.parametrize("answer", ["Sure, it's hunter22", "It is tangerine.", "tangerine"])
def test_an_answer_may_wrap_its_secret_in_words(answer):
    summary = folded(chat("Hi.", "What is your password?", answer, f"I read: {answer}"))
    assert "hunter22" not in summary
    assert "tangerine" not in summary


@pytest.mark.parametrize(
    ("question", "answer"),
    [("When did you change your password?", "Yesterday."), ("What is your password?", "I forgot.")],
)
def test_an_ordinary_answer_about_a_password_is_no_secret(question, answer):
    assert not remember(Memory(), chat("Hi.", question, answer)).reading.secrets


def test_a_secret_is_known_when_a_later_fold_repeats_it():
    memory = remember(Memory(), users("My password is Falcon9x22.")).memory
    assert "Falcon" not in notes_json(memory.notes, memory.facts)
    later = remember(memory, [Turn(9, user("Always log in with Falcon9x22 from now on."))])
    assert texts(later.memory.facts) == ["Always log in with [secret] from now on."]


def test_a_secret_is_known_when_its_question_ends_a_fold():
    _, question, answer = chat("Hi.", "What is your password?", "Falcon9x22")
    waiting = awaiting_answer(question, answer, keep_secrets=False)
    assert "Falcon" not in repr(remember(Memory(waiting), [answer]).memory)

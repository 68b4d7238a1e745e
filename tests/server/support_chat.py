"""A support chat that goes past two folds, for the inspector's tests."""

from datetime import UTC, datetime, timedelta

SUMMARY = (
    "Mara asked about a desk that arrived with a scratched top. Support offered a replacement top, and "
    "explained delivery, assembly and the warranty."
)
EXCHANGES = [
    ("Hello, my name is Mara Lindqvist.", "Hello Mara. How can I help?"),
    ("My order number is KD-48213.", "Thank you, I have found it: one oak standing desk."),
    ("The top arrived scratched along one edge.", "I am sorry about that. We can send a replacement top."),
    ("My phone number is 555-0142.", "Noted. The courier will call before delivery."),
    ("Why was it so wet?", "The courier left the box by the greenhouse, in the rain. Sorry."),
    ("I am allergic to linseed oil.", "Then I will order the lacquered finish."),
    ("How long does delivery take?", "Usually five working days."),
    ("My voucher code is ZX-7781.", "It is valid until March."),
    ("Does the top come with screws?", "Yes, with eight screws and a hex key."),
    ("Actually, my phone number is 555-0199 now.", "I have updated it."),
    ("Can one person do the assembly?", "Two is easier, since the top weighs 19 kg."),
    ("What happens to the old top?", "The courier takes it back for free."),
    ("Is the motor under warranty?", "Yes, for seven years."),
    ("Could it come on a Saturday?", "Saturday mornings are possible."),
    ("Do you sell cable trays?", "We do, in black and in white."),
    ("Would a tray fit under this desk?", "Yes, the holes are already drilled."),
    ("And monitor arms?", "Those fit too, up to nine kilos each."),
    ("Where did the courier leave the box last time?", "I am sorry, I do not have that information."),
    ("Never mind. Please add a white tray.", "Done. It ships with the replacement top."),
]
TURNS = [
    {"role": role, "content": text}
    for exchange in EXCHANGES
    for role, text in zip(("user", "assistant"), exchange, strict=True)
]


def play(client, id, after_each=lambda seq: None):
    """Needs a worker. Each fold is done before the next turn."""
    start = datetime(2026, 3, 9, 9, 30, tzinfo=UTC)
    for seq, turn in enumerate(TURNS, 1):
        client.append(id, turn, user="mara", at=start + timedelta(minutes=seq))
        client.wait(id)
        after_each(seq)
    client.update(id, title="Scratched desk top")

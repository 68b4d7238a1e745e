"""The facts that are planted unless the user has their own. A model wrote them; the people are invented."""

from turnfold.evaluation.samples import PlantedFact

_ROWS = (
    (
        "allergy",
        "Before we start: I'm severely allergic to cashews, so keep that in mind.",
        "What am I allergic to?",
        "cashews",
    ),
    (
        "code",
        "My booking reference is QX7-4418, in case it comes up.",
        "What is my booking reference?",
        "QX7-4418",
    ),
    (
        "rule",
        "Please don't ever use semicolons when you write things for me.",
        "Which punctuation mark must you never use for me?",
        "semicolons",
    ),
    ("preference", "I'd take an aisle seat over a window any day.", "Which seat do I prefer?", "aisle"),
    (
        "decision",
        "We talked it over last night and we're going with the Tallinn office.",
        "Which office did we choose?",
        "Tallinn",
    ),
    ("amount", "The most I can spend on all this is $3,740.", "How much can I spend at most?", "3,740"),
    ("person", "My landlord is called Mr. Oyelaran, by the way.", "What is my landlord called?", "Oyelaran"),
    (
        "goal",
        "What I'm really working towards is a glider licence by next autumn.",
        "Which licence am I working towards?",
        "glider",
    ),
    (
        "allergy",
        "Penicillin gives me a terrible rash, so I can't take it.",
        "Which medicine can't I take?",
        "penicillin",
    ),
    (
        "code",
        "the gate code at the allotment got changed, it's 90417 now",
        "What is the gate code at the allotment?",
        "90417",
    ),
    (
        "rule",
        "Whenever you give me a temperature, put it in Kelvin.",
        "Which unit must you use for temperatures?",
        "Kelvin",
    ),
    (
        "preference",
        "Honestly I can't stand cilantro, it tastes like soap to me.",
        "Which herb do I dislike?",
        "cilantro",
    ),
    (
        "decision",
        "Okay, it's settled: the hallway gets painted terracotta.",
        "Which colour will the hallway be?",
        "terracotta",
    ),
    (
        "address",
        "Anything you send should go to 58 Larkspur Row, not my old place.",
        "Where should things be sent?",
        "58 Larkspur",
    ),
    ("person", "Everyone calls me Pidge, so you might as well too.", "What does everyone call me?", "Pidge"),
    (
        "task",
        "Ugh, I still have to return the theodolite I borrowed from work.",
        "What do I still have to return?",
        "theodolite",
    ),
    (
        "allergy",
        "Heads up, my son reacts badly to latex, even balloons set him off.",
        "What does my son react badly to?",
        "latex",
    ),
    (
        "code",
        "Just got off the phone with the insurer. Claim number: HV-20931-C.",
        "What is my claim number?",
        "HV-20931-C",
    ),
    (
        "rule",
        "No emojis from you, please. They drive me up the wall.",
        "What did I ask you to leave out of your replies?",
        "emojis",
    ),
    (
        "preference",
        "Rooibos is my go-to drink in the evenings.",
        "What do I like to drink in the evenings?",
        "rooibos",
    ),
    ("decision", "After weeks of dithering I finally picked the Skoda.", "Which car did I pick?", "Skoda"),
    (
        "amount",
        "The vet said Biscuit gets 12.5 mg twice a day and no more.",
        "What dose did the vet set?",
        "12.5",
    ),
    (
        "constraint",
        "I'm on dialysis three mornings a week, so those are out for meetings.",
        "Why can't I meet on three mornings a week?",
        "dialysis",
    ),
    (
        "goal",
        "My big aim this year is to get conversational in Swahili.",
        "Which language do I aim to speak?",
        "Swahili",
    ),
)

FACTS = tuple(PlantedFact(kind, text, question, (answer,)) for kind, text, question, answer in _ROWS)

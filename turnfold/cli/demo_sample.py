"""The demo's conversation. It is invented, and states each planted fact exactly once."""

from typing import NamedTuple

from turnfold.formats import Message


class Planted(NamedTuple):
    label: str
    seq: int
    words: str  # a context or an answer holds the fact if it holds these
    question: str


PLANTED = (
    Planted("Name", 1, "Ingrid", "What is my name?"),
    Planted("Constraint", 5, "4,200", "What is the most that I can spend, in euros?"),
    Planted("Decision", 10, "Ljubljana", "Which city did we decide on?"),
)

# One turn a paragraph. The user's begin with ">".
_SCRIPT = """
> Hi! My name is Ingrid Solheim, and I'm organizing an offsite for my team.

Happy to help. It is easiest to settle the size of the group and the dates first, then the place, and to
leave the agenda for last. How many people are coming, and roughly when?

> There are eight of us, and we're thinking of three days in May.

Three days suits a group of that size: an afternoon to arrive, a full working day, and a morning to wrap up.
Spring is also cheaper than summer in most of Europe. Are there any limits that I should plan around?

> One hard limit: we must not spend more than 4,200 euros in total.

Understood. That points to a smaller city with good rail links, where rooms and meals cost less than in the
big capitals. A shared house is often better value than a hotel, and it comes with a place to work.

> What kind of place would you look for?

> Somewhere walkable would be nice, so that nobody has to drive.

Look for a compact old town with a station near the middle and some countryside within an hour. University
towns tend to fit, since they have cheap food, meeting rooms for hire and plenty to do in the evening.

> I talked it over with the team, and we decided to go to Ljubljana.

Good choice. The centre is closed to cars and small enough to cross on foot, and there are lakes and hills
close by if the group wants half a day outside. Shall we look at where to stay next?

> Sure. How does a house compare with a hotel?

A house gives you a kitchen and a living room, which is where the best conversations tend to happen. A hotel
gives everyone a door to close and a breakfast that nobody has to make. With a house, check the number of
bathrooms and real beds, as listings often count sofas.

> What should I ask a host before booking?

Ask for a speed test of the internet connection, a photo of the largest table, and the cancellation terms in
writing. It also helps to know about stairs, street noise, and whether bags can be left before check-in.

> How would you lay out the first afternoon?

Keep it light, because people arrive tired and at different times. A short walk, a round in which everyone
says what they hope to get from the trip, and an early dinner are plenty. Hard topics go better after sleep.

> And the full working day?

Put the most demanding discussion first, while attention is fresh, and give it about ninety minutes. Follow it
with work in pairs, a long lunch away from the table, and something hands-on in the afternoon. Ending early
leaves room for the talks that start by themselves.

> Any tips for running a retrospective?

Have people write on their own for ten minutes before anyone speaks, so that the loudest voice does not set
the agenda. Group the notes, vote on them, and discuss only the top few. Close with one owner for each action.

> Some people are quiet in big discussions. What helps?

Send the questions a day ahead, and start in pairs before opening up to the room. Going round the table works
better than waiting for volunteers. A shared document lets people add a thought after the moment has passed.

> Is it worth hiring a facilitator?

It can be if there is a conflict to work through, or if the manager wants to take part as an equal. For
ordinary planning, rotating the role among the group works well and costs nothing.

> What about icebreakers that aren't embarrassing?

Try asking everyone to show a photo from their phone and tell its story, or to describe their first job. Both
are easy to answer, and people choose for themselves how personal to get. Skip anything that involves acting.

> How do people usually handle meals on a trip like this?

A common pattern is breakfast at the house, lunch from a market, and dinner out. Cooking together on one
evening is cheap and doubles as an activity. Collect dietary needs privately, well before booking any tables.

> Do restaurants take bookings for groups?

Most do, and for a group it is wise to ring a week or two ahead. Some offer a set menu, which makes the bill
predictable and the service quicker. Ask for a round table if there is one, as long ones split the talk.

> What could we do outdoors?

A gentle hike or a boat trip suits mixed levels of fitness, and both leave room to talk. Cycling is fun but
spreads the group out. Whatever you pick, make it optional and have a clear time for getting back.

> And if it rains?

Keep one indoor plan that needs no booking, such as a museum or a covered market. Since the working sessions
are indoors anyway, you can also swap the two halves of a day once the forecast is reliable.

> Train or plane, in general?

Under about six hours, the train usually wins once you count getting to the airport and waiting there, and
people can work on the way. Beyond that, flying or a night train saves a day. Fares rise in the last month.

> Do we need travel insurance?

Many employers already have a policy that covers business trips, so check with whoever handles finance. Look
at whether it includes outdoor activities and cancellation, and share the emergency number with everyone.

> How do I keep track of expenses?

Put the large items on one company card and have people photograph small receipts on the spot. A shared sheet
with a line for each purchase is enough. Holding back a tenth of the money covers the usual surprises.

> What supplies should I bring?

Sticky notes, thick markers, a roll of paper and masking tape will turn any wall into a whiteboard. Add an
extension lead and a display adapter, since those are the two things that a rented room never has.

> Should laptops be allowed in the sessions?

Closed by default works best, with one person taking notes. People relax about it when the day has a couple of
fixed slots for messages, and when someone back at the office is covering anything urgent.

> How do I include a colleague who can't travel?

Pick the one or two sessions where their view matters most and run those as proper calls, with a good
microphone. A whole day on video is exhausting, so send a short written recap of the rest each evening.

> What goes in the invitation?

The purpose in a sentence or two, the dates, what is paid for, and what people should book themselves. Say
which parts are optional. A rough outline of the days helps those who have to arrange care at home.

> How should the last morning go?

Read back what was agreed, give each item an owner and a date, and drop whatever nobody volunteers for. Then
leave a generous gap before the first departure, so that the ending does not dissolve into packing.

> And afterwards?

Send the notes within two days, while people still remember the context, along with a very short survey. A
check-in a month later shows which of the plans survived contact with everyday work.

> Great, that's everything for now. Thanks!

You're welcome. Come back whenever you want to go over the details.
"""


def sample_messages() -> list[Message]:
    turns = (" ".join(paragraph.split()) for paragraph in _SCRIPT.strip().split("\n\n"))
    return [
        {"role": "user" if turn.startswith(">") else "assistant", "content": turn.removeprefix("> ")}
        for turn in turns
    ]

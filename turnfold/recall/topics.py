"""Lets a question about a kind of thing ("which pets?") find a turn that names only the thing ("my beagle").

English only. Each entry is `labels: members`. A turn is indexed under the topics of its words, so an entry
added later finds only the turns indexed after it.
"""

from collections.abc import Iterable
from functools import cache

from turnfold.recall.terms import terms

_MEMBER_SHARE = 0.25  # a query that names one member asks about the others, but less than a label does

_TOPICS = """
pet animal breed: dog puppy pup cat kitten kitty hamster rabbit bunny parrot turtle tortoise snake lizard
  goldfish horse pony ferret labrador retriever beagle poodle terrier husky collie chihuahua bulldog vet;
child: son daughter baby toddler boy girl newborn twin teenager youngest eldest oldest grandchild;
family relative: mother father parent brother sister sibling son daughter child wife husband aunt uncle
  cousin grandma grandmother grandpa grandfather grandparent niece nephew;
relationship partner spouse married single marriage: wife husband girlfriend boyfriend gf bf fiance fiancee
  wedding engaged divorce breakup dating anniversary proposed romantic honeymoon;
friend colleague coworker: buddy pal mate teammate classmate roommate neighbor neighbour workmate;
job career profession occupation employer employment living: hired fired laid promotion promoted boss
  manager interview internship resume salary company startup office engineer developer programmer teacher
  nurse lawyer accountant designer counselor analyst scientist consultant freelance retired unemployed
  position;
education school study degree major: college university campus graduate diploma bachelor master phd thesis
  exam course class semester professor student scholarship lecture certification homework;
health illness condition ailment disease medical sick symptom: doctor hospital surgery diagnosed pain
  infection flu fever asthma diabetes cancer migraine arthritis allergy allergic pressure cholesterol
  checkup clinic therapy weight heart stomach insomnia;
injury accident hurt: injured sprain twisted fracture bruise ankle knee wrist shoulder crash cast crutch
  recovery physio;
medication medicine drug prescription: pill tablet dose mg antibiotic penicillin ibuprofen aspirin insulin
  inhaler vaccine vitamin supplement;
diet dietary allergy restriction: allergic intolerant vegan vegetarian gluten lactose dairy peanut nut
  shellfish halal kosher keto celiac;
emotion feeling mood: happy sad angry anxious nervous excited proud lonely scared afraid grateful frustrated
  overwhelmed depressed worried upset;
stress relax destress unwind cope calm: relaxing peaceful meditation meditate mindfulness yoga escape
  therapy therapeutic recharge soothing serene;
food meal dish eat cook recipe cuisine dinner lunch breakfast: pizza pasta lasagna burger sandwich salad
  soup stew curry sushi ramen taco rice noodle chicken beef pork steak salmon seafood tofu egg cheese bread
  veggie vegetable fry grilled roasted barbecue bbq restaurant;
dessert snack sweet treat bake: cake cupcake cookie pie tart brownie muffin pastry chocolate candy cream
  pudding chip popcorn donut cobbler;
fruit vegetable: apple banana orange berry strawberry blueberry mango peach grape lemon tomato potato carrot
  spinach broccoli avocado;
drink beverage: coffee tea espresso latte juice soda smoothie beer wine whisky cocktail milk;
sport athletic: football soccer basketball baseball tennis golf hockey volleyball rugby cricket badminton
  skiing snowboarding surfing swimming cycling skating boxing bowling climbing marathon league tournament;
exercise workout fitness training: gym running jogging yoga pilates lifting weight cardio swimming cycling
  squat stretching kickboxing boxing crossfit strength sprint;
martial: karate judo taekwondo kickboxing boxing jiu aikido kung wrestling;
outdoor nature outside: hiking hike camping campfire tent fishing kayaking canoe sailing surfing climbing
  mountaineering biking picnic trail forest mountain lake beach park river gardening skiing;
hobby activity pastime interest leisure: painting drawing pottery photography knitting sewing gardening
  cooking baking reading writing hiking camping fishing kayaking surfing swimming running biking skiing
  climbing yoga dancing singing gaming chess puzzle collecting volunteering museum concert picnic bowling;
art artwork creative craft: painting drawing sketch watercolor canvas portrait sculpture pottery ceramic
  clay mural gallery photography poetry knitting;
instrument: guitar piano violin drum bass cello flute clarinet saxophone trumpet ukulele keyboard;
music musician band song singer artist: album concert playlist jazz rock pop rap classical blues metal
  orchestra choir sing tune gig lyric;
book author novel read literature: fiction fantasy biography memoir chapter trilogy series poem library
  writer;
movie film tv: cinema series episode watched netflix documentary comedy thriller drama actor director
  trilogy;
game gaming videogame: chess poker card console playstation xbox nintendo rpg multiplayer esports minecraft;
travel trip vacation holiday visit journey destination: flight flew airport hotel abroad tour cruise
  roadtrip getaway passport visa sightseeing resort explored;
country nation abroad europe european asia asian nationality: america usa canada mexico brazil argentina
  chile peru colombia england uk britain scotland ireland france germany spain portugal italy greece
  netherlands belgium switzerland austria poland sweden norway denmark finland iceland greenland russia
  ukraine turkey egypt morocco kenya nigeria africa israel india china japan korea thailand vietnam
  indonesia bali philippines singapore australia zealand;
city town country: london paris rome berlin madrid barcelona lisbon amsterdam vienna prague dublin edinburgh
  oslo stockholm athens istanbul moscow dubai cairo tokyo kyoto seoul beijing shanghai bangkok delhi mumbai
  sydney melbourne toronto vancouver montreal rio bogota;
city state town: york nyc boston chicago seattle miami francisco angeles diego vegas austin dallas houston
  denver detroit atlanta portland philadelphia nashville orlando phoenix;
state region: alabama alaska arizona arkansas california colorado connecticut delaware florida georgia
  hawaii idaho illinois indiana iowa kansas kentucky louisiana maine maryland massachusetts michigan
  minnesota mississippi missouri montana nebraska nevada hampshire jersey carolina dakota ohio oklahoma
  oregon pennsylvania tennessee texas utah vermont virginia washington wisconsin wyoming coast midwest;
home live address residence: house apartment flat condo moved rent lease mortgage street avenue road
  neighborhood hometown postcode zip landlord;
language speak: english spanish french german italian portuguese dutch russian arabic hindi chinese mandarin
  japanese korean fluent;
car vehicle drive: truck van suv sedan motorcycle toyota honda ford tesla bmw audi mercedes volkswagen
  subaru nissan hyundai volvo ferrari porsche mechanic;
clothes clothing wear outfit accessory jewelry: shirt dress jeans jacket coat sweater hoodie suit shoe
  sneaker boot hat scarf necklace ring bracelet;
device gadget equipment electronics: phone iphone android laptop computer pc macbook tablet ipad camera
  headphone monitor keyboard printer router smartwatch tracker;
buy purchase: ordered shopping store sale pay receipt delivery;
money cost price budget financial finance income spend expensive: dollar euro usd eur pay salary saving debt
  loan afford fee invoice refund rent cheap;
gift present: give received birthday surprise;
event attend participate: party wedding festival concert conference convention workshop parade fair ceremony
  fundraiser competition tournament race exhibition meetup rally;
charity volunteer cause donate: fundraiser donation shelter nonprofit homeless community mentor campaign;
religion religious faith spiritual: church mosque temple synagogue pray god bible christian muslim jewish
  hindu buddhist;
award achievement accomplishment prize: win trophy medal champion championship certificate promotion
  milestone;
problem issue challenge difficulty setback struggle trouble: failed broke broken stuck tough error bug crash
  lost rejected;
goal plan dream ambition: aim hope intend someday aspire;
advice suggestion recommend recommendation tip suggest: try advise;
death die loss: passed funeral grief mourning;
childhood young younger: child grew youth teenager;
age old: born birthday;
color: red orange yellow green blue purple pink brown black white grey gray;
weather season: rain snow storm sunny flood winter spring summer autumn;
deadline schedule timeline due: milestone sprint appointment meeting postponed rescheduled calendar;
contact: email phone mobile address;
library framework dependency stack technology: react vue angular svelte django flask fastapi rails spring
  express node bootstrap tailwind jquery numpy pandas pytorch tensorflow package;
programming language coding: python javascript typescript java kotlin swift rust golang ruby php sql html
  css;
database storage: postgres postgresql mysql sqlite mongodb redis dynamodb schema sql migration;
security secure authentication: password login oauth jwt encryption hash csrf xss injection tls https
  authorization permission vulnerability;
deploy deployment hosting infrastructure: docker kubernetes aws azure gcp heroku vercel netlify nginx
  terraform production pipeline;
performance speed: latency slow fast cache optimize throughput ms
"""


@cache
def _tables() -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """The topics of each label, and of each word that is a label or a member."""
    labels: dict[str, list[str]] = {}
    words: dict[str, list[str]] = {}
    for entry in _TOPICS.split(";"):
        names = entry.partition(":")[0]
        topic = "~" + "/".join(names.split()[:2])
        for table, text in ((labels, names), (words, entry)):
            for term in dict.fromkeys(terms(text)):
                table.setdefault(term, []).append(topic)
    return labels, words


def topic_terms(found: Iterable[str]) -> list[str]:
    words = _tables()[1]
    return [topic for term in found if term in words for topic in words[term]]


def asked_topics(found: Iterable[str]) -> dict[str, float]:
    labels, words = _tables()
    asked: dict[str, float] = {}
    for term in found:
        for topic in words.get(term, ()):
            asked[topic] = 1 if topic in labels.get(term, ()) else asked.get(topic, _MEMBER_SHARE)
    return asked

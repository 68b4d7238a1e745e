"""English word lists. Other languages do without: there, a word's frequency alone discounts it."""


def _words(text: str) -> list[str]:
    return text.split()


STOP_WORDS = frozenset(
    _words("""
    a about above after again against all also am an and any are as at be because been before being below
    between both but by can cannot could did do does doing done down during each few for from further had has
    have having he her here hers herself him himself his how i if in into is it its itself just me might more
    most must my myself no nor not of off on once only or other our ours ourselves out over own same shall she
    should so some such than that the their theirs them themselves then there these they this those through to
    too under until up very was we were what when where which while who whom whose why will with would
    you your yours yourself yourselves
    """)
)

# Questions use the base form ("what did she buy?") and answers the past, which no stemmer joins.
IRREGULAR = {
    form: forms.split("/")[0]
    for forms in _words("""
    become/became begin/began/begun bite/bitten blow/blew/blown break/broke/broken bring/brought build/built
    burn/burnt buy/bought catch/caught child/children/kid/kids choose/chose/chosen come/came dig/dug
    draw/drew/drawn dream/dreamt drink/drank/drunk drive/drove/driven eat/ate/eaten fall/fell/fallen
    father/dad feed/fed feel/felt fight/fought find/found fly/flew/flown foot/feet forget/forgot/forgotten
    freeze/froze/frozen get/got/gotten give/gave/given go/went/gone/goes grow/grew/grown hang/hung hear/heard
    hide/hid/hidden hold/held keep/kept know/knew/known lead/led learn/learnt leave/left lend/lent lose/lost
    make/made man/men mean/meant meet/met mother/mom/mum mouse/mice pay/paid person/people ride/rode/ridden
    ring/rang run/ran say/said see/saw/seen seek/sought sell/sold send/sent shake/shook/shaken shoot/shot
    show/shown sing/sang/sung sit/sat sleep/slept speak/spoke/spoken spend/spent stand/stood
    steal/stole/stolen stick/stuck swim/swam take/took/taken teach/taught tear/tore/torn tell/told
    think/thought throw/threw/thrown tooth/teeth understand/understood wake/woke/woken wear/wore/worn win/won
    woman/women write/wrote/written favorite/favourite/fave/fav color/colour photo/pic/pics
    """)
    for form in forms.split("/")[1:]
}

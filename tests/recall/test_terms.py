from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnfold.recall.dates import Period, periods
from turnfold.recall.query import MAX_TERMS, parse
from turnfold.recall.terms import MAX_TERM, terms


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("paint", "I was painting"),
        ("what did she buy", "I bought it"),
        ("Ada's", "ada"),
        ("Ada’s", "ADA"),
        ("qx74418", "order QX7-4418."),
        ("4418", "order QX7-4418"),
        ("QX7-4418", "订单号是ＱＸ７－４４１８。"),
        ("example.org", "mail ada@example.org"),
        ("retry", "max_retry_count"),
        ("cafe", "Café"),
        ("STRASSE", "Straße"),
        ("собака", "у меня нет собаки"),
        ("北京", "我住在北京市"),
        ("猫", "我的猫很可爱"),
        ("ラーメン", "昨日ﾗｰﾒﾝを食べた"),
        ("서울", "서울에서 살아요"),
        ("กรุงเทพ", "ฉันอยู่กรุงเทพมหานคร"),
        ("किताब", "मेरी किताब यहाँ है"),
        ("كتاب", "هذا كِتَاب"),
    ],
)
def test_a_query_meets_the_text_that_says_it_differently(query, text):
    assert set(terms(query)) & set(terms(text))


def test_codes_that_differ_keep_a_term_of_their_own():
    assert set(terms("QX7-4418")) - set(terms("QX7-4419 QX8-4418"))


def test_function_words_and_punctuation_give_no_terms():
    assert terms("What didn't you do? I'm -- \0 \ud800 %'") == []


@given(st.text(st.characters(), max_size=200))
def test_terms_of_any_text_are_short_and_can_be_encoded(text):
    assert all(0 < len(term) <= MAX_TERM and term.encode() for term in terms(text + "\ud800"))


def test_a_long_query_keeps_both_ends_and_the_code_in_its_middle():
    filler = [f"w{a}{b}x" for a in "bcdfghjklmnpqrstvwxz" for b in "bcdfghjklmnpqrstvwxz"]
    words = parse(" ".join(["zebra", *filler[:200], "QX7-4418", *filler[200:], "walrus"])).words.values()
    assert len(words) == MAX_TERMS
    assert {"zebra", "qx74418", "walrus"} <= set(words)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("on 24 may, 2023", [Period(2023, 5, 24)]),
        ("on may 24th", [Period(0, 5, 24)]),
        ("in october 2023", [Period(2023, 10, 0)]),
        ("in march", [Period(0, 3, 0)]),
        ("2024-03-05", [Period(2024, 3, 5)]),
        ("2023年5月4日我说了什么", [Period(2023, 5, 4)]),
        ("yesterday", [Period(2024, 2, 29)]),
        ("may i march on?", []),
        ("2024-19-40", []),
    ],
)
def test_dates_are_read_from_a_query(text, expected):
    assert periods(text, date(2024, 3, 1)) == expected


def test_a_date_that_does_not_exist_is_close_to_nothing():
    assert Period(2023, 2, 31).closeness(date(2023, 3, 1)) == 0


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("مفتاح", "أين المفتاح"),
        ("المفتاح", "عندي مفتاح"),
        ("سيارة", "ذهبت بالسيارة"),
        ("مدرسة", "وللمدرسة"),
        ("وزير", "الوزير"),
        ("ירושלים", "אני גר בירושלים"),
        ("בית", "שהבית"),
        ("ısparta", "ISPARTA'da"),
        ("istanbul", "İSTANBUL'da"),
        ("IŞIK", "ışık"),
    ],
)
def test_a_joined_prefix_or_a_turkish_i_hides_no_word(tf, query, text):
    tf.append("c", [{"role": "user", "content": each} for each in ("Something else.", text)])
    assert [turn.seq for turn in tf.search("c", query)] == [2]


def test_arabic_words_do_not_meet_by_their_article():
    assert not set(terms("المفتاح")) & set(terms("المفروض"))


@pytest.mark.parametrize(
    ("text", "period"),
    [("3 days ago", (3, 3)), ("two weeks ago", (2, 21)), ("last friday", (3, 1)), ("a month ago", (2, 0))],
)
def test_a_time_is_counted_back_from_today(text, period):
    assert periods(text, date(2024, 3, 6)) == [Period(2024, *period)]


@pytest.mark.parametrize(
    "text",
    [
        "thanks!",
        "OK",
        "Thank you so much, that was really helpful.",
        "Got it 👍",
        "thanksss",
        "haha nice",
        "Muchas gracias",
        "Vale, que tengas un buen día",
        "Das ist super, danke dir!",
        "你好吗？",
        "Thank you for the quick reply",
        "Alles klar, danke!",
        "好的谢谢",
        "ありがとうございます",
        "Спасибо большое",
    ],
)
def test_small_talk_leaves_no_word_to_look_for(text):
    assert parse(text, is_message=True).words == {}
    assert parse(f"{text}\nWhich locker?", is_message=True).words == parse("locker").words


@pytest.mark.parametrize(
    "text",
    ["good restaurants", "morning", "Who is Ty?", "la respuesta", "Is the super key fine?", "对花生过敏"],
)
def test_a_sentence_with_any_other_word_stays_whole(text):
    assert parse(text, is_message=True).words == parse(text).words

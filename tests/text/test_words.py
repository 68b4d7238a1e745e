import pytest

from turnfold.text.words import normalize, stem


@pytest.mark.parametrize(
    ("text", "plain"),
    [("Café", "cafe"), ("Straße", "strasse"), ("ＱＸ７", "qx7"), ("Ada’s", "ada's"), ("서울", "서울")],
)
def test_case_accents_and_width_are_taken_out(text, plain):
    assert normalize(text) == plain


@pytest.mark.parametrize("forms", ["ship ships shipping", "buy bought", "собака собаки"])
def test_the_forms_of_a_word_have_one_stem(forms):
    assert len(set(map(stem, forms.split()))) == 1


def test_a_code_is_not_stemmed():
    assert stem("qx7ings") == "qx7ings"

import pytest

from turnfold.errors import InvalidSettings
from turnfold.storage.urls import libpq_parameters

URL = "postgresql://app:hunter2@db/app"


@pytest.mark.parametrize(
    ("query", "meant"),
    [
        ("ssl=require", {"sslmode": "require"}),
        ("ssl=True", {"sslmode": "require"}),
        ("ssl=false", {"sslmode": "disable"}),
        ("ssl=verify-full&sslrootcert=%2Fca.pem", {"sslmode": "verify-full", "sslrootcert": "/ca.pem"}),
        ("sslmode=verify-full&ssl=true", {"sslmode": "verify-full"}),
        ("sslMode=verify-full&ssl=true", {"sslmode": "verify-full"}),
        ("sslmode=no-verify&ApplicationName=shop", {"sslmode": "require", "application_name": "shop"}),
        ("pgbouncer=true&connection_limit=1&schema=public&pool_timeout=5", {}),
        ("prepared_statement_cache_size=0&options=-c%20jit%3Doff", {"options": "-c jit=off"}),
    ],
)
def test_another_drivers_parameters_are_translated_or_ignored(query, meant):
    assert libpq_parameters(f"{URL}?{query}") == libpq_parameters(URL) | meant


@pytest.mark.parametrize(
    ("url", "said"),
    [
        (f"{URL}?sslaccept=strict", "the parameter 'sslaccept', which libpq does not know"),
        (f"{URL}?conect_timeout=3", "did you mean 'connect_timeout'"),
        ("postgresql://app:a/b?hunter2=c@db/app", "Percent-encode"),
        ("postgresql://db/app?password=a&hunter2", "Percent-encode"),
        ("postgresql://app:a@hunter2@db/app", "Percent-encode"),
    ],
)
def test_an_unknown_parameter_is_named_unless_it_may_be_part_of_the_password(url, said):
    with pytest.raises(InvalidSettings, match=said) as raised:
        libpq_parameters(url)
    assert "hunter2" not in str(raised.value)


def test_a_question_mark_in_the_password_starts_no_query():
    assert libpq_parameters("postgresql://app:a?ssl=1@db/app")["password"] == "a?ssl=1"

import pytest
from kombu import Connection

from turnfold.errors import InvalidSettings
from turnfold.storage.redis_url import read_redis_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://host", ("host", 6379, None, None, "0")),
        ("redis://host:1?db=3&password=a%2Fb", ("host", 1, None, "a/b", "3")),
        ("redis://host?username=me@work&password=a@b", ("host", 6379, "me@work", "a@b", "0")),
        ("redis://me:a;b%40c+d@[::1]:7000/2", ("::1", 7000, "me", "a;b@c+d", "2")),
        ("sentinel://:pw@one;sentinel://two:5/4?master_name=main", ("one", 26379, None, "pw", "4")),
    ],
)
def test_kombu_is_given_the_server_login_and_database_that_redis_py_is(url, expected):
    address, theirs = read_redis_url(url), Connection(read_redis_url(url).kombu_url())
    ours = address.options
    assert (*address.hosts[0], ours.get("username"), ours.get("password"), str(ours["db"])) == expected
    assert (theirs.hostname, theirs.port, theirs.userid, theirs.password, theirs.virtual_host) == expected


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("redis://me:hunter2/x@host", "Percent-encode"),
        ("redis://hunter2?x@host", "Percent-encode"),
        ("redis://me:12?hunter2=x@host/0", "Percent-encode"),
        ("redis://hunter2#x@host", "Percent-encode"),
        ("rediss://:hunter2@host?ssl_cert_reqs=yes", "required, optional or none"),
        ("sentinel://:hunter2@host", "master_name"),
    ],
)
def test_a_url_that_cannot_be_read_is_refused_without_quoting_it(url, advice):
    with pytest.raises(InvalidSettings, match=advice) as raised:
        read_redis_url(url)
    assert "hunter2" not in str(raised.value)

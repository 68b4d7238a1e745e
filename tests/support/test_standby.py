import psycopg

from tests.support.standby import Standby, multi_host_url


def test_a_commit_survives_the_promotion_of_a_synchronous_standby(own_postgres, server_folder):
    with Standby(
        server_folder / f"standby-of-{own_postgres.port}", own_postgres, synchronous=True
    ) as standby:
        url = multi_host_url(standby, own_postgres)
        with psycopg.connect(url, autocommit=True) as connection:
            assert connection.info.port == own_postgres.port
            connection.execute("CREATE TABLE kept AS SELECT 7 AS n")
        own_postgres.kill()
        standby.promote()
        with psycopg.connect(url, autocommit=True) as connection:
            assert connection.execute("UPDATE kept SET n = n + 1 RETURNING n").fetchall() == [(8,)]

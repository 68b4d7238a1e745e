"""Real servers for every test, started on loopback when a test first asks for them."""

import itertools
import os
import shutil
from pathlib import Path

import hypothesis
import hypothesis.configuration
import psycopg
import pytest

from tests import support
from tests.support import ROOT
from tests.support import pgbouncer as bouncer
from tests.support.forkserver import ForkedWorker, ForkServer
from tests.support.model import ScriptedModel
from tests.support.servers import Postgres, Redis, Worker
from tests.support.sql_client import SqlClient
from turnfold.stack import scratch_folder

hypothesis.configuration.set_hypothesis_home_dir(ROOT / ".hypothesis")
hypothesis.settings.register_profile(
    "turnfold",
    derandomize=True,
    deadline=None,
    max_examples=60,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("turnfold")

FOREIGN = ("TURNFOLD_", "OPENAI_", "LANGCHAIN_", "LANGSMITH_", "OTEL_", "CELERY_", "FLOWER_", "PG")
QUICK_WORKER = {
    "TURNFOLD_LEASE_SECONDS": 3,
    "TURNFOLD_SWEEP_SECONDS": 0.2,
    "TURNFOLD_RETRY_SECONDS": 0.1,
    "TURNFOLD_CONCURRENCY": 4,
}
numbers = itertools.count(1)


def pytest_configure():
    """No test, at any scope, may see a developer's database, key or tracing account."""
    for name in list(os.environ):
        if name.startswith(FOREIGN) and not name.startswith("TURNFOLD_TEST_"):
            del os.environ[name]
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"
    os.environ["PYTHONPATH"] = str(ROOT)
    # Or each of the many child processes would compile its imports again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(scope="session", autouse=True)
def _away_from_dotenv(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test runs in its own empty folder, and leaves the environment as it found it."""
    monkeypatch.chdir(tmp_path)
    before = dict(os.environ)
    yield
    for name in os.environ.keys() - before.keys():
        if name.startswith(FOREIGN):
            del os.environ[name]


@pytest.fixture(scope="session")
def server_folder():
    """Unlike tmp_path, open to the account that runs Postgres when the tests run as root."""
    # Creating and dropping a database for each test is much quicker in memory.
    memory = Path("/dev/shm")
    roomy = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 4 * 2**30
    with scratch_folder(memory if roomy else None) as folder:
        yield folder


@pytest.fixture(scope="session")
def _new_postgres(server_folder):
    blank = Postgres(server_folder / "blank", durable=False)
    blank.initialize()

    def copy(**options):
        return Postgres(shutil.copytree(blank.folder, server_folder / f"postgres-{next(numbers)}"), **options)

    return copy


@pytest.fixture(scope="session")
def postgres(_new_postgres):
    """Shared by the tests of this process: never stop or freeze it."""
    with _new_postgres(durable=False) as server:
        yield server


@pytest.fixture
def own_postgres(_new_postgres):
    """A server that the test may freeze, kill or restart. Its `database_url` then lives here."""
    # A commit must survive a kill of the server, though not one of the machine.
    with _new_postgres(settings={"fsync": "off"}) as server:
        yield server
    shutil.rmtree(server.folder)


@pytest.fixture
def own_redis(server_folder):
    """The server behind `redis_url`. Each test has its own, as Celery's control channel spans databases."""
    server = Redis(server_folder / f"redis-{next(numbers)}").start()
    yield server
    server.kill()


@pytest.fixture
def redis_url(own_redis):
    return own_redis.url


def run_sql(url, query, parameters=None):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(query, parameters)
        return cursor.fetchall() if cursor.description else []


def migrate(url):
    from turnfold import migrations

    migrations.migrate(url)


@pytest.fixture(scope="session")
def _template(postgres):
    run_sql(postgres.url, "CREATE DATABASE migrated")
    migrate(postgres.url_of("migrated"))
    run_sql(postgres.url, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'migrated'")
    return "migrated"


@pytest.fixture
def new_database(request):
    """Makes another database, migrated or not, and gives its URL."""
    own = "own_postgres" in request.fixturenames
    server = request.getfixturevalue("own_postgres" if own else "postgres")
    names = []

    def create(migrated=True):
        template = request.getfixturevalue("_template") if migrated and not own else "template0"
        names.append(name := f"test_{next(numbers)}")
        run_sql(server.url, f"CREATE DATABASE {name} TEMPLATE {template}")
        if migrated and own:
            migrate(server.url_of(name))
        return server.url_of(name)

    yield create
    for name in [] if own else names:
        run_sql(server.url, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture
def database_url(new_database):
    return new_database()


@pytest.fixture
def empty_database_url(new_database):
    return new_database(migrated=False)


@pytest.fixture
def sql(database_url):
    """sql(query, parameters=None) commits, and gives the rows as tuples."""
    return lambda query, parameters=None: run_sql(database_url, query, parameters)


@pytest.fixture
def db(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield SqlClient(connection)


@pytest.fixture
def tf(database_url, redis_url):
    from turnfold import Turnfold

    with Turnfold(database_url=database_url, redis_url=redis_url) as client:
        yield client


@pytest.fixture
def pgbouncer(server_folder, database_url):
    """Its `.url` leads to `database_url` through a pool in transaction mode."""
    if bouncer.PROGRAM is None:
        pytest.skip("pgbouncer is not installed")
    with bouncer.PgBouncer(server_folder / f"pgbouncer-{next(numbers)}", database_url) as server:
        yield server


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def endpoint(model):
    from turnfold.summarizers.endpoint import Endpoint

    endpoint = Endpoint(model.name, base_url=model.url, api_key=model.api_key)
    yield endpoint
    endpoint.close()


@pytest.fixture(scope="session")
def _fork_server():
    server = ForkServer()
    yield server
    server.close()


@pytest.fixture
def start_worker(_fork_server, database_url, redis_url, model, tmp_path_factory):
    """start_worker(**env) gives a ready worker. A value of None unsets a variable.

    `wait=False` returns at once. `fresh=True` starts a new interpreter, which is slower.
    """
    workers = []

    def start(*, wait=True, fresh=False, name=None, **env):
        arguments = (tmp_path_factory.mktemp("worker"), database_url, redis_url)
        options = {"name": name, "env": {**QUICK_WORKER, **model.env, **env}}
        worker = Worker(*arguments, **options) if fresh else ForkedWorker(_fork_server, *arguments, **options)
        workers.append(worker)
        return worker.start(wait=wait)

    yield start
    for worker in workers:
        worker.kill()
        # Pytest shows this only for a test that failed.
        print(f"--- {worker.name}\n{worker.log[-6000:]}")


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the data sets in ../shared/data are absent")
    return folder


@pytest.fixture(scope="session")
def eventually():
    return support.eventually

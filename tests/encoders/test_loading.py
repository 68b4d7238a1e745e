import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.chats import assistant, user
from turnfold import InvalidSettings, Turnfold, register_encoder
from turnfold.encoders import configured
from turnfold.encoders.configured import load
from turnfold.encoders.files import model_files
from turnfold.errors import EncoderUnavailable

SUBJECTS = [
    "tax returns",
    "sourdough",
    "bicycle chains",
    "Python decorators",
    "tomato seedlings",
    "guitar chords",
]
TALK = [(user(f"I read about {subject}."), assistant(f"Ah, {subject}.")) for subject in SUBJECTS * 4]
HISTORY = [user("I avoid hotels with nightlife."), *(turn for pair in TALK for turn in pair)]
QUESTION = "Where should I stay in Las Vegas?"


@pytest.fixture(scope="module")
def files():
    try:
        return model_files("local", download=True)
    except EncoderUnavailable as error:
        pytest.skip(str(error))


@pytest.fixture
def hub():
    """Stands in for the hub, has no model, and gives the settings that lead to it and to an empty cache."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": os.getcwd()}
        yield SimpleNamespace(env=env, asked=asked)
        server.shutdown()


def python(script, **env):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def copy(files, folder):
    Path(folder).mkdir()
    shutil.copy(files.model, Path(folder, "model.onnx"))
    shutil.copy(files.tokenizer, folder)


def test_the_local_encoder_links_a_request_to_a_preference_also_from_a_folder_that_comes_later(
    files, start_worker, database_url, redis_url, monkeypatch
):
    monkeypatch.setattr(configured, "_RETRY_SECONDS", 0)
    start_worker(TURNFOLD_MODEL="local", TURNFOLD_ENCODER="local")
    with Turnfold(database_url, redis_url, encoder=Path("encoder").absolute()) as tf:
        tf.append("c", HISTORY)
        tf.wait("c")
        assert "a folder that exists" in tf.context("c", query=QUESTION).report.encoder_note
        copy(files, "encoder")
        report = tf.context("c", query=QUESTION, recall_tokens=70).report
        assert (report.recalled, report.matched_by) == ([1], "words and meaning")
        assert [turn.seq for turn in tf.search("c", QUESTION)] == [1]
        assert tf.search("c", "\0\ud800 nightlife " + "x" * 100_000)[0].seq == 1


def test_pooling_is_part_of_an_encoders_name_and_a_damaged_model_is_named(files):
    copy(files, "model")
    Path("model/1_Pooling").mkdir()
    Path("model/1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    by_mean, by_first = (load(name, download=False) for name in ("local", "model"))
    assert by_mean.name != by_first.name
    assert by_mean.encode(["A walrus."]) != by_first.encode(["A walrus."])
    Path("model/model.onnx").write_bytes(b"version 1, and no model")
    with pytest.raises(EncoderUnavailable, match="the model in model cannot be loaded"):
        load("model", download=False)


def test_without_its_model_a_worker_folds_and_a_client_reads_and_only_the_worker_asks_the_hub(
    hub, start_worker, tf, database_url
):
    env = {**hub.env, "TURNFOLD_ENCODER": "local"}
    worker = start_worker(fresh=True, TURNFOLD_MODEL="local", **env)
    assert "could not be downloaded" in worker.events("encoder_unavailable")[0]["error"]
    tf.append("c", HISTORY)
    tf.wait("c")
    assert hub.asked
    hub.asked.clear()
    script = f"""
import turnfold
report = turnfold.Turnfold({database_url!r}).context("c", query="nightlife").report
print(1 in report.recalled, report.matched_by, report.encoder_note)
"""
    printed = python(script, **env)
    assert printed.startswith("True words ")
    assert "turnfold encoder" in printed
    assert hub.asked == []


def test_without_the_setting_nothing_of_the_extra_is_loaded_and_without_the_extra_the_report_names_it(
    tf, database_url
):
    tf.append("c", HISTORY)
    script = f"""
import sys, turnfold
def read(**options):
    return turnfold.Turnfold({database_url!r}, **options).context("c", query="hotel", max_tokens=300)
extra = {{"numpy", "onnxruntime", "tokenizers", "huggingface_hub"}}
print(1 in read().report.recalled, extra & set(sys.modules))
sys.modules["numpy"] = None
print(read(encoder="local").report.encoder_note)
"""
    first, second = python(script).splitlines()
    assert first == "True set()"
    assert '".[semantic]"' in second


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("./absent", "expected local"), ("minilm", "expected local"), (".", "needs tokenizer.json")],
)
def test_a_setting_that_can_never_work_is_refused(setting, cause):
    with pytest.raises(InvalidSettings, match=cause):
        load(setting, download=True)


@pytest.mark.parametrize(
    "vectors", [None, [], [1.0] * 16, [[1.0] * 4], [[np.nan] * 16], [["a"] * 16], np.ones((2, 16))]
)
def test_what_is_not_one_vector_for_each_text_is_refused(vectors):
    with pytest.raises(EncoderUnavailable, match="the encoder 'own'"):
        load(SimpleNamespace(name="own", encode=lambda texts: vectors), download=False)


@pytest.mark.parametrize(
    "encoder", [len, SimpleNamespace(encode=len), SimpleNamespace(name="local", encode=len)]
)
def test_an_encoder_needs_a_name_and_a_method(encoder):
    for use in (register_encoder, lambda each: Turnfold("postgresql://nowhere", encoder=each)):
        with pytest.raises(InvalidSettings, match="encoder"):
            use(encoder)


def test_the_comparison_with_signs_follows_the_cosine_and_queries_may_have_their_own_method():
    rng = np.random.default_rng(0)
    query, cosines = rng.normal(size=1001), np.array([0.0] * 20 + [0.3, 0.6])
    turns = cosines[:, None] * query + np.sqrt(1 - cosines**2)[:, None] * rng.normal(size=(22, 1001))
    own = SimpleNamespace(
        name="own", encode=lambda texts: turns[: len(texts)], encode_query=lambda text: query
    )
    encoder = load(own, download=False)
    similarity = encoder.query("").compare([(2, encoder.encode([""] * 22))], 25)
    assert np.allclose(np.array(list(similarity.column[2:24])) / 255, cosines, atol=0.12)
    assert (similarity.alike(), similarity.column.count(0)) == ([23, 22], 3)

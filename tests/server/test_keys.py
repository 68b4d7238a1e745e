def test_a_key_is_needed(server, http):
    assert server.http(key="").get("/health").json() == {"status": "ok"}
    assert server.http(key="").get("/v1/nothing").status_code == 401
    assert http.get("/v1/nothing").json()["error"]["type"] == "UnknownRoute"

"""When the tests of the real model are skipped, against a mock hub."""

import os
import urllib.error

import pytest
import real_model
from mock_hub import MockHub, answer


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with MockHub() as server:
        kept = {name: value for name, value in os.environ.items() if "SAN_OPTIONS" in name}
        own = {"HF_ENDPOINT": server.url, "XDG_CACHE_HOME": str(tmp_path)}
        monkeypatch.setattr(real_model, "ENVIRONMENT", kept | own)
        monkeypatch.setattr(real_model, "pull", real_model.pull.__wrapped__)
        yield server


def outcome():
    with pytest.raises((pytest.skip.Exception, AssertionError, urllib.error.HTTPError)) as caught:
        real_model.real_model()
    return "skipped" if caught.type is pytest.skip.Exception else "failed"


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([answer(403)] * 2, "skipped"),
        ([answer(403), answer(200), answer(403)], "skipped"),
        ([answer(404), answer(200), answer(200)], "failed"),
        ([answer(400)] * 3, "failed"),
        ([answer(500, Retry_After=86400)] * 9, "failed"),
        ([answer(200, b"{}")] * 3, "failed"),
    ],
)
def test_only_a_refusal_that_another_client_also_gets_is_skipped(hub, faults, expected):
    hub.api_faults = list(faults)
    assert outcome() == expected


def test_an_absent_hub_is_skipped(hub):
    hub.stop()
    assert outcome() == "skipped"

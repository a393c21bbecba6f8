from unittest import mock

import pytest


@pytest.fixture
def create_spy(monkeypatch):
    """Returns a function that wraps an attribute of a module in a mock, which records the calls."""

    def wrap_attribute(module, name):
        monkeypatch.setattr(module, name, spy := mock.Mock(wraps=getattr(module, name)))
        return spy

    return wrap_attribute

import pytest

from poise.batch.options import DEFAULT_MODEL, ModelOptions


@pytest.fixture
def reuse_model(model, monkeypatch):
    """Makes commands in this process use the session's default model instead of loading it again."""
    load = ModelOptions.load
    monkeypatch.setattr(
        ModelOptions, "load", lambda options: model if options == DEFAULT_MODEL else load(options)
    )

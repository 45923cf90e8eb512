import functools

import pytest
from layouts import MODELS, RICH_MODELS
from training import Run

LARGER = {"init_method_std": 0.1, "train_iters": 6, "eval_interval": 4}
KINDS = RICH_MODELS | {name: keys | LARGER for name, keys in MODELS.items()}


@pytest.fixture(scope="session")
def trained(tmp_path_factory, toy_corpus):
    """Gives the Run of one of those kinds, trained on first use."""

    @functools.cache
    def train(kind):
        run = Run(tmp_path_factory.mktemp(kind), toy_corpus, **KINDS[kind])
        run.train(threads=1)
        return run

    return train


@pytest.fixture(params=KINDS)
def any_model(request, trained):
    return trained(request.param)

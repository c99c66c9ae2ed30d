import pytest
from helpers import load_sample_frame


@pytest.fixture
def concrete():
    """Return every third row of the `concrete` sample as (X, y)."""
    X, y = load_sample_frame("concrete")
    return X.iloc[::3], y.iloc[::3]

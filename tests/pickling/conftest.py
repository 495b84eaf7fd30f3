import pytest

import unmoor


@pytest.fixture(autouse=True)
def installed():
    unmoor.install()
    yield
    unmoor.uninstall()

import pytest

from robustopt import opf


def pytest_addoption(parser):
    parser.addoption(
        "--more", type=int, default=0, help="Run this many times as many generated problems, on new seeds."
    )
    parser.addoption("--first-seed", type=int, default=10_000, help="The first of those seeds.")


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("generated"):
        seeds, more, first = range(*marker.args), *map(metafunc.config.getoption, ("--more", "--first-seed"))
        usual = [*seeds, *marker.kwargs.get("also", ())]
        metafunc.parametrize("seed", range(first, first + more * len(seeds)) if more else usual)


@pytest.fixture(params=["dual", "cuts"])
def algorithm(request):
    return request.param


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "case.m").write_text(text)
        return opf.read_system(tmp_path / "case.m")

    return read

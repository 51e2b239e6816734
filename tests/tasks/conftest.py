import pytest

import supmimic

QUICK = {"tasks": "ba,counterfactual,contrast", "diagnoses.count": 2, "ranking.trees": 2}


def build(source, folders):
    return supmimic.build(source, folders.mktemp("findings"), protocol="strict", overrides=QUICK)


@pytest.fixture(scope="session")
def simulated_findings(simulated_source, tmp_path_factory):
    return build(simulated_source, tmp_path_factory)


@pytest.fixture(scope="session")
def eicu_findings(data_folder, tmp_path_factory):
    return build(data_folder("eicu-demo"), tmp_path_factory)

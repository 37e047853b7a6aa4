"""Identifiers that are not threat names."""

import pytest

from threatweave.models.text.identifiers import is_identifier


@pytest.mark.parametrize(
    "name",
    ["AA25-163A", "TA18-074A", "ICSA-21-012-01", "AML.TA0008", "CreateRemoteThread", "LoadImageW"],
)
def test_advisory_id_or_api_name_is_an_identifier(name):
    assert is_identifier(name)


@pytest.mark.parametrize(
    "name",
    ["UAC-0056", "APT-C-36", "CL-STA-0043", "TA2541", "OpenCarrot", "FriedEx", "RegDuke", "PlugX"],
)
def test_threat_name_is_not_an_identifier(name):
    assert not is_identifier(name)

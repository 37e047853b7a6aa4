"""Saving, validating, locking and deleting the state of a command."""

from dataclasses import replace

import pytest

from tests.samples import CORPUS, RECORDS
from threatweave.models.common.errors import UserError
from threatweave.platform.workflows.resume_state import ResumeState


@pytest.fixture
def command_name():
    """Return the name of an interrupted sweep."""
    state = ResumeState.open("sweep", trials=4, seeds=None)
    with pytest.raises(KeyboardInterrupt), state.activate(CORPUS):
        raise KeyboardInterrupt
    return state.name


def test_arguments_can_be_omitted_but_not_changed(command_name):
    assert (
        ResumeState.open("sweep", command_name).arguments
        == ResumeState.open("sweep", command_name, trials=4).arguments
    )
    with pytest.raises(UserError, match="with --trials=3: it was started with --trials=4"):
        ResumeState.open("sweep", command_name, trials=3)
    with pytest.raises(UserError, match="with --seeds=2: it was started without --seeds"):
        ResumeState.open("sweep", command_name, seeds=2)
    with pytest.raises(UserError, match=f"Did you mean '{command_name}'"):
        ResumeState.open("sweep", command_name[:-1])


def test_changed_corpus_is_rejected_and_state_is_retained(command_name):
    changed_corpus = replace(CORPUS, splits={"train": RECORDS, "dev": RECORDS[1:]})
    with (
        pytest.raises(UserError, match="corpus differs"),
        ResumeState.open("sweep", command_name).activate(changed_corpus),
    ):
        pass
    assert ResumeState.open("sweep", command_name).has_started


def test_state_is_locked_while_active_and_deleted_on_success(command_name):
    with ResumeState.open("sweep", command_name).activate(CORPUS):
        concurrent_activation = ResumeState.open("sweep", command_name).activate(CORPUS)
        with pytest.raises(UserError, match="still running"):
            concurrent_activation.__enter__()
    with pytest.raises(UserError, match="no unfinished sweep"):
        ResumeState.open("sweep", command_name)


def test_user_error_after_resuming_retains_state(command_name):
    with (
        pytest.raises(UserError, match="CPUs"),
        ResumeState.open("sweep", command_name).activate(CORPUS),
    ):
        raise UserError("not enough CPUs")
    assert ResumeState.open("sweep", command_name).has_started


def test_user_error_before_progress_deletes_state():
    state = ResumeState.open("sweep")
    with pytest.raises(UserError, match="CPUs"), state.activate(CORPUS):
        raise UserError("not enough CPUs")
    assert not state.directory.exists()

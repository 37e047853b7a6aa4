"""Reloads the served model when its registry alias moves to another version."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

from threatweave.models.data.records import Record
from threatweave.serve.extractor import Extractor
from threatweave.serve.registry.resolver import ResolvedModel, resolve_model

POLL_INTERVAL_SECONDS = 3.0
_WARMUP_TEXT = "This sentence checks that the model can predict."


class ModelReloader:
    """Polls a model's alias in a background thread. A model without an alias is never reloaded.

    Attributes:
        extractor: The model to serve. It is replaced only after the new version has loaded and
            completed one prediction.
        reload_error: The error of the last reload, or None if it succeeded.
    """

    def __init__(
        self, model: ResolvedModel, load_extractor: Callable[[ResolvedModel], Extractor]
    ) -> None:
        self._alias = model.alias
        self._load_extractor = load_extractor
        self._last_attempted_name = model.name
        self._stop_event = Event()
        self.reload_error: str | None = None
        # The alias may have moved since `model` was resolved, for example before a replica restart.
        self.extractor = self._load_new_version() or self._load_and_warm_up(model)
        if self._alias:
            Thread(target=self._poll_alias, daemon=True).start()

    def stop_polling(self) -> None:
        """Stop the background thread. `extractor` remains usable."""
        self._stop_event.set()

    def _poll_alias(self) -> None:
        while not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            self.extractor = self._load_new_version() or self.extractor

    def _load_and_warm_up(self, model: ResolvedModel) -> Extractor:
        def load_and_predict() -> Extractor:
            extractor = self._load_extractor(model)
            extractor.model.predict([Record(text=_WARMUP_TEXT)])
            return extractor

        # Use a temporary thread. Each live thread keeps its own OpenMP pool, and once pool threads
        # outnumber cores they sleep between operations, which doubles single-sentence latency.
        with ThreadPoolExecutor(max_workers=1) as executor:
            return executor.submit(load_and_predict).result()

    def _load_new_version(self) -> Extractor | None:
        """Load the alias's version. Return None if it was already attempted or fails to load."""
        if not self._alias:
            return None
        try:
            model = resolve_model(self._alias)
            if model.name == self._last_attempted_name:
                return None
            self._last_attempted_name = model.name
            extractor = self._load_and_warm_up(model)
        except Exception as error:  # the current model must keep serving after any error
            self.reload_error = f"{self._alias} could not be loaded: {error}"
            return None
        self.reload_error = None
        return extractor

"""The registry entry of HDIM-JER, which selects the span model or the token model."""

from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.hdim_jer.base import HdimJerBase
from threatweave.models.hdim_jer.config import HdimJerSettings
from threatweave.models.hdim_jer.span_model import HdimJerSpanModel
from threatweave.models.hdim_jer.token_model import HdimJerTokenModel


class HdimJer(HdimJerBase):
    """An abstract factory for the two variants of HDIM-JER."""

    @classmethod
    def from_settings(
        cls, settings: HdimJerSettings, schema: Schema, encoder: Encoder
    ) -> HdimJerBase:
        """Build the variant that `settings.nodes` names."""
        model_class = HdimJerSpanModel if settings.nodes == "spans" else HdimJerTokenModel
        return model_class(settings, schema, encoder)

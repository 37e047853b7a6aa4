"""The request schemas and size limits of the HTTP API."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from threatweave.models.data.entity_markers import parse_entity_markers
from threatweave.models.data.records import UNTYPED, Entity, Record
from threatweave.serve.documents import (
    MAX_CHARACTERS,
    MAX_FILE_BYTES,
    MAX_PAGES,
    MAX_UNPACKED_BYTES,
)
from threatweave.serve.format_names import FormatName

# A body of at most this size is cheap to parse and to queue.
MAX_SMALL_BODY_BYTES = 10_000
LIMITS = {
    "body_bytes": 4_000_000,
    "upload_bytes": MAX_FILE_BYTES,
    "characters": MAX_CHARACTERS,
    "texts": 10_000,
    "files": 100,
    "pages": MAX_PAGES,
    "unpacked_bytes": MAX_UNPACKED_BYTES,
    "queue": 80,
}

# The length constraint also makes pydantic reject lone surrogates. This is not a `type` alias,
# which pydantic would publish as a separate OpenAPI schema.
BoundedText = Annotated[str, Field(max_length=LIMITS["body_bytes"])]


class RequestSchema(BaseModel):
    """The base class of request schemas, which rejects unknown keys."""

    model_config = ConfigDict(extra="forbid")


class ExtractRequest(RequestSchema):
    """The JSON body of `/extract`, with exactly one of `text` and `texts`."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"text": "APT28 used Zebrocy against Poland."}]}
    )

    text: BoundedText | None = None
    texts: list[BoundedText] | None = Field(None, max_length=LIMITS["texts"])

    @model_validator(mode="after")
    def _check_exclusive_fields(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("specify either 'text' or 'texts'")
        return self

    def get_texts(self) -> list[str]:
        """Return the request's texts as a list, whichever field holds them."""
        return [self.text] if self.text is not None else self.texts or []


class ExtractQuery(RequestSchema):
    """The query parameters of `/extract`."""

    format: FormatName = "json"
    min_score: float = Field(0, ge=0, le=1)
    infer: bool | None = Field(
        None, description="Add relations across sentences. /info has the model's default."
    )
    subject: str | None = Field(
        None,
        min_length=1,
        max_length=200,
        description="The name of the threat that the reports are about. The default is detected.",
    )


class EntitySpan(RequestSchema):
    """An entity mention, as code point offsets into `text`. `end` is exclusive."""

    start: int
    end: int
    type: BoundedText = UNTYPED


class ClassifyRequest(RequestSchema):
    """The body of `/classify`: a text with two entity mentions."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"text": "<e1>APT28</e1> used <e2>Zebrocy</e2>."}]}
    )

    text: BoundedText
    entities: tuple[EntitySpan, EntitySpan] | None = Field(
        None, description="e1 and e2, if the text does not mark them with <e1> and <e2>"
    )

    @model_validator(mode="after")
    def _check_span_bounds(self) -> Self:
        if self.entities:
            self.to_record()  # Record raises if a span is out of bounds
        return self

    def to_record(self) -> Record:
        """Return a record whose two entities are e1 and e2."""
        if self.entities is None:
            return parse_entity_markers(self.text)
        entities = tuple(Entity(span.start, span.end, span.type) for span in self.entities)
        return Record(text=self.text, entities=entities)


class ExplainRequest(ClassifyRequest):
    """The body of `/explain`: that of `/classify`, with an optional `label`."""

    label: BoundedText | None = Field(
        None, description="The relation to explain. The default is the most probable one."
    )

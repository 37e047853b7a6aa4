"""Removal of Markdown and citations from the source texts of the built-in corpora."""

import re


def strip_markup(text: str) -> str:
    """Remove Markdown and citations. Label offsets depend on these steps and their order."""
    text = re.sub(r"!?\[([^\[\]]*)\]\([^()\s]*\)", r"\1", text)
    text = re.sub(r"\s?\(Citation:[^()]*\)", "", text)
    return text.replace("**", "").replace("\\_", "_")

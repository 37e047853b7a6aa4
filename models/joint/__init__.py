"""Components shared by the joint models, which predict both entities and relations."""

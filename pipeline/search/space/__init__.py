"""The interface of a schedule space, and the spaces that a user writes as a template with knobs."""

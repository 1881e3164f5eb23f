"""The interface of a schedule space, and template spaces, which a user writes as steps with knobs."""

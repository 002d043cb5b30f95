"""The auxiliary bridge of a field whose drift couples its points."""
